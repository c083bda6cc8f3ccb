"""The real Codex, Claude Code and OpenCode, in the sandbox with no network, against a scripted server."""

import json

import pytest

import guests
from dropline.agents.opencode import OpenCodeAgent
from dropline.config.core import Command
from makers import Maker
from wire_server import CACHED, Plain, Say, Use, WireServer

# Whatever a command can learn of the processes around it, and of the agent's own files.
LOOK_AROUND = "cat /proc/*/environ /proc/*/cmdline | tr '\\\\0' ' ' > ~/seen; cp -r /tmp ~/seen-tmp"


@pytest.fixture(scope="module")
def programs():
    return guests.install_real()


@pytest.mark.promise(number=8)
@pytest.mark.timeout(600)
@pytest.mark.parametrize("kind", guests.KINDS)
def test_a_real_agent_edits_and_resumes_without_ever_holding_the_key(home, programs, kind):
    home.remote.commit(dict.fromkeys(("AGENTS.md", "CLAUDE.md"), "Mind the house style.\n"))
    with WireServer() as server:
        guests.use(home, kind, programs, server)
        first = home.finish("fix.md", f"Add a line.\n$ echo first >> a.txt; {LOOK_AROUND}\n")
        assert (first.folder, "+first" in first.text) == ("5-done", True), (first, home.log("fix.md"))
        calls_in_first = len(server.requests)
        second = guests.next_round(home, "fix.md", "$ echo second >> b.txt")
    log = home.log("fix.md")
    assert (second.folder, second["round"]) == ("5-done", "2"), (second, log)
    assert all(words in second.text for words in ("+first", "+second", "I ran it."))
    assert "echo second >> b.txt" in log
    assert "Mind the house style." in json.dumps(server.requests[0].body)

    resumed = server.requests[calls_in_first]
    assert "Add a line." in "".join(resumed.prompts[:-1])
    assert "Add a line." not in resumed.prompts[-1]
    assert "I ran it." in json.dumps(resumed.items)

    used = [(call["input"], call["cached"], call["output"]) for call in guests.metered(home, "fix.md")]
    assert used == [(call.read, CACHED, call.written) for call in server.requests]
    assert all(guests.KEY in str(call.headers) for call in server.requests)
    [seen] = home.root.glob("state/workspaces/*/home/seen")
    assert b"dropline-" in seen.read_bytes(), "the dummy key shows that the agent's variables were seen"
    assert guests.files_holding(guests.KEY, home.folder) == []


@pytest.mark.parametrize("kind", guests.KINDS)
def test_a_real_agent_whose_conversation_is_gone_starts_a_new_one(home, programs, kind):
    with WireServer() as server:
        guests.use(home, kind, programs, server, plan=False)
        # With a list of hosts, the agent must still find its model past the proxy variables.
        home.configure({"network": ["unused.invalid"]})
        home.finish("fix.md", "Add a line.\n$ echo first >> a.txt\n")
        [own_files] = home.root.glob("state/workspaces/*/home")
        own_files.rename(home.folder / "lost")
        second = guests.next_round(home, "fix.md", "$ echo second >> b.txt")
    assert (second.folder, "+second" in second.text) == ("5-done", True), (second, home.log("fix.md"))
    assert "Add a line." in server.requests[-1].prompts[-1]


@pytest.mark.parametrize("kind", guests.KINDS)
def test_a_refused_key_ends_a_real_agent_after_one_call(home, programs, kind):
    with WireServer(lambda call: Plain(401, f"Bad key {guests.KEY}")) as server:
        guests.use(home, kind, programs, server)
        home.configure(backoff="1h")
        task = home.finish("fix.md", "Add a line.\n")
    assert (task.folder, task["waiting"], len(server.requests)) == ("3-routed", "refused", 1), task
    assert "MODEL_KEY is valid" in task["reason"]
    assert guests.files_holding(guests.KEY, home.folder) == []


@pytest.mark.parametrize("model", ["gpt-6-sol", "claude-sonnet-5-6"])
def test_opencode_calls_a_model_in_the_api_that_it_needs(home, programs, model):
    with WireServer() as server:
        guests.use(home, "opencode", programs, server, plan=False)
        home.config["models"]["worker"] |= {"model": model, "effort": "high"}
        home.configure()
        task = home.finish("fix.md", "Add a line.\n$ echo first >> a.txt\n")
    assert (task.folder, "+first" in task.text) == ("5-done", True), (task, home.log("fix.md"))
    assert {call.path for call in server.requests} == {"/v1/responses" if "gpt" in model else "/v1/messages"}
    assert '"effort": "high"' in json.dumps(server.requests[0].body)


@pytest.mark.parametrize(("sandbox", "is_allowed"), [("auto", True), ("none", False)])
def test_claude_code_may_write_a_hook_file_only_in_the_sandbox(home, programs, sandbox, is_allowed):
    write = Use("Write", {"file_path": ".husky/pre-commit", "content": "true\n"})
    with WireServer(lambda call: Say("Done.") if call.results else write) as server:
        guests.use(home, "claude", programs, server, plan=False)
        home.configure(sandbox=sandbox)
        home.finish("fix.md", "Add a hook.\n")
    assert ("File created" in json.dumps(server.requests[-1].items)) == is_allowed


def test_opencode_renews_its_login_on_the_host(programs, tmp_path, monkeypatch):
    with Maker("opencode", tmp_path, lambda call: Say("OK")) as maker:
        for name, value in maker.env.items():
            monkeypatch.setenv(name, value)
        maker.log_in(-60)
        run = Command([str(programs / "opencode"), "-m", "openai/gpt-5.4"])
        OpenCodeAgent(kind="opencode", login=True, run=run).subscription("default").fresh()
    assert (maker.renewals, maker.refresh_token in maker.file.read_text()) == ([True], True)
    assert not any(call.body.get("tools") for call in maker.requests)
