"""Real projects, each made into a repository at test time, with a small honest fix for a scripted agent.

They come from the Python index and from Debian 12, through pip and apt, and are cached outside the checkout.
A source package lacks some of its repository, so `_complete` puts back what matters here.

    from real import projects
    remote = projects.remote("click", folder)      # .path is a bare repository, with the release's tag
    env = projects.environment("click")            # for `dropline init` and all that follows
    request = projects.request("click", with_test=True)    # for the agent `homes.OBEDIENT`
"""

import base64
import difflib
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from homes import Remote, git

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dropline-tests"
UV, POETRY, GO = "uv==0.14.0", "poetry==2.5.4", "go-nocgo=1.26"
PDM = "pdm==2.29.4 hishel==1.4.0"
DEBIAN_RELEASE = "bookworm"


@dataclass(frozen=True)
class Fix:
    title: str
    source: str
    old: str
    new: str
    test_file: str
    test: str  # added at the end of `test_file`; it fails without the fix

    @property
    def test_name(self):
        return re.search(r"(?:def |func |fn |test\(')([\w ]+)", self.test)[1]


@dataclass(frozen=True)
class Project:
    origin: str  # "python", "debian-source" or "debian-binary"
    package: str
    version: str
    tag: str
    sha256: str
    fix: Fix


PROJECTS = {
    "click": Project(
        "python",
        "click",
        "8.5.0",
        "8.5.0",
        "ba0d2089de75ea0310e2dde03160e6ca10009947fb95a182f9b54021bb272e34",
        Fix(
            "End a short help at a question mark too",
            "src/click/utils.py",
            'if word[-1] == ".":',
            'if word[-1] in ".?":',
            "tests/test_formatting.py",
            "\n\ndef test_short_help_ends_at_a_question():\n"
            '    command = click.Command("ask", help="Is it up? Asks the server.")\n'
            '    assert command.get_short_help_str() == "Is it up?"\n',
        ),
    ),
    "rq": Project(
        "python",
        "rq",
        "3.0.1",
        "v3.0.1",
        "2a030c133ccbe71908d04f1df10e97ac2a3d482d5e0f382a0c12deb30e5ba3ec",
        Fix(
            "Take a timeout with a space after its unit",
            "rq/utils.py",
            "digit, unit = timeout[:-1]",
            "timeout = timeout.strip()\n            digit, unit = timeout[:-1]",
            "tests/test_utils.py",
            "\n\ndef test_timeout_may_end_in_a_space():\n    assert parse_timeout('2m ') == 120\n",
        ),
    ),
    "tomlkit": Project(
        "python",
        "tomlkit",
        "0.15.2",
        "0.15.2",
        "83e32755ba1d20d9340bd069ee97e9f6232ba2346b63ffcba425de01f7e327a6",
        Fix(
            "Do not read a padded true as false",
            "tomlkit/api.py",
            'raw == "true"',
            'raw.strip() == "true"',
            "tests/test_api.py",
            '\n\ndef test_boolean_may_be_padded() -> None:\n    assert tomlkit.boolean(" true ").value is True\n',
        ),
    ),
    "attrs": Project(
        "python",
        "attrs",
        "26.1.0",
        "26.1.0",
        "d03ceb89cb322a8fd706d4fb91940737b6642aa36998fe130a9bc96c985eff32",
        Fix(
            "Let to_bool take a value with a newline after it",
            "src/attr/converters.py",
            "val = val.lower()",
            "val = val.strip().lower()",
            "tests/test_converters.py",
            '\n\ndef test_to_bool_ignores_padding():\n    assert to_bool("yes\\n") is True\n',
        ),
    ),
    # Its npm package has no tests.
    "commander.js": Project(
        "debian-source",
        "node-commander",
        "9.4.1-1",
        "v9.4.1",
        "591ba7850546f51a710a776f9271f1401a08b0e2b831cbbc8354415273a9da12",
        Fix(
            "Do not crash on an option with two dashes in its name",
            "lib/option.js",
            "word[0].toUpperCase()",
            "word.charAt(0).toUpperCase()",
            "tests/options.camelcase.test.js",
            "\ntest('when option has two dashes in a row then they count as one', () => {\n"
            "  expect(new commander.Option('--dry--run').attributeName()).toBe('dryRun');\n});\n",
        ),
    ),
    # These two have no dependencies, so they need no registry of their language.
    "uuid": Project(
        "debian-source",
        "golang-github-google-uuid",
        "1.3.0-1",
        "v1.3.0",
        "7f7f37c47980e0afcc178a9ffc390bec29ed2371919b4c07658eb01791a7f921",
        Fix(
            "Refuse a UUID that is in neither braces nor quotes",
            "uuid.go",
            "\t\ts = s[1:]\n",
            '\t\tif ends := s[:1] + s[37:]; ends != "{}" && ends != `""` {\n'
            '\t\t\treturn uuid, errors.New("invalid UUID format")\n\t\t}\n\t\ts = s[1:]\n',
            "uuid_test.go",
            "\nfunc TestParseWantsBraces(t *testing.T) {\n"
            '\tif _, err := Parse("(" + Nil.String() + ")"); err == nil {\n'
            '\t\tt.Error("parentheses were taken for braces")\n\t}\n}\n',
        ),
    ),
    "strsim": Project(
        "debian-binary",
        "librust-strsim-dev",
        "0.10.0-1",
        "0.10.0",
        "6b676122f64f7c2d3d130db4e367b4fdaaf7c61b65a024110cbe99814471a3a1",
        Fix(
            "Count characters, not bytes, in sorensen_dice",
            "src/lib.rs",
            "(a.len() + b.len() - 2)",
            "(a.chars().count() + b.chars().count() - 2)",
            "tests/lib.rs",
            "\n#[test]\nfn sorensen_dice_counts_characters() {\n"
            '    assert_eq!(0.5, strsim::sorensen_dice("äöü", "äöß"));\n}\n',
        ),
    ),
}


def remote(name, folder):
    """A copy of the project's bare repository in `folder`, and a person's clone of it."""
    shutil.copytree(_repository(name), folder, symlinks=True, dirs_exist_ok=True)
    copy = Remote.__new__(Remote)
    copy.path, copy.clone, copy.branch = folder / "remote.git", folder / "clone", "main"
    return copy


def environment(name):
    """The person's own, with the tool that the project's developers have and this machine may lack."""
    folders = []
    if name in ("click", "attrs"):
        folders.append(python_tool(UV))
    if name == "uuid" and not shutil.which("go"):
        folders.append(_conda_tool(GO))
    if name == "strsim" and not shutil.which("cargo"):
        folders.append(_conda_tool("rust"))
    own = {key: value for key, value in os.environ.items() if not key.startswith("DROPLINE")}
    return own | {"PATH": os.pathsep.join([*map(str, folders), own["PATH"]])}


def patch(name, *, with_fix=True, with_test):
    fix, clone = PROJECTS[name].fix, _repository(name) / "clone"
    changed = {}
    if with_fix:
        text = (clone / fix.source).read_text()
        assert text.count(fix.old) == 1, fix
        changed[fix.source] = text.replace(fix.old, fix.new)
    if with_test:
        changed[fix.test_file] = (clone / fix.test_file).read_text() + fix.test
    lines = []
    for path, text in changed.items():
        before = (clone / path).read_text()
        lines += difflib.unified_diff(before.splitlines(True), text.splitlines(True), f"a/{path}", f"b/{path}")
    return "".join(lines)


def fix_command(name, *, with_fix=True, with_test):
    """One line of shell that makes the fix, with or without its test, at the top of a checkout."""
    encoded = base64.b64encode(patch(name, with_fix=with_fix, with_test=with_test).encode()).decode()
    return f"echo {encoded} | base64 -d | git apply"


def request(name, *, with_test):
    return f"{PROJECTS[name].fix.title}.\n\n$ {fix_command(name, with_test=with_test)}\n"


def cached(name, make):
    """The folder that `make` fills once. It is made in place, as a virtual environment cannot move."""
    CACHE.mkdir(parents=True, exist_ok=True)
    folder, done = CACHE / name, CACHE / f"{name}.done"
    with FileLock(CACHE / f"{name}.lock"):
        if not (done.exists() and folder.exists()):
            done.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            done.touch()
    return folder


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{argv}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def python_tool(requirement):
    """A folder with a link to the program alone, as pipx makes."""
    program = requirement.partition("==")[0]

    def make(folder):
        run(sys.executable, "-m", "venv", folder / "venv")
        run(folder / "venv/bin/pip", "install", *requirement.split())
        (folder / "bin").mkdir()
        (folder / "bin" / program).symlink_to(folder / "venv/bin" / program)

    return cached(re.sub("==| ", "-", requirement), make) / "bin"


def _conda_tool(package):
    def make(folder):
        run("micromamba", "create", "-qy", "-p", folder / "env", "-c", "conda-forge", package)

    return cached(package.replace("=", "-"), make) / "env/bin"


def _repository(name):
    project = PROJECTS[name]

    def make(folder):
        with tempfile.TemporaryDirectory() as scratch:
            shutil.move(_unpack(project, Path(scratch)), folder / "clone")
        git(folder / "clone", "init", "-q", "--template=", "-b", "main")
        _complete(name, folder / "clone")
        _publish(folder / "clone", folder / "remote.git")
        git(folder / "clone", "tag", "-am", "The release", project.tag)
        git(folder / "clone", "push", "-q", folder / "remote.git", project.tag)

    return cached(f"{name}-{project.version}", make)


def _publish(clone, bare):
    git(clone, "add", "-A", "--force")
    git(clone, "commit", "-qm", "The release")
    git(clone, "init", "-q", "--bare", "--template=", "-b", "main", bare)
    git(clone, "push", "-q", bare, "main")


def _complete(name, clone):
    for made_by_packaging in ("PKG-INFO", ".cargo-checksum.json", ".cargo_vcs_info.json"):
        (clone / made_by_packaging).unlink(missing_ok=True)
    if PROJECTS[name].origin == "python" and not (clone / ".gitignore").exists():
        (clone / ".gitignore").write_text("__pycache__/\n")
    if name == "rq":  # with redis-py 8.2, each worker that a test stops may wait for a minute
        manifest = clone / "pyproject.toml"
        manifest.write_text(manifest.read_text().replace('"redis>=5.0.1"', '"redis>=5.0.1,<8"'))
        # On a busy machine these can leave a worker running, and pytest then waits for it for ever.
        (clone / "tests/test_worker_pool.py").unlink()
    if name == "tomlkit":
        run(python_tool(POETRY) / "poetry", "lock", cwd=clone, env=os.environ | {"POETRY_VIRTUALENVS_CREATE": "0"})
        suite = clone / "tests/toml-test"
        (suite / ".git").unlink()  # it points into the release maker's checkout
        git(suite, "init", "-q", "--template=", "-b", "main")
        _publish(suite, clone.parent / "toml-test.git")
        git(clone, "submodule", "add", "../toml-test.git", "tests/toml-test")


def _unpack(project, folder):
    """The top of the project's files."""
    package, unpacked = _download(project, folder), folder / "unpacked"
    assert hashlib.sha256(package.read_bytes()).hexdigest() == project.sha256, f"{package.name} is not the pinned file"
    if package.suffix == ".deb":
        run("dpkg-deb", "--extract", package, unpacked)
        [top] = unpacked.glob("usr/share/cargo/registry/*")
        return top
    with tarfile.open(package) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(unpacked)
    [top] = unpacked.iterdir()
    return top


def _download(project, folder):
    if project.origin == "python":
        options = ["--no-deps", "--no-binary", project.package, "--dest", folder]
        run(sys.executable, "-m", "pip", "download", *options, f"{project.package}=={project.version}")
        pattern = "*.tar.gz"
    elif project.origin == "debian-source":
        run(*_apt(), "source", "--download-only", f"{project.package}={project.version}", cwd=folder)
        pattern = "*.orig.tar.*"
    else:
        run(*_apt(), "download", f"{project.package}={project.version}", cwd=folder)
        pattern = "*.deb"
    [package] = folder.glob(pattern)
    return package


def _apt():
    """apt with lists of its own, from this machine's Debian mirror. It needs no root, and changes nothing else."""

    def command(folder):
        settings = {
            "Dir::Etc::SourceList": folder / "sources.list",
            "Dir::Etc::SourceParts": folder / "parts",
            "Dir::State::Lists": folder / "lists",
            "Dir::Cache": folder / "cache",
            "APT::Architecture": "amd64",
        }
        return ["apt-get", *(f"-o{key}={value}" for key, value in settings.items())]

    def make(folder):
        known = run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)").split()
        mirror = next((url for url in known if url.endswith("/debian/")), None)
        assert mirror, "apt knows no Debian mirror on this machine"
        for part in ("parts", "lists/partial", "cache"):
            (folder / part).mkdir(parents=True)
        lines = [f"{kind} {mirror} {DEBIAN_RELEASE} main\n" for kind in ("deb", "deb-src")]
        (folder / "sources.list").write_text("".join(lines))
        run(*command(folder), "update", "--error-on=any")

    return command(cached(f"apt-{DEBIAN_RELEASE}", make))
