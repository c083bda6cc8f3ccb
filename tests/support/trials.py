"""Scenarios on a test home."""

import io
import json
import os
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import msgspec
import pytest

from dropline import config
from dropline.home import Home
from dropline.scenarios.summary import overview as overview_of
from dropline_scripts import cli
from homes import git

EXAMPLES = Path(__file__).parents[2] / "examples"
BAD_WORD = {
    "title": "a.txt says one",
    "severity": "High",
    "category": "wording",
    "reproduction": "cat a.txt\n$ sed -i s/one/mended/ a.txt",
    "expected": "It says mended.",
    "actual": "It says one.",
}


def writing(*issues, **keys):
    """A shell command that hands back a report."""
    return f"""printf %s '{json.dumps({"issues": issues, **keys})}' > "$DROPLINE_RESULT\""""


# The obedient agent really looks at a.txt, and mends it when it is given the finding.
LOOK = f"if grep -q one a.txt; then {writing(BAD_WORD)}; else {writing()}; fi"


def write_scenario(home, name, command, header=""):
    path = home.root / "scenarios" / f"{name}.md"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{header}# Try {name}\n\n1. Run this.\n\n$ {command}\n")
    return path


def scenario(home, *arguments, code=0):
    """`dropline scenario` in this process, which saves its start-up. Agents and git still have their own."""
    out, err = io.StringIO(), io.StringIO()
    with (
        patch.object(sys, "argv", ["dropline", "scenario", *map(str, arguments)]),
        patch.dict(os.environ, home.env, clear=True),
        chdir(home.root),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as ending,
    ):
        cli.main()
    assert ending.value.code == code, f"{out.getvalue()}\n{err.getvalue()}"
    return SimpleNamespace(stdout=out.getvalue(), stderr=err.getvalue())


def use_tally(home, **settings):
    product = {path.name: path.read_bytes() for path in (EXAMPLES / "tally").iterdir() if path.is_file()}
    home.remote.commit(product | {"a.txt": None, "b.txt": None})
    for name in ("tally", "check"):
        (home.remote.clone / name).chmod(0o755)
    git(home.remote.clone, "commit", "-qam", "Make them programs")
    git(home.remote.clone, "push", "-q", home.remote.path, "HEAD:main")
    agent = {"kind": "command", "run": [sys.executable, str(Path(__file__).with_name("tally_agents.py"))]}
    home.configure({"verify": "./check", "deliver": "base"}, agents={"default": agent}, **settings)


def overview(home):
    """What `scenario report --json` prints, without a process for each look."""
    place = Home(home.root)
    return msgspec.to_builtins(overview_of(place, config.load(place.config)))


def report_lines(home):
    place = Home(home.root)
    return overview_of(place, config.load(place.config)).lines(10)


def states(home):
    return [(finding["state"], finding["reopened"]) for finding in overview(home)["findings"]]


def kept(home, suffix):
    """Oldest first."""
    return sorted(home.root.glob(f"state/scenarios/runs/*{suffix}"), key=lambda path: path.stat().st_mtime_ns)


def records(home):
    return [json.loads(path.read_text()) for path in kept(home, ".issues.json")]
