"""The built-in agent's subagents, and its guard against repeating what fails."""

import json

import pytest

from builtin_bench import ASK, DONE, EDIT, PLAN, PLAN_TEXT, REQUEST, Bench, one_by_one
from dropline.llm.replies import Refused, Unavailable, Unusable
from dropline.task.record import Input
from dropline.util.errors import DroplineError
from model_server import call, in_turn

BRIEF = "Pad the time in the receipt file."
DELEGATE = call("delegate", brief=BRIEF)
REPORT = "Line 1:  it  said `9:5`.\n\n~~~~ and *now* it is padded"
REPORTING = call("finish", status="done", summary=REPORT)
FAILING = call("shell", command="echo x >> ~/runs; date +%N; false")


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def is_subagent(request):
    return "Another agent leads" in request.messages[0]["content"]


def team(leader, subagent):
    return lambda request: in_turn(*(subagent if is_subagent(request) else leader))(request)


def runs(bench):
    return (bench.folder / "cell/home/runs").read_text().count("x")


@pytest.mark.promise(number=9)
@pytest.mark.parametrize("tools", ["native", "schema"])
def test_a_subagent_starts_afresh_from_the_person_s_words_and_reports_verbatim(bench, tools):
    bench.mailbox = [Input("person", "bob", "Use 24 hours.", 1.0)]
    leader = [call("shell", command="echo seen-by-$((6 * 7))"), PLAN, DELEGATE, DONE]
    assert bench.run(team(leader, [EDIT, REPORTING]), tools=tools).summary == "Padded."
    first = next(filter(is_subagent, bench.requests))
    assert all(text in first.text for text in (REQUEST, "Use 24 hours.", PLAN_TEXT, BRIEF))
    assert "seen-by-42" not in first.text
    assert REPORT in bench.requests[-1].last
    assert "Edited" not in bench.requests[-1].text
    assert bench.receipt.read_text() == "at 09:05\n"
    assert len(bench.metered) == len(bench.requests) == 6
    events = map(json.loads, (bench.folder / "memory/transcript-1.jsonl").read_text().splitlines())
    assert [event["tool"] for event in events if "subagent" in event and "tool" in event] == ["edit"]


@pytest.mark.parametrize("sandbox", ["auto", "none"])
def test_a_subagent_cannot_write_before_the_plan_nor_plan_nor_hand_on(bench, sandbox):
    tries = [PLAN, EDIT, call("shell", command="rm receipt.txt"), DELEGATE, call("propose", title="a", text="b")]
    outcome = bench.run(team([DELEGATE, ASK], [*tries, REPORTING]), sandbox=sandbox)
    assert (outcome.plan, bench.receipt.read_text()) == ("", "at 9:5\n")
    asked = list(filter(is_subagent, bench.requests))
    assert [request.step for request in asked] == list(range(6))
    assert all(asked[step].last.startswith("Error:") for step in (1, 2, 4, 5))


def test_subagents_spend_the_run_s_steps_and_leave_enough_to_finish(bench):
    outcome = bench.run(team([DELEGATE, DELEGATE, ASK], [call("read", path="receipt.txt")]), steps=10)
    assert outcome.status == "question"
    assert list(map(is_subagent, bench.requests)) == [False, *[True] * 6, False, False]
    assert all(text in bench.requests[-1].text for text in ("used all its 6 steps", "too few steps"))


@pytest.mark.parametrize("kind", [DroplineError, Unavailable, Refused, Unusable])
@pytest.mark.parametrize("allowed", [0, 2])
def test_a_call_that_is_not_permitted_ends_the_whole_run(bench, kind, allowed):
    asked, refusal = [], kind("the budget is spent")

    def permit():
        asked.append(None)
        if len(asked) == allowed + 1:
            raise refusal

    bench.hooks["permit"] = permit
    with pytest.raises(kind) as raised:
        bench.run(team([DELEGATE, ASK], [call("recall"), REPORTING]))
    assert raised.value is refusal
    assert len(bench.requests) == allowed


def test_a_message_during_a_subagent_s_work_reaches_both(bench):
    answers = team([DELEGATE, ASK], [REPORTING])

    def script(request):
        if is_subagent(request) and not request.step:
            bench.mailbox.append(Input("person", "bob", "Use 24 hours.", 1.0))
        return answers(request)

    bench.run(script)
    assert [request.text.count("Use 24 hours.") for request in bench.requests] == [0, 0, 1, 1]


@pytest.mark.parametrize("tools", ["native", "schema"])
def test_a_call_that_keeps_failing_is_refused_and_then_ends_the_run(bench, tools):
    outcome = bench.run(one_by_one(*[FAILING, call("read", path="receipt.txt")] * 20), tools=tools)
    assert (outcome.status, runs(bench), len(bench.requests)) == ("failed", 3, 11)
    assert "date +%N" in outcome.summary
    assert "not run" in bench.results[6]


def test_a_failing_command_may_be_run_again_after_each_change(bench):
    changes = (call("create", path="a", content=str(number)) for number in range(5))
    assert bench.run(PLAN, *(step for change in changes for step in (change, FAILING)), DONE).status == "done"
    assert runs(bench) == 5


def test_a_small_context_is_offered_fewer_tools(bench):
    offered = {}
    for context in (8000, 64000):
        bench.change(round=context)
        bench.run(ASK, context=context)
        offered[context] = {tool["function"]["name"] for tool in bench.requests[0].body["tools"]}
    assert offered[64000] - offered[8000] == {"recall", "delegate", "propose"}
