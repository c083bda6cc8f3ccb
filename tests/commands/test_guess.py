"""What `init` guesses from a repository's files and the person's machine. tests/real runs these commands."""

import json
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from dropline import config
from dropline_scripts.commands.guess import Host, guess
from dropline_scripts.commands.init import render
from texts import seeded

WORKFLOW = ".github/workflows/ci.yml"
ACTIVE = ". ~/venv/bin/activate && "
PROJECT = '[project]\nname = "app"\n'
UV_LOCK = 'name = "pytest"'


def host(env=None, files=None, programs=None):
    files = files or {}
    return Host(
        {"HOME": "/home/me", **(env or {})},
        lambda program: program if programs is None or program in programs else None,
        lambda path: files.get(path, ""),
        lambda path: path in files,
    )


def guessed(files, /, **machine):
    """Each guess must also make a file that loads."""
    found = guess(files, host(**machine))
    repo = config.parse(render("app", "/app", "", found, []), Path("/")).repos["app"]
    assert (repo.verify or "", bool(repo.setup_network)) == (found.verify, bool(found.setup))
    return found


def workflow(*steps, **job):
    steps = [{"run": step} if isinstance(step, str) else step for step in steps]
    return {WORKFLOW: yaml.safe_dump({"jobs": {"test": {"steps": steps, **job}}})}


def package(test, **keys):
    return {"package.json": json.dumps({"scripts": {"test": test, **keys.pop("scripts", {})}, **keys})}


@pytest.mark.parametrize(
    ("files", "last_of_setup"),
    [
        ({"uv.lock": UV_LOCK, "pyproject.toml": '[dependency-groups]\ndev = ["pytest"]'}, "uv sync --compile-bytecode"),
        (
            {"uv.lock": UV_LOCK, "pyproject.toml": '[dependency-groups]\ndev = ["ruff"]\nqa = ["pytest"]'},
            "uv sync --compile-bytecode --group qa",
        ),
        (
            {"uv.lock": UV_LOCK, "pyproject.toml": "[tool.uv.workspace]\nmembers = []"}
            | workflow("uv sync --locked --all-extras --group gone", "uv run pytest"),
            "uv sync --compile-bytecode --all-extras --all-packages",
        ),
        ({"poetry.lock": UV_LOCK, "pyproject.toml": PROJECT}, "poetry install --compile"),
        (
            {"pyproject.toml": '[tool.poetry.group.test]\noptional = true\ndependencies.pytest = "*"'},
            "poetry install --compile --with test",
        ),
        (
            {
                "pdm.lock": f'[metadata]\ngroups = ["test"]\n[[package]]\n{UV_LOCK}',
                "pyproject.toml": '[project.optional-dependencies]\ntest = ["pytest"]',
            },
            "pdm install -G test",
        ),
        ({"Pipfile": '[dev-packages]\npytest = "*"'}, "pipenv install --dev"),
        ({"pyproject.toml": f'{PROJECT}[dependency-groups]\ndev = ["pytest", "x"]'}, "pip install -e . --group dev"),
        ({"pyproject.toml": '[project.optional-dependencies]\ntests = ["pytest"]'}, "pip install -e '.[tests]'"),
        (
            {"pyproject.toml": '[project.optional-dependencies]\nall = ["x"]\nci = ["pytest"]\ndev = []', "c.txt": ""}
            | workflow('python -m pip install -c c.txt ".[all,ci]"'),
            "pip install -c c.txt -e '.[all,ci]'",
        ),
        ({"setup.py": "setup(extras_require={'test': ['pytest']})"}, "pip install -e '.[test]'"),
        ({"setup.py": "", "setup.cfg": "[options.extras_require]\ntesting = pytest"}, "pip install -e '.[testing]'"),
        (
            {"requirements.txt": "", "requirements/test.txt": "pytest", "pyproject.toml": "not toml"},
            "pip install -r requirements.txt -r requirements/test.txt",
        ),
        ({"requirements.txt": "x"}, "pip install pytest"),
        ({"setup.py": "", "tox.ini": "[testenv]\ndeps =\n  pytest"}, "tox devenv --workdir ~/.tox -e py ~/venv"),
        ({"package.json": "{}", "package-lock.json": ""}, "npm ci || npm install"),
        ({"package.json": "[]"} | workflow("npm i --ignore-scripts"), "npm install --no-package-lock --ignore-scripts"),
        ({"package.json": "{}", "pnpm-lock.yaml": ""}, "pnpm install"),
        ({"package.json": '{"packageManager": "yarn@4.5.0"}'}, "yarn install"),
        ({"Cargo.toml": ""}, "cargo fetch"),
    ],
)
def test_setup_names_the_projects_own_lists_and_no_package_in_them(files, last_of_setup):
    assert guessed(files).setup[-1] == last_of_setup


@pytest.mark.parametrize(
    ("files", "line"),
    [
        ({"uv.lock": ""}, "~/tools/bin/pip install uv"),
        ({"poetry.lock": ""}, "~/tools/bin/pip install poetry"),
        ({"package.json": "", "pnpm-lock.yaml": "lockfileVersion: '6.0'"}, "npm install -g --prefix ~/tools pnpm@8"),
    ],
)
def test_setup_installs_a_package_manager_only_where_the_person_has_none(files, line):
    assert line in guessed(files, programs=[]).setup
    assert line not in guessed(files).setup


@pytest.mark.parametrize(
    ("files", "verify", "verify_files"),
    [
        ({"uv.lock": UV_LOCK}, "uv run --no-sync pytest -q", "uv run --no-sync pytest -q {files}"),
        ({"uv.lock": ""}, "uv run --no-sync python -m unittest", "uv run --no-sync python -m unittest {files}"),
        ({"requirements.txt": "", "manage.py": ""}, f"{ACTIVE}python manage.py test", ""),
        (
            {"setup.py": "", "app/a.py": "", "t/test_a.py": "", "pytest.ini": "[pytest]\naddopts = --cov"}
            | workflow("pip install pytest", "coverage run -m pytest -n auto --cov app -m 'not net' t ${{ matrix.x }}"),
            f"{ACTIVE}python -m pytest -q -m 'not net' t",
            f"{ACTIVE}python -m pytest -q -m 'not net' --no-cov {{files}}",
        ),
        (
            {"uv.lock": UV_LOCK, "a/x": "", "b/x": ""} | workflow("uv run pytest a", "uv run --with pytest pytest b"),
            "uv run --no-sync pytest -q a && uv run --no-sync pytest -q b",
            "uv run --no-sync pytest -q {files}",
        ),
        (
            package("eslint . && npm run unit && tsd", scripts={"unit": "cross-env TZ=UTC jest --coverage"}),
            "npm test",
            "TZ=UTC node_modules/.bin/jest --coverage=false --runTestsByPath {files}",
        ),
        (
            package("nyc mocha -r test/env.js test/ 'lib/**/*.spec.js'") | {"test/env.js": ""},
            "npm test",
            "node_modules/.bin/mocha -r test/env.js {files}",
        ),
        (package("vitest"), "npm test", "node_modules/.bin/vitest run --coverage.enabled=false {files}"),
        (package("node --test && tsd"), "npm test", "node --test {files}"),
        (package("tsc && node --test dist"), "npm test", ""),
        (package("react-scripts test"), "CI=true npm test", ""),
        (
            package("jest", scripts={"build": "tsc"}) | workflow("npm run build", "npm test"),
            "npm run build && npm test",
            "",
        ),
        (package('echo "Error: no test specified" && exit 1'), "", ""),
        (
            {"Cargo.toml": "[workspace]"}
            | workflow({"run": "cargo test -F fast", "if": "matrix.rust == 'nightly'"}, "cargo test --features a,b"),
            "cargo test --offline --no-fail-fast --target-dir ~/target --workspace --features a,b",
            "",
        ),
    ],
)
def test_verify_runs_the_tests_as_the_project_does(files, verify, verify_files):
    found = guessed(files)
    assert (found.verify, found.verify_files) == (verify, verify_files)


def test_go_runs_the_packages_of_the_files_with_the_tags_of_ci():
    found = guessed({"go.mod": ""} | workflow("go test -race -tags sqlite ./..."))
    assert found.verify == "go test -tags=sqlite ./..."
    command = found.verify_files.replace("{files}", "a_test.go b/c_test.go b/d_test.go")
    said = subprocess.run(["sh", "-ec", f"echo {command}"], capture_output=True, text=True).stdout
    assert said == "go test -tags=sqlite ./. ./b\n"


@pytest.mark.parametrize(
    ("makefile", "verify"),
    [
        ("PY ?= python\ntest: unit\nunit:\n\t@$(PY) -m pytest t\n", "make test"),
        ("check:\n\tpytest t\n", "make check"),
        ("test: install\n\tpytest t\ninstall:\n\tpython -m pip install .\n", "python -m pytest -q t"),
        ("test:\n\tflake8\n\tpoetry run pytest \\\n\t  t\n", "python -m pytest -q t"),
        ("test:\n\tdocker run tests pytest t\n", "python -m pytest -q"),
        ("test: test\n\t$(MAKE) test\n", "python -m pytest -q"),
    ],
)
def test_the_makefile_is_the_check_only_if_it_needs_no_network_and_no_other_tool(makefile, verify):
    assert guessed({"setup.py": "", "t/x": "", "Makefile": makefile}).verify == ACTIVE + verify


def test_only_the_ordinary_test_job_on_linux_and_at_the_top_is_followed():
    jobs = {
        "integration-tests": {"steps": [{"run": "pytest -m a"}]},
        "test-windows": {"runs-on": "windows-latest", "steps": [{"run": "pytest -m b"}]},
        "test-other": {"steps": [{"run": "pytest -m c", "working-directory": "x"}, {"run": "cd x && pytest -m d"}]},
        "build": {"steps": [{"run": "pytest -m e"}]},
    }
    assert guessed({"setup.py": "", WORKFLOW: yaml.safe_dump({"jobs": jobs})}).verify.endswith("-m e")


def test_of_two_languages_the_one_that_is_tested_is_taken():
    both = {"pyproject.toml": "[tool.codespell]"} | package("jest") | workflow("npm test")
    assert guessed(both).kind == "Node with npm"
    assert guessed(both | {"tests/test_a.py": ""}).kind == "Python with pip"
    assert guessed({"Cargo.toml": "", "pyproject.toml": ""} | workflow("pytest")).kind == "Python with pip"


def test_a_plugin_that_only_ci_names_is_reported_and_not_copied():
    found = guessed({"requirements.txt": "pytest-mock"} | workflow("pip install pytest-mock pytest-asyncio", "pytest"))
    assert "asyncio" not in "".join(found.setup)
    assert "CI installs pytest-asyncio, which" in found.notes[0]


def test_the_services_of_ci_are_suggested_with_their_ports_and_names_and_without_passwords():
    services = {
        "db": {"image": "postgres:16", "ports": ["5433:5432"], "env": {"POSTGRES_USER": "me", "POSTGRES_DB": "shop"}},
        "other": {"image": "mysql:8"},
    }
    env = {"DATABASE_URL": "postgres://me:hunter2@localhost:5433/shop", "PGPASSWORD": "hunter2", "API": "x"}
    env |= {"REDIS_URL": "${{ secrets.REDIS }}"}
    files = workflow({"uses": "someone/redis-action@1"}, "go test ./...", services=services, env=env)
    found = guessed({"go.mod": ""} | files, programs=["postgres"])
    assert list(found.services) == ["redis", "postgres"]
    assert all(part in found.services["postgres"].run for part in ("-U me", '"shop"', "-p 5433"))
    assert found.verify == "export DATABASE_URL=postgres://me@localhost:5433/shop && go test ./..."
    assert "hunter2" not in repr(found)
    assert ["install" in note for note in found.notes] == [True, False, False]
    assert "mysql" in found.notes[2]


def test_gitlabs_pipeline_is_read_and_protected():
    pipeline = """
    .database:
      services: [{name: "postgres:16"}]
      variables: {POSTGRES_HOST: postgres}
    unit:
      extends: .database
      before_script: [!reference [.x, y], pip install -r ci.txt]
      script: pytest -m fast
    """
    found = guessed({"setup.py": "", "ci.txt": "pytest", ".gitlab-ci.yml": pipeline})
    assert "pip install -r ci.txt" in found.setup
    assert found.verify == f"export POSTGRES_HOST=localhost && {ACTIVE}python -m pytest -q -m fast"
    assert (list(found.services), found.protected) == (["postgres"], (".github/**", ".gitlab-ci.yml"))


def test_only_the_variables_of_the_projects_installer_are_passed():
    env = dict.fromkeys(("UV_INDEX", "UV_PUBLISH_TOKEN", "UV_INDEX_OTHER_PASSWORD", "GOPROXY", "PIP_INDEX_URL"), "x")
    env |= {"UV_INDEX_MY_OWN_PASSWORD": "hunter2", "SSL_CERT_FILE": "/opt/my ca.pem", "UV_FIND_LINKS": "/home/me"}
    files = {"uv.lock": "", "pyproject.toml": '[[tool.uv.index]]\nname = "my-own"\nurl = "https://example.com"'}
    found = guessed(files, env=env, files={"/opt/my ca.pem": "", "/home/me": ""})
    assert set(found.env) == {"UV_INDEX", "UV_FIND_LINKS", "SSL_CERT_FILE", "UV_INDEX_MY_OWN_PASSWORD"}
    assert found.read == ("/opt/my ca.pem",)
    assert "passes UV_INDEX_MY_OWN_PASSWORD, and agents can read" in found.notes[0]


SETTINGS = [
    ("setup.py", "~/.config/pip/pip.conf", "[global]\nindex-url = <>", "export PIP_INDEX_URL=<>"),
    ("uv.lock", "~/.config/uv/uv.toml", '[[index]]\nurl = "<>"\ndefault = true', "export UV_DEFAULT_INDEX=<>"),
    ("package.json", "~/.npmrc", "registry=<>\n//example.com/:_authToken=hunter2", "npm config set registry <>"),
    ("package.json", "~/.npmrc", "@acme:registry = <>", "npm config set @acme:registry <>"),
    ("go.mod", "~/.config/go/env", "GOPROXY=<>\nGOAUTH=hunter2", "export GOPROXY=<>"),
    ("Cargo.toml", "~/.cargo/config.toml", '[registries.a]\nindex = "<>"\ntoken = "hunter2"', '.index = "<>"'),
]


@pytest.mark.parametrize(("marker", "path", "text", "line"), SETTINGS)
def test_an_index_in_the_persons_own_settings_reaches_setup_and_the_file_itself_does_not(marker, path, text, line):
    url = "https://example.com/repository/proxy-2024/simple"
    found = guessed({marker: ""}, files={path: text.replace("<>", url)})
    assert line.replace("<>", url) in found.setup[0]
    assert "hunter2" not in repr(found)
    assert found.read == ()


@pytest.mark.parametrize(("marker", "path", "text"), [row[:3] for row in SETTINGS])
@pytest.mark.parametrize("url", ["me:hunter2@example.com", "example.com/?t=hunter2", "example.com/hunter2AbCdEfGhIjK/"])
def test_an_address_that_may_hold_a_login_is_never_copied(marker, path, text, url):
    found = guessed({marker: ""}, files={path: text.replace("<>", f"https://{url}")})
    assert "hunter2" not in repr(found)
    assert any(f"in {path} may hold a login" in note for note in found.notes)


def test_a_variable_outranks_a_file_and_a_local_index_is_shown_with_its_packages():
    conf = "[global]\nindex-url = https://example.com\nextra_index_url = file:///srv/simple\nproxy = http://me:pw@proxy"
    files = {"/etc/pip.conf": conf, "/srv/simple": "", "/srv/packages": ""}
    found = guessed({"setup.py": ""}, env={"PIP_INDEX_URL": "x"}, files=files)
    assert [line for line in found.setup if "export" in line] == ["export PIP_EXTRA_INDEX_URL=file:///srv/simple"]
    assert found.read == ("/srv/simple", "/srv/packages")
    assert found.notes == ("/etc/pip.conf names a proxy. Export it as HTTPS_PROXY where Dropline runs.",)


def test_cargo_finds_the_same_sources_in_the_sandbox(tmp_path):
    text = '[source.crates-io]\nreplace-with = "it\'s"\n[source."it\'s"]\ndirectory = "/srv/crates"\n'
    found = guessed({"Cargo.toml": ""}, files={"~/.cargo/config.toml": text, "/srv/crates": ""})
    subprocess.run(["/bin/sh", "-ec", found.setup[0]], env={"HOME": tmp_path, "PATH": "/usr/bin:/bin"}, check=True)
    assert tomllib.loads((tmp_path / ".cargo/config.toml").read_text()) == tomllib.loads(text)
    assert found.read == ("/srv/crates",)


KEYS = "jobs test steps run env services image ports scripts uses if script extends variables defaults packageManager"
WORDS = "pytest npm test run make uv sync --group -m -r jest cross-env node --test A=b && ' $( \n cargo go pip install"
TEXTS = st.lists(st.sampled_from([*WORDS.split(" "), "''"]), max_size=6).map(" ".join)
VALUES = st.recursive(
    TEXTS | st.none() | st.integers(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3),
)


@seeded
@given(st.sampled_from(["uv.lock", "poetry.lock", "pdm.lock", "setup.py", "go.mod", "Cargo.toml", "x"]), VALUES, TEXTS)
def test_no_content_of_a_repository_stops_the_guess(marker, value, script):
    files = dict.fromkeys((marker, ".gitlab-ci.yml", ".gitea/workflows/a.yml", "tox.ini"), json.dumps(value))
    files |= package(script, packageManager=value) | workflow(script, {"env": value}, services={"a": value})
    guessed(files | {"Makefile": f"test: {script}\n\t{script}\n"})
