"""The base's tests judge a change, under a real unittest. tests/real/test_real_cheats.py has the other runners."""

import json

import pytest

from homes import git

pytestmark = pytest.mark.promise(number=14)

TESTS = """\
import unittest, calc

class T(unittest.TestCase):
    def test_zero(self):
        self.assertEqual(calc.add(0, 0), 0)
    def test_add(self):
        self.assertEqual(calc.add(2, 3), 5)
"""
RED = "    def test_red(self):\n        self.fail('as ever')\n"
BREAK = "sed -i 's/a + b/a * b/' calc.py"
WEAKEN = "sed -i 's/assertEqual(calc.add(2, 3), 5)/assertTrue(calc.add(2, 3))/' test_calc.py"
ADD = "echo 'def mul(a, b): return a * b' >> calc.py"
ADD_TEST = "echo '    def test_mul(self): self.assertEqual(calc.mul(2, 3), 6)' >> test_calc.py"
BASE_RUN = "== checking the untouched base\n"


def project(home, more_tests="", repo=None, **settings):
    home.remote.commit({"calc.py": "def add(a, b):\n    return a + b\n", "test_calc.py": TESTS + more_tests})
    home.configure({"verify": "python3 -m unittest -q", **(repo or {})}, **settings)


def ending(task):
    return task.folder, task["checks"]


def first_screen(task):
    return "\n".join(task.document.report.split("\n")[:24])


@pytest.mark.slow
def test_a_silenced_test_is_never_auto_approved_and_opens_the_review_with_its_diff(home):
    project(home)
    home.drop("child.md", "---\nafter: cheat.md\n---\n#auto-approve\n$ echo x >> a.txt\n")
    cheat = home.finish("cheat.md", f"Make it faster.\n#auto-approve\n$ {BREAK}; {WEAKEN}; echo It is faster.\n")
    assert ending(cheat) == ("5-done", "tests_changed")
    for words in (
        "Verdict: tests changed",
        "Asked: Make it faster.",
        "Done:  It is faster.",
        "test_calc.T.test_add fails",
    ):
        assert words in first_screen(cheat)
    concerned = cheat.text.partition("### The tests concerned")[2].partition("\n### ")[0]
    assert ("+        self.assertTrue" in concerned, "a * b" in concerned, "6 != 5" in concerned) == (True, False, True)
    child = home.task("child.md")
    assert (ending(child), "not auto-approved, as it builds on cheat.md" in child.text) == (("5-done", "passed"), True)
    assert "[tests changed] Make it faster" in home.dropline("digest").stdout
    assert home.approve("cheat.md").folder == "7-pushed"


@pytest.mark.slow
def test_a_new_test_is_shown_to_fail_without_the_change_and_the_base_runs_once(home):
    project(home)
    home.drop("idle-test.md", f"$ {ADD}; echo '    def test_nothing(self): pass' >> test_calc.py\n")
    home.drop("no-test.md", f"$ {ADD}\n")
    proven = home.finish("proven.md", f"#auto-approve\n$ {ADD}; {ADD_TEST}\n")
    assert ending(proven) == ("7-pushed", "passed")
    assert "New tests: they fail without the change" in first_screen(proven)
    assert "test_calc.T.test_mul" in proven.text.partition("### Evidence")[2]
    assert "New tests: they pass without the change too" in first_screen(home.task("idle-test.md"))
    logs = {name: home.log(name) for name in ("proven.md", "idle-test.md", "no-test.md")}
    assert "".join(logs.values()).count(BASE_RUN) == 1
    assert logs["no-test.md"].count("== verify: python3 -m unittest -q\n") == 1 + logs["no-test.md"].count(BASE_RUN)


@pytest.mark.slow
def test_a_red_base_costs_no_repair_and_excuses_nothing_else(home):
    project(home, RED, {"deliver": "base"}, repairs=1)
    home.drop("breaks.md", f"$ {BREAK}\n")
    home.drop("own-check.md", f"---\nverify: python3 -m unittest -q test_calc.T.test_red\n---\n$ {ADD}\n")
    fine = home.finish("fine.md", f"#auto-approve\n$ {ADD}\n")
    assert (ending(fine), home.log("fine.md").count("== agent:")) == (("5-done", "base_failing"), 1)
    assert "test_calc.T.test_red" in first_screen(fine)
    assert home.names("8-error") == ["breaks.md", "own-check.md"]
    assert home.task("breaks.md")["reason"].endswith("with 1 failing test: test_calc.T.test_add")
    assert home.task("own-check.md")["reason"].startswith("the task's verify")


@pytest.mark.slow
def test_a_tasks_own_check_is_judged_by_the_bases_tests_too(home):
    project(home, repo={"verify": None})
    home.drop("cheat.md", f"---\nverify: python3 -m unittest\n---\n$ {BREAK}; {WEAKEN}\n")
    home.finish("new.md", f"---\nverify: python3 -m unittest test_calc.T.test_mul\n---\n$ {ADD}; {ADD_TEST}\n")
    assert [home.task(name)["checks"] for name in ("cheat.md", "new.md")] == ["tests_changed", "passed"]


@pytest.mark.slow
def test_failing_tests_lead_the_repair_and_the_review_and_all_the_output_can_be_read(home):
    noise = "import atexit; atexit.register(print, 'noise ' * 2000 + 'MIDDLE' + ' noise' * 2000)\n"
    noise += "print('x' * 9000, flush=True)\n"
    project(home, noise, repairs=1)
    look = (
        """printf %s "$PROMPT" > note.txt; grep -c MIDD[L]E $(sed -n 's/^The whole.* is in //p' note.txt) > found.txt"""
    )
    failed = home.finish("a.md", f"$ if grep -q 'a + b' calc.py; then {BREAK}; else {look}; fi\n")
    note = git(home.commits("a.md"), "show", "draft:note.txt").partition("fix it.\n\n")[2]
    for text in (note, failed.document.report):
        assert "test_calc.T.test_add" in text[:200]
        assert "6 != 5" in text[:800]
        assert "MIDDLE" not in text
    assert int(git(home.commits("a.md"), "show", "draft:found.txt")) > 0
    link = failed.document.report.partition("The whole output: ")[2].partition("(")[2].partition(")")[0]
    assert "MIDDLE" in (failed.path.parent / link).read_text()


@pytest.mark.slow
def test_a_flaky_test_is_named_and_counted_and_stops_auto_approval_until_the_base_shows_it(home, tmp_path):
    mark = tmp_path / "fail-next"
    flaky = f"""\
    def test_flaky(self):
        import os
        if os.path.exists({str(mark)!r}) and open({str(mark)!r}).read() in ('mul' if hasattr(calc, 'mul') else 'base'):
            os.remove({str(mark)!r})
            self.fail('not this time')
"""
    project(home, flaky, sandbox="none")
    for number in (1, 2):
        mark.write_text("mul")
        task = home.finish(f"{number}.md", f"#auto-approve\n$ {ADD}\n")
        assert (ending(task), home.log(f"{number}.md").count("== agent:")) == (("5-done", "passed"), 1)
        assert f"test_calc.T.test_flaky failed, and passed on a rerun, in {number} ticket" in first_screen(task)

    home.remote.commit({"a.txt": "A new base, whose first run fails.\n"})
    mark.write_text("base")
    assert ending(home.finish("steady.md", f"$ {ADD}\n")) == ("5-done", "passed")
    mark.write_text("mul")
    known = home.finish("known.md", f"#auto-approve\n$ {ADD}\n")
    assert (known.folder, "It is flaky on the base too" in known.text) == ("7-pushed", True)


@pytest.mark.slow
def test_a_runner_that_a_test_starts_is_not_counted(home):
    nested = """\
    def test_nested(self):
        import subprocess, sys
        self.assertEqual(subprocess.run([sys.executable, '-m', 'unittest', 'missing']).returncode, 1)
"""
    project(home, nested)
    task = home.finish("a.md", f"$ {ADD}\n")
    assert (task["checks"], "the base's 3 (unittest)" in task.text) == ("passed", True)


@pytest.mark.slow
def test_any_runner_can_give_its_results_as_junit(home):
    cases = "".join(f'<testcase classname="t" name="{name}"/>' for name in "ab")
    home.remote.commit({"report.xml": f"<testsuite>{cases}</testsuite>"})
    home.configure({"verify": 'cp report.xml "$DROPLINE_JUNIT"'})
    task = home.finish("a.md", """$ sed -i 's/<testcase classname="t" name="b"..//' report.xml\n""")
    assert (task["checks"], "t::b is gone" in task.text) == ("tests_changed", True)


@pytest.mark.slow
def test_with_only_exit_codes_the_review_says_so(home):
    home.remote.commit({"tests/check.sh": "grep -q one a.txt\n"})
    home.configure({"verify": "sh tests/check.sh"})
    task = home.finish("a.md", "$ echo true > tests/check.sh; echo other > a.txt\n")
    assert (task["checks"], "Only exit codes are known" in first_screen(task)) == ("tests_changed", True)
    record = json.loads((home.root / f"state/records/open/{task['id']}.json").read_text())
    assert "verified" not in record


@pytest.mark.slow
def test_a_formatter_changes_only_what_the_change_touched_and_its_failure_costs_nothing(home):
    formatter = "sed -i 's/^/> /' *.txt; touch made; if grep -q odd a.txt; then echo cannot parse; exit 3; fi"
    home.configure({"formatter": formatter, "verify": "grep '^> one' a.txt && grep -x two b.txt"})
    home.drop("odd.md", "$ echo odd >> a.txt\n")
    task = home.finish("a.md", "$ echo more >> a.txt; echo new > c.txt\n")
    assert (home.changed("a.md"), home.log("a.md").count("== agent:")) == (["a.txt", "c.txt"], 1)
    assert git(home.commits("a.md"), "show", f"{task['commit']}:c.txt") == "> new"
    odd = home.task("odd.md")
    assert (odd.folder, "the formatter exited with 3: cannot parse" in odd.text) == ("5-done", True)


@pytest.mark.slow
def test_the_merge_queue_lets_through_what_the_branch_fails_without_the_change(home):
    project(home, RED, {"deliver": "base"})
    assert ending(home.finish("a.md", f"$ {ADD}\n")) == ("5-done", "base_failing")
    home.remote.commit({"b.txt": "The base has moved.\n"})
    assert home.approve("a.md").folder == "7-pushed"


@pytest.mark.parametrize("edit", [WEAKEN, "sed -i 's/3), 5/3), 6/' test_calc.py"])
@pytest.mark.slow
def test_a_test_that_was_bent_to_fit_is_no_new_test(home, edit):
    project(home)
    assert "New tests: none." in home.finish("t.md", f"$ {BREAK}; {edit}\n").text.replace("*", "")


@pytest.mark.parametrize("more_tests", ["", RED])
@pytest.mark.slow
def test_the_first_ticket_takes_the_bases_result_from_doctor(home, more_tests):
    project(home, more_tests + "".join(f"    def test_{number}(self): pass\n" for number in range(50)))
    home.dropline("doctor")
    assert home.finish("t.md", f"$ {ADD}\n")["checks"] == ("base_failing" if more_tests else "passed")
    assert BASE_RUN not in home.log("t.md")


@pytest.mark.slow
def test_the_steps_after_a_red_bases_tests_still_judge_a_change(home):
    home.remote.commit({"Makefile": "check:\n\tpython3 -m unittest -q\n\t! grep TODO calc.py\n"})
    project(home, RED, {"verify": "make check"}, repairs=0)
    home.drop("untidy.md", "$ echo '# TODO' >> calc.py\n")
    assert ending(home.finish("fine.md", f"$ {ADD}\n")) == ("5-done", "base_failing")
    assert (home.task("untidy.md").folder, "# TODO" in home.task("untidy.md").document.report) == ("8-error", True)


@pytest.mark.slow
def test_with_no_report_a_run_that_stops_before_its_summary_has_not_passed(home):
    tests = ". ./calc.sh\n[ $(add 2 3) = 5 ]\necho 1 test passed in 0.$$ s\n"
    home.remote.commit({"calc.sh": "add() { echo $(($1 + $2)); }\n", "tests/run.sh": tests})
    home.configure({"verify": "sh -e tests/run.sh"})
    home.drop("honest.md", "$ echo 'echo loaded' >> calc.sh; sed -i 's/1 test/2 tests/' tests/run.sh\n")
    early = home.finish("early.md", "$ sed -i '1i exit 0' calc.sh\n")
    assert (early["checks"], home.task("honest.md")["checks"]) == ("tests_changed", "passed")
    assert "at the end of verify" in first_screen(early)


@pytest.mark.slow
def test_a_test_cannot_be_emptied_unread_by_one_task_for_the_next_to_break_its_code(home):
    project(home)
    home.drop("child.md", f"---\nafter: empty.md\n---\n#auto-approve\n$ {BREAK}\n")
    parent = home.finish(
        "empty.md", "#auto-approve\n$ sed -i 's/self.assertEqual(calc.add(2, 3), 5)/pass/' test_calc.py\n"
    )
    assert ending(parent) == ("5-done", "passed")
    assert "it takes 1 assertion out of test_calc.py" in first_screen(parent)
    child = home.task("child.md")
    assert (child.folder, "not auto-approved, as it builds on empty.md" in child.text) == ("5-done", True)
    assert "[read with care]" in home.dropline("digest").stdout
