"""What `init` writes for each package manager runs with the real one, and lets an agent add a dependency."""

import json
import re
import subprocess
import zipfile

import pytest
import yaml

from homes import OBEDIENT, Remote
from real import projects

pytestmark = pytest.mark.timeout(900)

APP = '[project]\nname = "app"\nversion = "1"\ndescription = "An app"\nrequires-python = ">=3.11"\ndependencies = []\n'
FLIT = '[build-system]\nrequires = ["flit_core"]\nbuild-backend = "flit_core.buildapi"\n'
GROUP = '[dependency-groups]\ndev = [\n"pytest",\n]\n'
IGNORED = "__pycache__\n.venv\n.pdm-*\n"
PYTHON = {"app/__init__.py": "", "test_app.py": "def test_app():\n    import app\n", ".gitignore": IGNORED}
ADD_TO_LIST = """sed -i 's/^"pytest",/&"six",/' pyproject.toml"""


def start(home, files, *, lock=(), env=None):
    """A home that `init` makes for these files. `lock` is a command that makes their lock file."""
    remote = Remote(home.folder / "project", files)
    home.env = env or home.env
    if lock:
        subprocess.run(lock, cwd=remote.clone, check=True, env=home.env | {"POETRY_VIRTUALENVS_CREATE": "0"})
        remote.commit({path.name: path.read_bytes() for path in remote.clone.glob("*lock*")})
    (home.root / "dropline.yaml").unlink()
    return home.dropline("init", "--repo", remote.path, "--run", OBEDIENT).stdout


def changed_by(home, *lines):
    home.drop("add.md", "Add it.\n\n" + "".join(f"$ {line} || exit 1\n" for line in lines))
    home.dropline("run", "--until-idle", timeout=800)
    done = home.task("add.md")
    assert (done.folder, done["checks"]) == ("5-done", "passed"), f"{done}\n{home.log('add.md')}"
    return set(home.changed("add.md"))


@pytest.mark.parametrize(
    ("tool", "files", "edit", "changed"),
    [
        ("uv", {"pyproject.toml": APP + FLIT + GROUP}, ADD_TO_LIST, {"pyproject.toml", "uv.lock"}),
        ("Poetry", {"pyproject.toml": APP + FLIT + GROUP}, ADD_TO_LIST, {"pyproject.toml", "poetry.lock"}),
        ("PDM", {"pyproject.toml": APP + FLIT + GROUP}, ADD_TO_LIST, {"pyproject.toml", "pdm.lock"}),
        ("pip", {"pyproject.toml": APP + FLIT + GROUP}, ADD_TO_LIST, {"pyproject.toml"}),
        ("Pipenv", {"Pipfile": '[dev-packages]\npytest = "*"\n'}, """echo 'six = "*"' >> Pipfile""", {"Pipfile"}),
        (
            "tox",
            {"pyproject.toml": APP + FLIT, "tox.ini": "[testenv]\ndeps =\n  pytest\n"},
            "echo '  six' >> tox.ini",
            {"tox.ini"},
        ),
        (
            "Hatch",
            {"pyproject.toml": f'{APP}{FLIT}[tool.hatch.envs.test]\ndependencies = [\n"pytest",\n]\n'},
            ADD_TO_LIST,
            {"pyproject.toml"},
        ),
    ],
    ids=lambda value: value if str(value).isalpha() else "",
)
def test_an_agent_adds_a_python_dependency(home, tool, files, edit, changed):
    pins = {"uv": projects.UV, "Poetry": projects.POETRY, "PDM": projects.PDM}
    lock = [projects.python_tool(pins[tool]) / tool.lower(), "lock"] if tool in pins else ()
    assert f"Python with {tool}" in start(home, PYTHON | files, lock=lock)
    found = changed_by(home, edit, "dropline-setup", "echo 'import six' > app/__init__.py")
    assert found - {"Pipfile.lock"} == {*changed, "app/__init__.py"}


@pytest.mark.parametrize(
    ("keys", "lock", "lock_file"),
    [
        ({}, "npm install", "package-lock.json"),
        ({"packageManager": "pnpm@9.15.9"}, "npx --yes pnpm@9.15.9 install", "pnpm-lock.yaml"),
        ({}, "npx --yes yarn@1.22.22 install", "yarn.lock"),
    ],
    ids=["npm", "pnpm", "yarn"],
)
def test_an_agent_adds_a_node_dependency(home, keys, lock, lock_file):
    package = {"name": "app", "scripts": {"test": "node --test"}, "dependencies": {"ms": "2.1.3"}, **keys}
    test = "require('node:test')('app', () => { require('./app.js') });\n"
    files = {"package.json": json.dumps(package), "app.js": "", "app.test.js": test, ".gitignore": "node_modules\n"}
    start(home, files, lock=lock.split())
    edit = """sed -i 's/"ms"/"is-number": "7.0.0", &/' package.json"""
    found = changed_by(home, edit, "dropline-setup", """echo 'require("is-number")' > app.js""")
    assert found == {"package.json", lock_file, "app.js"}


def test_an_agent_adds_a_go_dependency_from_the_persons_own_proxy(home):
    (versions := home.folder / "proxy/example.com/lib/@v").mkdir(parents=True)
    (versions / "list").write_text("v1.0.0\n")
    (versions / "v1.0.0.info").write_text('{"Version": "v1.0.0"}')
    (versions / "v1.0.0.mod").write_text("module example.com/lib\n")
    with zipfile.ZipFile(versions / "v1.0.0.zip", "w") as module:
        module.writestr("example.com/lib@v1.0.0/go.mod", "module example.com/lib\n")
        module.writestr("example.com/lib@v1.0.0/lib.go", "package lib\n")
    test = 'package app\nimport "testing"\nfunc TestApp(t *testing.T) {}\n'
    files = {"go.mod": "module example.com/app\n\ngo 1.21\n", "app.go": "package app\n", "app_test.go": test}
    start(home, files, env=projects.environment("uuid") | {"GOPROXY": f"file://{home.folder}/proxy", "GOSUMDB": "off"})
    found = changed_by(home, """echo 'import _ "example.com/lib"' >> app.go""", "dropline-setup")
    assert found == {"app.go", "go.mod", "go.sum"}


def test_an_agent_adds_a_rust_dependency_from_the_persons_own_source(home):
    manifest = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n[dependencies]\n'
    (crate := home.folder / "crates/part/src").mkdir(parents=True)
    (crate / "lib.rs").touch()
    (crate.parent / "Cargo.toml").write_text(manifest.format("part"))
    (crate.parent / ".cargo-checksum.json").write_text('{"files": {}}')
    (cargo_home := home.folder / "cargo").mkdir()
    source = f'[source.crates-io]\nreplace-with = "own"\n[source.own]\ndirectory = "{home.folder}/crates"\n'
    (cargo_home / "config.toml").write_text(source)
    files = {"Cargo.toml": manifest.format("app"), "src/lib.rs": "#[test]\nfn app() {}\n"}
    env = projects.environment("strsim") | {"CARGO_HOME": str(cargo_home)}
    start(home, files, lock=["cargo", "generate-lockfile"], env=env)
    edit = """echo 'part = "1"' >> Cargo.toml"""
    found = changed_by(home, edit, "dropline-setup", "echo 'pub use part;' >> src/lib.rs")
    assert found == {"Cargo.toml", "Cargo.lock", "src/lib.rs"}


def test_the_suggested_services_work_once_uncommented(home):
    postgres = {"image": "postgres", "ports": ["5433:5432"], "env": {"POSTGRES_USER": "me", "POSTGRES_DB": "my-shop"}}
    job = {
        "services": {"db": postgres, "cache": {"image": "redis", "ports": ["6380:6379"]}},
        "env": {"DATABASE_URL": "postgres://me:secret@localhost:5433/my-shop"},
        "steps": [{"run": "make test"}],
    }
    makefile = 'test:\n\tpsql "$$DATABASE_URL" -c "create table t ()" | grep CREATE\n\tredis-cli -p 6380 ping\n'
    start(home, {".github/workflows/ci.yml": yaml.safe_dump({"jobs": {"test": job}}), "Makefile": makefile})
    path = home.root / "dropline.yaml"
    path.write_text(re.sub(r"(?m)^    # ", "    ", path.read_text()))
    assert re.search(r"(?m)^ok +verify", home.dropline("doctor").stdout)
