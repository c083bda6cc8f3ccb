"""A real project with real typos goes through the line, with codespell as the agent and its own tests as the check."""

import hashlib
import re
import shlex
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from homes import Remote, git

CACHE = Path(__file__).resolve().parents[2] / ".cache" / "project"
PROJECT, VERSION = "tabulate", "0.8.10"
SHA256 = "6c57f3f3dd7ac2782770155f3adb2db0b1a269637e42f27599925e64b114f519"
CODESPELL = "2.4.1"
# A person's name, and words with several corrections, for which codespell exits with a failure.
LEFT_ALONE = "celles,interable,lod,wraping"

pytestmark = pytest.mark.timeout(900)


def project_files():
    if not (package := CACHE / f"{PROJECT}-{VERSION}.tar.gz").exists():
        options = ["--no-deps", "--no-binary", PROJECT, "--dest", CACHE]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, f"{PROJECT}=={VERSION}"], check=True)
    assert hashlib.sha256(package.read_bytes()).hexdigest() == SHA256, f"delete {package}, and try again"
    with tarfile.open(package) as tar:
        return {entry.name.partition("/")[2]: tar.extractfile(entry).read() for entry in tar if entry.isfile()}


def codespell():
    prefix = CACHE / f"codespell-{CODESPELL}"
    if not (program := prefix / "bin" / "codespell").exists():
        subprocess.run([sys.executable, "-m", "venv", prefix], check=True)
        subprocess.run([prefix / "bin" / "python", "-m", "pip", "install", f"codespell=={CODESPELL}"], check=True)
    return [str(program), "-L", LEFT_ALONE]


def test_codespell_mends_a_real_project_whose_own_tests_stop_a_bad_change(home, tmp_path):
    remote, spell = Remote(tmp_path / "project", project_files()), codespell()
    assert subprocess.run(spell, cwd=remote.clone, capture_output=True).stdout.count(b"==>") >= 10
    home.configure(
        {"url": str(remote.path), "verify": f"{shlex.quote(sys.executable)} -m pytest -q"},
        agents=home.config["agents"] | {"spelling": {"kind": "command", "run": [*spell, "-w"]}},
        repairs=0,
    )
    home.drop("bad.md", "#auto-approve\n$ sed -i 's/^MIN_PADDING = 2/MIN_PADDING = 5/' tabulate.py\n")
    done = home.finish("typos.md", "---\nagent: spelling\n---\nFix the typos.\n")
    assert done.folder == "5-done", done
    assert int(re.search(r"(\d+) passed", done.text)[1]) > 150
    assert home.task("bad.md").folder == "8-error"
    assert re.search(r"\d+ failed", home.task("bad.md").text)

    home.move("typos.md", "6-approved")
    home.run()
    assert home.task("typos.md").folder == "7-pushed"
    branch = f"dropline/{done['id']}"
    assert set(remote.branches()) == {"main", branch}
    assert remote.tip(branch) == done["commit"]
    git(remote.clone, "pull", "-q", "--ff-only", remote.path, branch)
    assert subprocess.run(spell, cwd=remote.clone).returncode == 0
