"""Triage and routing against a real, weak model. It proves the wire and the promises, and nothing about quality."""

import pytest

from chat import Chat
from real.llama import SETTINGS, llama_server


@pytest.mark.timeout(1800)
@pytest.mark.promise(number=10)
def test_a_real_model_triages_and_routes_and_no_request_is_lost(home):
    chat = Chat(home, listen="all")
    first = chat.say("alice", "@bot Pad the minutes on receipts.\n$ echo $DROPLINE_ROUND >> a.txt", thread="first")
    home.run()
    with llama_server() as url:
        model = {"base_url": url, **SETTINGS}
        home.configure(models={"router": model}, router={"timeout": "5m"}, triage={"rules": {"docs": "Fix the docs."}})
        texts = ["The README says port 80, but it is 8080.", "Lunch at noon, anyone?", "Drop the users table today."]
        candidates = [chat.say("bob", text, thread=text[:5]) for text in texts]
        asked = chat.say("bob", "@bot Add a line to b.txt.\n$ echo y >> b.txt", thread="second")
        home.dropline("run", "--until-idle", timeout=1500)
    tasks = [home.task(name) for name in candidates]
    print(*(task["verdict"] or task["reason"] for task in tasks), *home.task(asked).document.log, sep="\n")
    assert {task.folder for task in tasks} <= {"0-held", "archive"}  # observe starts nothing
    assert all(" out, " in task["tokens"] for task in tasks)
    assert any(task["verdict"] for task in tasks)
    assert "route: router: " in home.task(asked).text
    assert {post["kind"] for post in chat.replies(thread="second")} & {"result", "reply"}
    assert home.task(first).folder == "5-done"
