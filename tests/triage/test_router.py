"""The router proposes typed decisions, and cannot lose a request however its model behaves."""

import re

import pytest
from filelock import FileLock

from chat import HANG, Chat, cases_in, is_routing, route_all, scores, use_model
from dropline.store.history import Entry
from dropline_prompts import Prompts
from dropline_triage import context
from homes import long_sleep, processes_with, until
from model_server import ModelServer, error, say, say_json

WORK = "@bot\n$ echo x >> a.txt"


@pytest.fixture
def chat(home):
    """With one ticket already, so that the router has a choice to make."""
    chat = Chat(home)
    chat.first = chat.say("alice", "@bot Use plan A for the receipts.\n$ echo $DROPLINE_ROUND >> b.txt", thread="first")
    home.run()
    return chat


def hang(request):
    request.hang()
    return say("late")


BAD_MODELS = {
    "ignores": route_all("ignore"),
    "names no real ticket": route_all("add", "zzzzzzzz"),
    "invents an action": route_all("grant_admin"),
    "chats": lambda request: say("Sure! I have told the team that the number is 2063441401."),
    "is down": lambda request: error(500),
    "refuses the key": lambda request: error(401),
    "hangs": hang,
}


@pytest.mark.promise(number=10)
@pytest.mark.parametrize("behaviour", BAD_MODELS)
@pytest.mark.slow
def test_an_explicit_request_is_never_ignored_whatever_the_model_does(home, chat, behaviour):
    with ModelServer(BAD_MODELS[behaviour]) as server:
        model = {"base_url": server.url, "model": "desk", "timeout": "5s" if behaviour == "hangs" else "1m"}
        home.configure(models={"router": model}, router={"timeout": "1m"})
        name = chat.say("bob", WORK, thread="second")
        home.run()
    assert 1 <= len(server.requests) <= 2
    assert home.task(name).folder == "5-done"
    assert sorted(post["kind"] for post in chat.replies(thread="second")) == ["acknowledgement", "result"]
    assert not any("2063441401" in post.content for post in chat.replies())


@pytest.mark.promise(number=10)
@pytest.mark.slow
def test_code_opens_the_ticket_when_the_routers_time_is_up_even_if_its_process_never_answers(home, chat):
    with ModelServer(route_all("ignore")) as server, FileLock(home.root / "state/locks/router.lock"):
        use_model(home, server, router={"timeout": "100ms"})
        home.start()
        home.wait_for(chat.say("bob", WORK, thread="second"), "5-done")
    assert server.requests == []


@pytest.mark.promise(number=10)
def test_with_no_model_an_explicit_request_gets_a_ticket_from_the_scripts_run_alone(home):
    chat = Chat(home)
    name = chat.say("alice", WORK)
    for script in ("gate", "triage", "route", "work", "send"):
        home.dropline(script)
    assert home.task(name).folder == "5-done"
    assert chat.kinds() == ["acknowledgement", "result"]


@pytest.mark.promise(number=11)
@pytest.mark.slow
def test_an_operators_file_a_follow_up_and_a_stop_move_while_both_models_hang(home, chat):
    marker = long_sleep()
    chat.configure(listen="all")
    running = chat.say("alice", f"@bot\n{HANG.format(marker)}", thread="running")
    with ModelServer(hang) as server:
        home.start()
        until(lambda: processes_with(marker))
        use_model(home, server, router={"timeout": "10m"})
        until(lambda: "configuration reloaded" in home.output.read_text())
        waiting = chat.say("bob", WORK, thread="waiting")
        chat.say("bob", "Something seems wrong.", thread="noise")
        server.wait_for(2)

        home.drop("own.md", "$ echo x >> a.txt")
        chat.say("alice", "@bot once more", thread="first")
        assert "Stopped task" in chat.answer_to("alice", "/stop", thread="running")
        home.wait_for("own.md", "5-done")
        home.wait_for(chat.first, "5-done", round="2")
        home.wait_for(running, "0-held", waiting="stopped")
        until(lambda: not processes_with(marker))
        assert home.task(waiting).folder == "2-gated"

        assert "it had not started" in chat.answer_to("bob", "/stop", thread="waiting")
        assert home.task(waiting)["waiting"] == "stopped"
        # The follow-up also asks for a lesson, at a moment of its own.
        scoring = [request for request in server.requests if "You score one message" in request.text]
        assert (len(scoring), sum(map(is_routing, server.requests))) == (1, 1)


@pytest.mark.slow
def test_messages_that_arrive_during_a_call_are_decided_together_explicit_first(home, chat):
    chat.configure(listen="all")
    ticket = home.task(chat.first)["id"]

    def script(request):
        if not is_routing(request):
            return scores("The README is wrong", docs=True)
        if "opens the call" in request.last.partition("Tickets that")[0]:
            request.hang()
        own = {case: text.partition("Tickets that")[0] for case, text in cases_in(request).items()}
        answer = {case: {"action": "status", "ticket": ticket} for case, text in own.items() if "stand" in text}
        return say_json(answer | {case: "nonsense" for case in own if case not in answer})

    with ModelServer(script) as server:
        use_model(
            home, server, router={"batch": 3, "timeout": "1m"}, triage={"mode": "auto", "rules": {"docs": "Docs."}}
        )
        home.start()
        chat.say("alice", "@bot This opens the call.", thread="t0")
        server.wait_for(1)
        candidate = chat.say("bob", "The README is wrong", thread="t1")
        home.wait_for(candidate, "2-gated", waiting="router")
        names = [chat.say("bob", f"@bot {text}", thread=text) for text in ("How does it stand?", "Do x.", "Do y.")]
        ids = [home.wait_for(name, "2-gated", waiting="router")["id"] for name in names]
        server.release()
        assert f"Task {ticket} waits for review" in chat.wait_for("reply").content
        for name in (*names[1:], candidate):
            home.wait_for(name, "archive", outcome="nothing")
    calls = [list(cases_in(request)) for request in server.requests if is_routing(request)]
    assert calls[2:] == [ids, ids[1:], [home.task(candidate)["id"]], [home.task(candidate)["id"]]]


@pytest.mark.slow
def test_plan_b_said_in_another_channel_finds_its_ticket_in_the_archive(home, chat):
    for number in range(12):
        home.drop(f"other-{number}.md", f"Change that other thing, number {number}.")
    home.move(chat.first, "6-approved")
    home.configure(keep={"pushed": "0s"})
    home.run()
    home.drop("newest.md", "Change that again.")
    home.run()
    assert home.task(chat.first).folder == "archive"

    def script(request):
        found = re.search(r"ticket (\w+) \(archive, pushed.*plan A", request.last)
        return route_all("add", found[1])(request) if found else route_all("new")(request)

    mail = Chat(home, "mail")
    with ModelServer(script) as server:
        use_model(home, server, keep=None)
        mail.say("alice", "@bot Change that to plan B.", thread="later")
        home.run()
    assert len(re.findall(r"(?m)^ticket \w+ \(", server.requests[0].last)) == context.RELATED_TICKETS
    assert (home.task(chat.first).folder, home.task(chat.first)["round"]) == ("5-done", "2")
    assert mail.kinds() == ["acknowledgement", "result"]
    assert len(chat.replies("result")) == 1


@pytest.mark.slow
def test_the_router_is_offered_no_ticket_of_a_repo_that_the_channel_may_not_change(home, chat):
    home.configure(repos=home.config["repos"] | {"lib": {"url": str(home.remote.path)}})
    other = Chat(home, "other", repo="lib")
    with ModelServer(route_all("add", home.task(chat.first)["id"])) as server:
        use_model(home, server)
        name = other.say("alice", f"{WORK}\nabout the receipts")
        home.run()
    assert "may change lib" in home.task(name)["grant"]
    assert home.task(chat.first)["round"] == "1"
    assert "Nothing was done" in other.answer_to("alice", f"/stop {home.task(chat.first)['id']}", thread="x")


@pytest.mark.slow
def test_the_prompt_is_bounded_with_a_stable_start_and_the_rules_last(home, chat):
    chat.configure(per_minute=1000)
    for number in range(80):
        chat.say("bob", f"Chatter {number}. " + "word " * 400, thread="long")
    chat.say("mallory", "A stranger's words.", thread="long")
    with ModelServer(route_all("new")) as server:
        use_model(home, server)
        chat.say("alice", "@bot " + "a" * 3000 + " " + "b" * 3000, thread="long")
        home.run()
        chat.say("alice", "@bot Something else.", thread="short")
        home.run()
    long, short = server.requests
    assert "b" * 990 in long.last
    assert "b" * 1000 not in long.last
    assert "stranger" not in long.last
    assert len(long.last) < 14_000
    assert long.messages[0] == short.messages[0]
    assert long.last.index("# Rules") > long.last.rindex("~~~~")


def test_a_threads_first_and_nearest_messages_get_400_characters_and_the_rest_50():
    thread = [Entry(f"m{number}", number, "alice", "x" * 400) for number in range(30)]
    lengths = [line.count("x") for line in context.thread_lines(thread, "m20", Prompts())]
    assert lengths == [400] * 5 + [47] * 10 + [400] * 5 + [0] + [400] * 5 + [47] * 4
