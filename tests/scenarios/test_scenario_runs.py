"""Running scenarios: every kind of agent, bad reports, and batches that are cut short."""

import json
import signal

import pytest

import guests
from dropline.home import Home
from dropline.scenarios import files
from dropline.scenarios.batches import Batch, Entry
from dropline.scenarios.run import Loop
from dropline.store.store import Store
from dropline.util import fs
from homes import long_sleep, processes_with, until
from model_server import ModelServer, call, error, in_turn
from trials import BAD_WORD, LOOK, kept, overview, records, report_lines, scenario, states, write_scenario, writing
from wire_server import WireServer

REPAIRING = 'case $PROMPT in *"report cannot"" be used"*) {};; *) {};; esac'
FINISH = call("finish", status="done", summary="Tried it.")


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    return guests.install_stand_ins(tmp_path_factory.mktemp("npm"))


def use_builtin(home, server, **settings):
    model = {"base_url": server.url, "model": "small", "price": guests.PRICE}
    home.configure(models={"worker": model}, agents={"default": {"kind": "builtin"}}, **settings)


@pytest.mark.promise(number=8)
@pytest.mark.parametrize("kind", guests.KINDS)
def test_a_guest_agent_is_a_newcomer_in_the_sandbox_and_repairs_its_report(home, programs, kind, tmp_path):
    second_try = f"if [ -e tried ]; then {LOOK}; else touch tried {tmp_path}/escaped; echo no > $DROPLINE_RESULT; fi"
    write_scenario(home, "look", second_try)
    with WireServer() as server:
        guests.use(home, kind, programs, server)
        home.dropline("scenario", "run")
    [record] = records(home)
    assert ([issue["title"] for issue in record["issues"]], states(home)) == (["a.txt says one"], [("held", 0)])
    first, repair = server.requests[-1].prompts[-2:]
    assert ("You are a newcomer" in first, "plan" in first, "commit" in first) == (True, False, False)
    assert "your report cannot be used" in repair
    metered = (home.root / f"state/usage/{record['run']['id']}.jsonl").read_text().splitlines()
    assert len(metered) == len(server.requests)
    assert (guests.files_holding(guests.KEY, home.folder), (tmp_path / "escaped").exists()) == ([], False)


def test_the_builtin_agent_needs_no_plan_and_is_not_shown_the_guide_for_contributors(home):
    home.remote.commit({"AGENTS.md": "Mind the house style.\n"})
    write_scenario(home, "look", "cat a.txt")
    script = in_turn(FINISH, call("shell", command=f"touch installed && {LOOK}"), FINISH)
    with ModelServer(script) as server:
        use_builtin(home, server)
        assert "1 issue" in scenario(home, "run").stdout
    [spent] = json.loads(home.dropline("cost", "--json").stdout)["by_repo"]
    assert (spent["repo"], spent["calls"]) == ("app", len(server.requests))
    told = server.requests[-1]
    assert ("You are a newcomer" in told.text, "your report cannot be used" in told.text) == (True, True)
    assert not any(word in json.dumps(told.body) for word in ("house style", "plan", "commit", "engineer"))


def test_a_malformed_report_gets_one_repair_and_is_then_kept_raw_and_failed(home):
    home.env["TOKEN"] = secret = "a-secret-that-must-not-be-kept"
    home.configure({"env": ["TOKEN"]}, scenarios={"breaker": 9})
    home.configure(models={"unused": {"base_url": "http://127.0.0.1:9", "model": "x", "api_key_env": "TOKEN"}})
    commands = {
        "1-mended": REPAIRING.format(writing(BAD_WORD), "echo '{' > $DROPLINE_RESULT"),
        "2-broken": "echo try $TOKEN >> $DROPLINE_RESULT",
        "3-silent": "echo No issues at all.",
        "4-no-list": """echo '{"status": "done", "summary": "Fine."}' > $DROPLINE_RESULT""",
        "5-link": f"{writing()}; mv $DROPLINE_RESULT ~/report; ln -s ../home/report $DROPLINE_RESULT",
        "6-crash": f"{writing()}; echo Starting.; echo Out of cheese.; exit 1",
        "7-emptied": REPAIRING.format(writing(), writing(BAD_WORD | {"severity": "awful"})),
    }
    for name, command in commands.items():
        write_scenario(home, name, command)
    shown = scenario(home, "run", code=1).stdout
    assert "Done: 1 with issues, 6 failed." in shown
    assert "exited with 1; Out of cheese." in shown
    assert "failed: the agent exited with 1; Out of cheese." in "\n".join(report_lines(home))
    assert not (home.root / "state/scenarios/workspace").exists()
    assert [(each["status"], "issues" in each) for each in records(home)] == [("done", True)] + [("failed", False)] * 6
    [raw] = (path for path in kept(home, ".raw.txt") if "broken" in path.name and "first" not in path.name)
    assert (raw.read_text().count("try "), raw.name in records(home)[1]["summary"]) == (2, True)
    assert guests.files_holding(secret, home.root / "state/scenarios") == []
    assert all("Unknown, because the run failed" in page.read_text() for page in kept(home, ".issues.md")[1:])


def test_a_release_is_tried_without_the_source_and_scenarios_are_chosen_by_tag(home):
    home.configure(scenarios={"install": {"app": "echo released one > product"}})
    is_told = 'case $PROMPT in *"echo released"" one"*) ;; *) exit 1;; esac'
    look = f"{is_told}; test ! -e a.txt && test ! -e .git && grep -q released product && {writing(BAD_WORD)}"
    write_scenario(home, "setup/look", look, "---\ntags: [Smoke]\n---\n")
    write_scenario(home, "setup/other", "exit 1")
    shown = scenario(home, "run", "setup", "--against", "release", "--tag", "smoke").stdout
    assert "[1/1] setup/look: 1 issue" in shown
    assert "against the release" in home.task("a-txt-says-one.md").text
    assert home.task("a-txt-says-one.md")["reason"].endswith("for any path in app")
    assert "the tags: smoke;" in scenario(home, "run", "--tag", "smok", code=2).stderr


def test_bad_scenarios_are_refused_by_name_before_anything_runs(home):
    write_scenario(home, "good", LOOK)
    write_scenario(home, "lost", LOOK, "---\nrepo: ap\n---\n")
    (home.root / "scenarios/musing.md").write_text("# A thought\n\nTry it some time.\n")
    refusal = scenario(home, "run", "scenarios", "missing.md", code=2).stderr
    for part in ("musing.md: this scenario has no steps", 'lost.md, line 2: no repo "ap"', "missing.md: no such file"):
        assert part in refusal
    assert records(home) == []


@pytest.mark.promise(number=1)
def test_a_batch_that_is_killed_or_interrupted_goes_on_where_it_was(home):
    marker = long_sleep()
    write_scenario(home, "a", LOOK)
    write_scenario(home, "b", f"grep -q go b.txt || exec {marker}; {writing()}")
    for ending in (signal.SIGKILL, signal.SIGINT):
        process = home.start("scenario", "run")
        until(lambda: processes_with(marker), home.output.read_text)
        process.send_signal(ending)
        process.wait()
        until(lambda: not processes_with(marker), "the agent's end")
    assert (home.dropline("scenario").stdout, overview(home)["batches"][0]["left"]) == ("", ["b"])
    home.remote.commit({"b.txt": "go\n"})
    assert "Resuming: 1 of 2" in home.dropline("scenario", "run").stdout
    assert ([each["run"]["scenario"]["name"] for each in records(home)], len(home.names(None))) == (["a", "b"], 1)


@pytest.mark.promise(number=1)
def test_a_run_that_was_recorded_and_not_yet_filed_is_filed_once(home):
    write_scenario(home, "a", LOOK)
    (prompts := home.root / "prompts" / "findings").mkdir(parents=True)
    (prompts / "draft.md").write_text("{{ missing }}")
    scenario(home, "run", code=2)
    (prompts / "draft.md").unlink()
    scenario(home)
    assert (len(records(home)), len(home.names("0-held")), overview(home)["findings"][0]["seen"]) == (1, 1, 1)


def test_a_run_is_recorded_and_filed_before_its_workspace_is_removed(home, monkeypatch):
    def remove_tree(path):
        if (path / "out/report.json").exists():
            raise KeyboardInterrupt

    write_scenario(home, "a", LOOK)
    loop = Loop(Store(Home(home.root), "scenario"))
    [found] = files.load(loop.home, loop.store.config, [])
    monkeypatch.setattr(fs, "remove_tree", remove_tree)
    with pytest.raises(KeyboardInterrupt), loop.lock(timeout=0):
        loop.work(Batch("key", [Entry(found, "default", "source")]))
    assert (len(records(home)), states(home)) == (1, [("held", 0)])


def test_stopping_the_line_ends_a_run_and_costs_it_no_attempt(home):
    marker = long_sleep()
    home.configure(scenarios={}, retries=0)
    write_scenario(home, "a", f"grep -q go b.txt || exec {marker}; {writing()}")
    home.dropline("pause")
    scenario(home, "run", code=1)
    line = home.start()
    home.dropline("resume")
    until(lambda: processes_with(marker), home.output.read_text)
    line.terminate()
    line.wait()
    until(lambda: not processes_with(marker), "the agent's end")
    home.remote.commit({"b.txt": "go\n"})
    assert "a: no issues" in scenario(home).stdout


def test_repeated_failures_trip_the_breaker_and_a_pause_holds_new_runs(home):
    home.configure(scenarios={"breaker": 2})
    for name in "abc":
        write_scenario(home, name, f"grep -q go b.txt && {writing()}")
    assert "after 2 of 3: 2 runs in a row failed" in scenario(home, "run", code=1).stdout
    assert "To go on: dropline scenario run\n" in "\n".join(report_lines(home))
    home.remote.commit({"b.txt": "go\n"})
    home.dropline("pause")
    (home.root / "scenarios/c.md").rename(home.root / "scenarios/d.md")
    assert "Paused after 0 of 3: the line is paused" in scenario(home, "run", code=1).stdout
    assert [batch["left"] for batch in overview(home)["batches"]] == [["a", "b", "d"]]
    home.dropline("resume")
    home.run()
    assert [run["result"] for run in overview(home)["runs"]] == ["failed"] * 2 + ["clean"] * 3


def test_a_batch_pauses_on_a_spent_quota_and_obeys_the_budget(home):
    has_credit = False

    def script(request):
        if not has_credit:
            return error(402, "Insufficient balance")
        return in_turn(call("shell", command=writing()), FINISH)(request)

    write_scenario(home, "a", "true")
    write_scenario(home, "b", "true")
    with ModelServer(script) as server:
        use_builtin(home, server, backoff="100ms")
        assert "Paused after 0 of 2" in scenario(home, "run", code=1).stdout
        has_credit = True
        home.configure(budget={"task": 0.0001})
        assert "Done: 2 failed." in scenario(home, "run", "--wait", code=1).stdout
        assert "budget" in records(home)[0]["summary"]
        calls = len(server.requests)
        home.configure(budget={"day": 0.0001})
        assert "until the day ends" in scenario(home, "run", code=1).stdout
        assert len(server.requests) == calls
        home.configure(budget=None)
        scenario(home)
    assert [run["result"] for run in overview(home)["runs"]] == ["failed", "failed", "clean", "clean"]
