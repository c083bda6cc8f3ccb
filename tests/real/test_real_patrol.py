"""Hangs that the patrol must sit out for many seconds before it may act."""

import os
import subprocess
import sys

import pytest
from filelock import FileLock

import faults
from homes import until


def test_a_scheduler_that_blocks_on_its_output_is_replaced(home):
    home.configure(stall="1s")
    unread, full = os.pipe2(os.O_NONBLOCK)
    with pytest.raises(BlockingIOError):
        all(os.write(full, b"x" * 4096) for _ in range(9999))
    os.set_blocking(full, True)
    command = [sys.executable, "-m", "dropline_scripts", "run"]
    home.output.touch()
    home.started.append(hung := subprocess.Popen(command, cwd=home.root, env=home.env, stdout=full))
    home.drop("a.md", "$ echo ok > a.out\n")
    with faults.patrolling(home):
        until(lambda: hung.poll() is not None, "the hung one's end", timeout=90)
        until(lambda: faults.scheduler_of(home), "a new scheduler")
        home.wait_for("a.md", "5-done")
    assert "has hung" in faults.found(home, "scheduler")[0].summary
    os.close(unread)
    os.close(full)


def test_a_script_that_never_answers_is_restarted_and_then_left_to_a_person(home):
    home.configure(stall="1s", patrol={"restarts": 1})
    home.drop("a.md", "$ echo ok > a.out\n")
    with faults.patrolling(home):
        with FileLock(home.root / "state/locks/work.lock"):
            home.start()
            until(lambda: any(each.needs_person for each in faults.found(home, "script")), "a person", timeout=120)
        home.wait_for("a.md", "5-done")
        until(lambda: all(each.cleared for each in faults.found(home)), "the all-clear")
    assert [each.remedies for each in faults.found(home, "script")] == [("it is restarted",), ()]
    assert sum("work was killed by signal 9" in event["note"] for event in home.journal()) == 1
