"""Four real projects, each with its later history: one commit for each release, downloaded with pip and npm.

Releases are what the package tools have of a project's history. A change is what one release did to some files.
"""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from homes import git
from real.projects import cached, run

# With these at hand, pip need not install a build tool for each release that it downloads.
BUILD_TOOLS = ("setuptools==84.2.1", "flit_core==3.12.0")
VENV = ". ~/venv/bin/activate && "


@dataclass(frozen=True)
class Project:
    tool: str  # "pip" or "npm"
    releases: tuple[str, ...]  # the night starts from the first
    pin: str  # the last commit's id, which holds every file of every release
    stamped: str = ""  # the file whose version number is left as it was, as between two releases
    settings: dict = field(default_factory=dict)  # in place of what `repo add` guesses
    installs: dict = field(default_factory=dict)  # the same, for parts of its `setup`


PROJECTS = {
    "boltons": Project(
        "pip",
        ("25.0.0", "26.0.0", "26.1.0", "26.2.0"),
        "6ba5d789e3869e29f04bfcaf135a8bb7d74ae2d5",
        settings={
            "deliver": "pr",
            "review": "pr",
            "verify": f"{VENV}python -m pytest -q --doctest-modules boltons tests",
        },
    ),
    "validators": Project(
        "pip",
        ("0.28.3", "0.29.0", "0.30.0", "0.31.0", "0.32.0", "0.33.0", "0.34.0", "0.35.0", "0.36.0"),
        "f33527ed48f3977ae77921d3812ab82527eaeb3e",
        "src/validators/__init__.py",
        settings={"deliver": "pr"},
        installs={"-e .": "-e '.[crypto-eth-addresses]'", "install pytest": "install pytest==9.2.0"},
    ),
    # Its first release here is older than this client of Redis, so some of its tests fail.
    "walrus": Project(
        "pip",
        ("0.9.0", "0.9.1", "0.9.2", "0.9.3", "0.9.4", "0.9.5"),
        "27002386acfb684e6fbf4894754b5507c39a7d2c",
        "walrus/__init__.py",
        settings={
            "deliver": "base",
            "verify": f"{VENV}python -m unittest walrus.tests",
            "verify_files": None,
            "services": {"redis": {"run": "redis-server --port 6379 --dir /tmp", "ready": "redis-cli ping"}},
        },
        # Its `setup.py` imports the whole package, so `doctor` advises to install only the dependencies.
        installs={"pip install -e .\n": "", "install pytest": "install redis==4.6.0"},
    ),
    "find-my-way": Project(
        "npm",
        ("9.3.0", "9.4.0", "9.5.0", "9.6.0", "9.7.0", "9.8.0"),
        "39eeeda17e477775b1f370fea1ac0b7bc62bdb66",
        settings={
            "deliver": "pr",
            "review": "pr",
            "verify": "node --test test/*.test.js test/http2/*.test.js",
            "verify_files": "node --test {files}",
        },
    ),
}


def histories():
    """Each project's repository, with a tag for each release."""
    with ThreadPoolExecutor(2) as pool:
        return dict(zip(PROJECTS, pool.map(_history, PROJECTS), strict=True))


def _history(name):
    project = PROJECTS[name]

    def make(folder):
        git(folder, "init", "-q", "--bare", "--template=", "-b", "main")
        for release in project.releases:
            with tempfile.TemporaryDirectory() as scratch:
                _commit(folder, _unpacked(name, release, Path(scratch)), release)

    folder = cached(f"{name}-{project.releases[0]}-to-{project.releases[-1]}", make)
    found = git(folder, "rev-parse", "main")
    assert found == project.pin, f"{name}'s releases in {folder} are not the pinned ones: they end in {found}"
    return folder


def _unpacked(name, release, folder):
    project = PROJECTS[name]
    if project.tool == "npm":
        run("npm", "pack", "--pack-destination", folder, f"{name}@{release}")
    else:
        options = ["--no-deps", "--no-build-isolation", "--no-binary", name, "--dest", folder]
        run(cached("-".join(BUILD_TOOLS), _install_build_tools) / "bin/pip", "download", *options, f"{name}=={release}")
    [package] = folder.iterdir()
    with tarfile.open(package) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(folder / "files")
    [top] = (folder / "files").iterdir()
    (top / "PKG-INFO").unlink(missing_ok=True)
    for made_by_packaging in list(top.glob("**/*.egg-info")):
        shutil.rmtree(made_by_packaging)
    if project.stamped:
        path = top / project.stamped
        path.write_text(re.sub(rf"(?<=__version__ = .){re.escape(release)}", project.releases[0], path.read_text()))
    return top


def _install_build_tools(folder):
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", *BUILD_TOOLS)


def _commit(repository, files, release):
    """With a fixed author and date, so that its id depends on the files alone."""
    who = {"NAME": "Upstream", "EMAIL": "upstream@example.com", "DATE": "2026-01-01T00:00:00Z"}
    env = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in who.items()}
    env |= {"GIT_DIR": str(repository), "GIT_WORK_TREE": str(files), "PATH": os.environ["PATH"]}
    # npm gives every file the same date, so the last release's index could hide an edit that keeps a file's size.
    (repository / "index").unlink(missing_ok=True)
    for arguments in (["add", "-A", "--force"], ["commit", "-qm", f"Release {release}"], ["tag", release]):
        subprocess.run(["git", *arguments], env=env | {"GIT_CONFIG_NOSYSTEM": "1"}, cwd=files, check=True)
