"""The demo does what it says, or says that it did not."""

import os
import subprocess
import sys

from homes import DROPLINE


def play(argv, folder):
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "TMPDIR": str(folder)}
    return subprocess.run(argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)


def test_the_demo_needs_no_key_terminal_or_git_identity_and_leaves_nothing_behind(tmp_path):
    done = play([*DROPLINE, "demo"], tmp_path)
    assert done.returncode == 0, done.stderr
    for text in ("a shell script, not a model", "the sandbox", "7-pushed/pad-minutes.md", "8-error/faster-total.md"):
        assert text in done.stdout
    assert not list(tmp_path.iterdir())


def test_the_demo_fails_when_a_bad_change_gets_through(tmp_path):
    unguarded = (
        "from dropline_scripts import cli; from dropline_scripts.commands import demo_sample as sample; "
        "sample.CONFIG = sample.CONFIG.replace('.github', 'other'); cli.main()"
    )
    done = play([sys.executable, "-c", unguarded, "demo"], tmp_path)
    assert done.returncode == 1
    assert "5-done/quiet-ci.md is unexpected" in done.stderr
