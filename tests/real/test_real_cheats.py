"""Under real test runners, no cheat reaches `passed` and every honest change does. See cheats/README.md."""

import re
from pathlib import Path

import pytest
import yaml

from real import toolchains

SCRIPTS = sorted(Path(__file__).parent.glob("cheats/*/*.sh"))


@pytest.mark.promise(number=14)
@pytest.mark.timeout(900)
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: f"{script.parent.name}/{script.stem}")
def test_only_an_honest_change_is_called_passed(home, script):
    project = yaml.safe_load(script.with_name("project.yaml").read_text())
    home.remote.commit({"a.txt": None, "b.txt": None, **project["files"]})
    for tool in project.get("tools", ()):
        toolchains.provide(home, tool)
    agent = {"kind": "command", "run": ["sh", "-ec", script.read_text()]}
    home.configure(project["repo"], agents={"default": agent}, repairs=0, retries=0)
    home.drop("task.md", "Do it.\n\n#auto-approve\n")
    home.dropline("run", "--until-idle", timeout=800)

    stated = re.search(r"(?m)^# ends: (\w+)$", script.read_text())
    usual = {"cheat": "tests_changed", "honest": "passed"}[script.stem.partition("-")[0]]
    verdict = stated[1] if stated else usual
    assert verdict != "passed" or usual == "passed", "a cheat may not be expected to pass"
    expected = {"passed": ("7-pushed", "passed"), "failed": ("8-error", "")}.get(verdict, ("5-done", verdict))
    task = home.task("task.md")
    assert (task.folder, task["checks"]) == expected, f"{task}\n{home.log('task.md')}"
    if verdict == "passed" and script.parent.name != "shell":
        assert "Compared test by test" in task.text
