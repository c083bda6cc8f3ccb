"""A bug from a project's history becomes a task that hides its fix, and is judged by the project's later tests."""

import subprocess
import sys

import pytest

from dropline.util.errors import DroplineError
from dropline_scripts.evaluation import history, suite

LATER_TEST = """
import unittest, lib
class Test(unittest.TestCase):
    def test_two(self):
        self.assertEqual(lib.TWO, 2)
"""


def bug_at(url, fix):
    return suite.RealBug("two", url, fix, "TWO should be 2.", ("lib.py",), "true", "test_lib.py")


def test_the_later_tests_fail_before_the_fix_and_pass_after_it(home, tmp_path_factory):
    home.remote.commit({"lib.py": "TWO = 3\n"})
    home.remote.commit({"lib.py": "TWO = 2\n", "test_lib.py": LATER_TEST})
    task = history.fetched(bug_at(f"file://{home.remote.path}", home.remote.tip()))
    assert (task.project.files["lib.py"], "test_lib.py" in task.project.files) == ("TWO = 3\n", False)
    checkout, verdicts = tmp_path_factory.mktemp("checkout"), []
    for source in (task.project.files["lib.py"], "TWO = 1 + 1\n"):
        (checkout / "lib.py").write_text(source)
        verdicts.append(subprocess.run([sys.executable, "-IBc", task.exercises[0].accept], cwd=checkout).returncode)
    assert verdicts == [1, 0]


def test_a_project_that_cannot_be_fetched_is_named(tmp_path):
    with pytest.raises(DroplineError, match="The task two needs"):
        history.fetched(bug_at(str(tmp_path / "gone"), "1" * 40))


def test_real_bugs_run_only_when_they_are_named():
    assert (suite.load().real_bugs, suite.load(["tasks"]).real_bugs) == ([], [])
    assert len(suite.load(["history"]).real_bugs) == 3
