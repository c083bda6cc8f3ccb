"""The built-in agent runs through the line against a real model. It is weak, so this proves the wire alone."""

import pytest

from real.llama import SETTINGS, llama_server

pytestmark = pytest.mark.timeout(3600)


def test_a_real_model_makes_an_edit_that_is_checked_and_pushed(home):
    with llama_server() as base_url:
        home.configure(
            {"verify": "grep -x hello a.txt"},
            models={"worker": {"base_url": base_url, **SETTINGS}},
            agents={"default": {"kind": "builtin", "steps": 12}},
            retries=0,
        )
        home.drop("edit.md", "Run this shell command: echo hello > a.txt\n")
        home.dropline("run", "--until-idle", timeout=1800)
    done = home.task("edit.md")
    assert (done.folder, done["checks"]) == ("5-done", "passed"), f"{done}\n{home.log('edit.md')}"
    assert done["tokens"]

    home.move("edit.md", "6-approved")
    home.run()
    assert home.task("edit.md").folder == "7-pushed"
    assert home.remote.show(f"dropline/{done['id']}", "a.txt") == "hello"
