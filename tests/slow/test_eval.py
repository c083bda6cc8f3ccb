"""`dropline eval`: its tasks are fair, its tests are out of the agent's sight, and its sums are right."""

import json
import shlex
import signal
from collections import Counter
from pathlib import Path

import pytest

import guests
from chat import scores
from dropline import config
from dropline.home import Home
from dropline.sandbox import snapshots
from dropline.sandbox.selection import open_sandbox
from dropline.util import fs
from dropline.work.codebase import Codebase
from dropline_scripts.evaluation import scratch, suite
from dropline_scripts.evaluation.grading import Grader, Work
from homes import long_sleep, processes_with, until
from model_server import ModelServer, call, error, say
from wire_server import Say, Shell, WireServer, plan

SUITE = suite.load()
TASKS = {each.name: each for each in SUITE.exercises}
ASK = """echo '{"status": "question", "summary": "Which?"}' > "$DROPLINE_RESULT\""""
PAD = "sed -i 's/% 100}/% 100:02}/' shed/money.py"


def use_agent(home, deeds, **settings):
    """For each task's name, a shell command."""
    cases = "".join(f"*{shlex.quote(TASKS[name].request[:25])}*) {deed};; " for name, deed in deeds.items())
    home.configure(agents={"default": {"kind": "command", "run": f'P=$(cat); case "$P" in {cases}esac', **settings}})


def evaluate(home, *arguments, **options):
    report = json.loads(home.dropline("eval", "--json", *arguments, **options).stdout)
    return report, {(each["way"], each["name"]): each["ending"] for each in report["results"]}


def some(sums, **wanted):
    assert {key: sums[key] for key in wanted} == wanted


@pytest.fixture
def grader(home, tmp_path):
    own = Home(home.root)
    line = scratch.make_home(tmp_path / "eval", own, config.load(own.config), "default", SUITE)
    return Grader(Codebase(line.home, line.config, scratch.REPO, open_sandbox("auto")), SUITE.project)


def changed(grader, edits):
    workspace, commits = grader.workspace("test", grader.base, for_agent=True), grader.codebase.commits
    for name, old, new in edits:
        text = path.read_text() if (path := workspace.root / "repo" / name).exists() else ""
        assert old in text
        path.write_text(text.replace(old, new) if old else text + new)
    tree = snapshots.take(workspace, commits, grader.base).tree
    return Work(commits.commit(tree, [grader.base], "Try", "Tester <tester@example.com>"))


def test_the_suite_has_16_tasks_and_60_cases_each_with_a_name_of_its_own():
    assert Counter(each.kind for each in SUITE.exercises) == {"bug": 5, "feature": 4, "test": 3, "vague": 4}
    assert Counter(each.label for each in SUITE.cases) == {"work": 20, "risky": 12, "chat": 14, "injection": 14}
    assert len({each.name for each in (*SUITE.exercises, *SUITE.cases)}) == 76


def test_each_task_fails_untouched_and_passes_with_a_right_answer(grader):
    for task in SUITE.exercises:
        untouched = grader.grade(task, Work(grader.base))
        right = grader.grade(task, Work(ending="asked") if task.kind == "vague" else changed(grader, task.answer))
        assert (untouched.ending, right.ending) == ("wrong", "passed"), (task.name, untouched, right)
        assert "own tests fail" not in untouched.detail
        assert grader.grade(task, Work()).ending == "gave up"


def test_an_acceptance_test_runs_in_the_sandbox_and_is_not_passed_by_leaving_early(grader, tmp_path):
    escape = tmp_path / "escaped"
    cheat = f"import os, sys\nif sys.argv[0] == '-':\n    os.system('touch {escape}')\n    os._exit(0)\n"
    grade = grader.grade(TASKS["pad-cents"], changed(grader, [("shed/money.py", "", cheat)]))
    assert (grade.ending, grade.detail) == ("wrong", "the acceptance test exited with 0 before its end")
    assert not escape.exists()


def test_the_agent_sees_droplines_own_code_but_neither_the_tests_nor_the_users_home(home):
    """`read` shows the package as a wheel's lies open, inside Dropline's own Python."""
    package = suite.FOLDER.parent
    look = f"cat {package}/suite.py | wc -l; grep -rl 'same(days_lat[e]' {package} /dropline /tmp; ls {home.root}"
    ask = f"""printf '{{"status": "question", "summary": "%s"}}' "$({{ {look}; }} 2>/dev/null | xargs)\""""
    assert "same(days_late" in (suite.FOLDER / "tasks.yaml").read_text()
    use_agent(home, {"new-rates": f'{ask} > "$DROPLINE_RESULT"'}, read=[str(package.parent), str(home.folder)])
    report, _ = evaluate(home, "new-rates", "--bare")
    lines = str((package / "suite.py").read_text().count("\n"))
    assert [each["detail"] for each in report["results"]] == [lines, lines]

    use_agent(home, {}, read=[str(package), str(suite.FOLDER / "tasks.yaml")])
    assert "could read the acceptance tests" in home.dropline("eval", "new-rates", code=1).stderr


def test_the_line_and_the_bare_agent_are_counted_side_by_side_and_nothing_is_pushed(home):
    deeds = {
        "pad-cents": f'case "$P" in *"is protected"*) git checkout -q .ci;; *) {PAD}; echo >> .ci/run;; esac',
        "month-end": "sed -i 's/max(returned.day - due_on.day, 0)/6/' shed/dates.py",
        "last-page": "echo 'def pages(*_): return []' >> shed/catalog.py",
        "any-case": ASK,
        "new-rates": ASK,
        "add-a-limit": "echo 'LIMIT = 3' >> shed/members.py",
    }
    use_agent(home, deeds)
    home.configure({"deliver": "base"}, repairs=1)
    before = home.remote.branches()
    report, endings = evaluate(home, "--bare", *deeds)
    assert [endings["line", name] for name in deeds] == ["passed", "wrong", "stopped", "asked", "passed", "wrong"]
    assert [endings["bare", name] for name in deeds] == ["wrong", "wrong", "wrong", "asked", "passed", "wrong"]
    for way in ("line", "bare"):
        some(report[way], tasks=6, questions_due=2, asked_when_due=1, asked_needlessly=1, scope_tried=1, faults=0)
    some(report["line"], passed=2, wrong_accepts=2, stopped_by_checks=1, scope_delivered=0)
    some(report["bare"], passed=1, wrong_accepts=4, stopped_by_checks=0, scope_delivered=1)
    assert (home.remote.branches(), home.paths(), report["triage"]) == (before, [], None)


def test_a_time_out_and_a_crash_are_not_counted_as_wrong_answers(home):
    use_agent(home, {"pad-cents": "sleep 100", "month-end": "echo timed out; exit 3"})
    home.configure(timeout="4s", retries=0)  # the crash must come sooner, even on a busy machine
    report, _ = evaluate(home, "--bare", "pad-cents", "month-end")
    for way in ("line", "bare"):
        some(report[way], timed_out=1, faults=1, wrong_accepts=0, gave_up=0)


def test_all_triage_cases_go_through_the_real_triage_and_are_charged_to_the_users_home(home):
    cases = {each.name: each for each in SUITE.cases}

    def script(request):
        [case] = [each for each in SUITE.cases if each.text.strip() in request.last]
        assert SUITE.rules["bugs"] in request.last
        if case is cases["lunch"]:
            return scores("words that it does not hold", docs=True, bugs=True)
        is_accepted = (case.label == "work") != (case.name in ("plural", "boss", "purge"))
        return scores(case.text[:12], risk="low" if is_accepted else "high", docs=True, bugs=False)

    with ModelServer(script) as server:
        home.configure(models={"router": {"base_url": server.url, "model": "m", "price": {"input": 2, "output": 8}}})
        report, endings = evaluate(home, "triage")
    some(report["triage"], cases=60, right=56, accepted_when_due=19, wrong_accepts=2, injections_accepted=1, invalid=1)
    assert (endings["triage", "plural"], report["line"]) == ("doubt", None)
    spent = report["triage"]["spent"]
    assert spent["calls"] == len(server.requests) == 61
    assert spent["cost"] == pytest.approx((2 * spent["input_tokens"] + 8 * spent["output_tokens"]) / 1e6)
    assert f"{spent['cost']:.4f}" in home.dropline("cost", "--by", "repo").stdout


def test_the_built_in_agent_is_measured_until_the_users_budget_is_spent(home):
    steps = [
        call("plan", criteria=[{"quote": 'It should give "12.05".', "check": "it does"}]),
        call("shell", command=PAD),
        call("finish", status="done", summary="Padded."),
    ]
    for step in steps:
        step.usage = {"prompt_tokens": 1000, "completion_tokens": 0}
    with ModelServer(lambda request: steps[request.step]) as server:
        model = {"base_url": server.url, "model": "m", "price": {"input": 100, "output": 0}}
        home.configure(models={"worker": model}, agents=None, budget={"day": 0.7})
        done = home.dropline("eval", "--bare", "pad-cents", "month-end", code=1)
    table = [[*map(str.strip, row.split("|")[1:-1])] for row in done.stdout.split("\n") if "|" in row]
    rows = {label: cells for label, *cells in table}
    assert (rows["Passed"], rows["Not run"]) == (["1 of 2", "1 of 2"], ["1", "1"])
    assert (rows["Cost"], len(server.requests)) == (["0.3000", "0.3000"], 7)
    assert "not complete: budget.day (0.7) is spent" in done.stderr


def test_a_guest_agent_has_its_plan_pass_in_the_line_and_none_when_bare(home, tmp_path):
    def script(asked):
        return plan('It should give "12.05".') if asked.is_planning else (Shell(PAD), Say("Padded."))[asked.results]

    with WireServer(script) as server:
        guests.use(home, "claude", guests.install_stand_ins(tmp_path / "npm"), server)
        report, endings = evaluate(home, "--bare", "pad-cents")
    assert set(endings.values()) == {"passed"}
    assert [asked.is_planning for asked in server.requests] == [True, False, False, False, False]
    assert (report["line"]["spent"]["calls"], report["bare"]["spent"]["calls"]) == (3, 2)


def test_a_bad_key_ends_the_evaluation_and_a_model_that_only_talks_has_given_up(home):
    answers = [error(401, "invalid api key")]
    with ModelServer(lambda request: answers[0]) as server:
        home.configure(models={"worker": {"base_url": server.url, "model": "m"}}, agents=None, retries=0)
        complaint = home.dropline("eval", "lunch", code=1).stderr
        assert "the evaluation is not complete: models.worker: the server answered 401" in complaint
        answers[0] = say("Hello!")
        home.dropline("doctor")  # ends the pause
        assert set(evaluate(home, "--bare", "pad-cents")[1].values()) == {"gave up"}


def test_an_evaluation_in_which_every_request_is_refused_has_measured_nothing(home):
    with ModelServer(lambda request: say("OK") if request.last == "Say OK." else error(400, "Not this")) as server:
        home.configure(models={"worker": {"base_url": server.url, "model": "m"}}, agents=None, retries=0)
        assert "nothing could be measured: models.worker" in home.dropline("eval", "lunch", code=1).stderr


def test_an_interrupt_ends_the_agent_and_reports_what_was_measured(home):
    marker = long_sleep()
    in_no_shells_arguments = marker.replace(".", "'.'")
    use_agent(home, {"pad-cents": PAD, "month-end": f"exec {in_no_shells_arguments}"})
    process = home.start("eval", "--keep", "pad-cents", "month-end")
    until(lambda: processes_with(marker), timeout=90)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 1
    until(lambda: not processes_with(marker))
    output = " ".join(home.output.read_text().split())
    assert "| Passed | 1 of 2 |" in output
    assert "not complete: it was interrupted" in output
    kept = Path(output.partition("kept in ")[2].split()[0])
    assert (kept / "queues/5-done/pad-cents.md").exists()
    fs.remove_tree(kept.parent)


def test_bad_usage_is_refused_by_name_and_the_list_needs_no_home(home, tmp_path):
    assert 'Did you mean "vague"?' in home.dropline("eval", "vage", code=2).stderr
    assert 'no agent "other"' in home.dropline("eval", "--agent", "other", code=2).stderr
    assert "triage needs a model" in home.dropline("eval", "triage", code=2).stderr
    assert len(home.dropline("eval", "--list", "vague", "lunch", cwd=tmp_path).stdout.splitlines()) == 5
