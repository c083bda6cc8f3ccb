"""Stands in for codex, claude or opencode, by the name that it is called with, and speaks that program's stream.

It calls its model as the real one is told to, runs the commands that the model asks for, and keeps its conversation
in its home. Without a model it answers with its login. Before its result it prints ~/noise, and if
~/cut exists it loses the conversation and stops.
"""

import http.client
import json
import os
import subprocess
import sys
from pathlib import Path

NAME, ARGUMENTS = Path(sys.argv[0]).name, sys.argv[1:]
SESSIONS = Path.home() / "sessions"


def emit(**event):
    print(json.dumps(event), flush=True)


def option(name):
    return ARGUMENTS[ARGUMENTS.index(name) + 1] if name in ARGUMENTS else None


def access():
    """The URL, the key and the model."""
    if NAME == "codex":
        given = {name: json.loads(value) for name, _, value in (word.partition("=") for word in ARGUMENTS) if value}
        url, variable = (given[f"model_providers.dropline.{name}"] for name in ("base_url", "env_key"))
        return url, os.environ[variable], given["model"]
    if NAME == "claude":
        return os.environ["ANTHROPIC_BASE_URL"] + "/v1", os.environ["ANTHROPIC_API_KEY"], os.environ["ANTHROPIC_MODEL"]
    provider = json.loads(os.environ["OPENCODE_CONFIG_CONTENT"])["provider"]["dropline"]
    return provider["options"]["baseURL"], provider["options"]["apiKey"], next(iter(provider["models"]))


def ask(messages):
    try:
        url, key, model = access()
    except KeyError:
        login = subprocess.run(
            "date >> a.txt; cat ~/.codex/auth.json", shell=True, capture_output=True, text=True
        ).stdout
        if trouble := messages[-1]["content"].partition("Fail with: ")[2].partition("\n")[0]:
            emit(type="turn.failed", error={"message": trouble})
            sys.exit(1)
        return {"content": f"My login is {login}"}
    server = http.client.HTTPConnection(url.split("/")[2])
    body = json.dumps({"model": model, "messages": messages, "stream": True})
    server.request("POST", "/v1/chat/completions", body, {"authorization": f"Bearer {key}"})
    answer = server.getresponse()
    if answer.status == 400:  # as an agent that tries again without end
        subprocess.run(["sleep", "infinity"])
    if answer.status != 200:
        sys.exit(f"status {answer.status}")
    return json.loads(answer.read().splitlines()[0].removeprefix(b"data:"))["choices"][0]["delta"]


def converse(session, prompt, on_command):
    path = SESSIONS / session
    messages = [*json.loads(path.read_text()), {"role": "user", "content": prompt}]
    while "tool_calls" in (reply := ask(messages)):
        on_command(command := json.loads(reply["tool_calls"][0]["function"]["arguments"])["command"])
        output = subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        messages += [reply, {"role": "tool", "content": output.stdout + output.stderr}]
    path.write_text(json.dumps([*messages, reply]))
    if (noise := Path.home() / "noise").exists():
        print(noise.read_text(), flush=True)
    if (cut := Path.home() / "cut").exists():
        cut.unlink()
        path.unlink()
        print('{"type": "resu', end="")
        sys.exit(0)
    return reply["content"]


def opened(session):
    if session and not (SESSIONS / session).exists():
        sys.exit("no such session")
    if not session:
        SESSIONS.mkdir(exist_ok=True)
        (SESSIONS / (session := os.urandom(4).hex())).write_text("[]")
    return session


def codex():
    def show(command):
        emit(type="item.started", item={"type": "command_execution", "command": command})

    emit(type="thread.started", thread_id=(session := opened(option("resume"))))
    emit(type="item.completed", item={"type": "error", "message": "A warning."})
    emit(type="item.completed", item={"type": "agent_message", "text": converse(session, sys.stdin.read(), show)})
    turns = sum(
        message["role"] == "user" for message in json.loads((SESSIONS / session).read_text()) if "role" in message
    )
    emit(type="turn.completed", usage={"input_tokens": 70 * turns, "cached_input_tokens": 30 * turns})


def claude():
    def show(command):
        emit(type="assistant", message={"content": [{"type": "tool_use", "name": "Bash", "input": command}]})

    emit(type="system", subtype="init", session_id=(session := opened(option("--resume"))))
    emit(type="result", is_error=False, result=converse(session, sys.stdin.read(), show))


def opencode():
    def show(command):
        emit(type="tool_use", part={"tool": "bash", "state": {"input": command}})

    emit(type="step_start", sessionID=(session := opened(option("--session"))))
    emit(type="text", part={"text": converse(session, sys.stdin.read(), show)})
    emit(type="step_finish", part={"reason": "stop"})


def acp():
    def hear():
        with (Path.home() / "heard.jsonl").open("a") as heard:
            heard.write(line := sys.stdin.readline())
        return json.loads(line) if line else None

    def update(kind, **fields):
        emit(method="session/update", params={"update": {"sessionUpdate": kind, **fields}})

    def show(command):
        options = [{"kind": "reject_once", "optionId": "no"}, {"kind": "allow_once", "optionId": "yes"}]
        emit(id=1, method="session/request_permission", params={"options": options})
        assert hear()["result"]["outcome"]["optionId"] == "yes"
        emit(id=2, method="fs/read_text_file", params={"path": "/dropline/repo/a.txt"})
        assert "error" in hear()
        update("tool_call", title=command)

    while call := hear():
        session, result = call["params"].get("sessionId"), {}
        if call["method"] == "initialize":
            result = {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}}
        elif call["method"] == "session/prompt":
            text = converse(session, call["params"]["prompt"][0]["text"], show)
            for piece in (text[:3], text[3:]):
                update("agent_message_chunk", content={"type": "text", "text": piece})
            result = {"stopReason": "end_turn"}
        else:
            result = {"sessionId": opened(session)}
            update("agent_message_chunk", content={"type": "text", "text": "Played back."})
        emit(id=call["id"], result=result)


if "--version" in ARGUMENTS:
    print("9.9")
else:
    {"codex": codex, "claude": claude, "opencode": acp if "acp" in ARGUMENTS else opencode}[NAME]()
