"""From `/stop`, or a member's removal, until the agent's processes are gone, against killing a bare sandbox."""

import subprocess
import time
from statistics import median

from bare import Bare
from chat import Chat, use_model
from figures import Figure, ms
from homes import until
from model_server import ModelServer, say
from refusals import flood, let_in
from rig import ENDLESS, TRIVIAL, family, is_alive, kill, name_of

FLOOD = 3_000


def measure(rig):
    bare = Bare(rig.home(), rig.folder())
    server = rig.stack.enter_context(ModelServer(lambda request: request.hang() or say("")))

    def hang(chat):
        chat.say("alice", "Somebody should fix the README.", thread="docs")
        server.wait_for(len(server.requests) + 1)

    acts = {
        "`/stop`": lambda chat: chat.say("bob", "/stop", thread="work"),
        "A member's removal": lambda chat: chat.configure(members=["alice"]),
    }
    conditions = {
        "while a model hangs": hang,
        f"behind {FLOOD:,} strangers' messages": lambda chat: let_in(chat.home, flood(rig, "mallory", FLOOD)),
        f"behind {FLOOD:,} of a member's": lambda chat: let_in(chat.home, flood(rig, "alice", FLOOD)),
    }
    for when, condition in conditions.items():
        for name, act in acts.items():
            ours, floor = [], []
            for _ in range(3):
                ours.append(_stopped(rig, server, condition, act))
                floor.append(_killed(bare))
            yield Figure(f"{name}, {when}", median(ours), " s", f"slowest {ms([max(ours)])}", ms(floor), must=1)


def _stopped(rig, server, condition, act):
    home = rig.home(ENDLESS)
    chat = Chat(home, listen="all")
    use_model(home, server, triage={"mode": "auto", "rules": {"docs": "Fix documentation."}})
    line = home.start()
    chat.say("bob", "@bot Take your time.", thread="work")
    agent = _agent_under(line.pid, "dl-worker")
    condition(chat)
    began = time.monotonic()
    act(chat)
    taken = _gone(agent) - began
    kill(home)
    return taken


def _killed(bare):
    argv, env = bare.agent
    with subprocess.Popen([*argv[: -len(TRIVIAL)], *ENDLESS], env=env, stdout=subprocess.DEVNULL) as sandbox:
        agent = _agent_under(sandbox.pid, name_of(sandbox.pid))
        began = time.monotonic()
        sandbox.kill()
        return _gone(agent) - began


def _agent_under(pid, leader):
    """Once the agent runs: the outermost process called `leader` above it, and all of that one's descendants."""

    def look():
        families = (family(member) for member in family(pid) if name_of(member) == leader)
        return next((members for members in families if "sleep" in map(name_of, members)), None)

    return until(look, "the agent to start")


def _gone(pids):
    deadline = time.monotonic() + 60
    while any(map(is_alive, pids)):
        assert time.monotonic() < deadline, "the agent was not stopped"
        time.sleep(0.002)
    return time.monotonic()
