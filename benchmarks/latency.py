"""From a rename into the inbox to the agent's first instruction, against a shared clone and a sandbox's start."""

import random
import signal
import time
from statistics import median

from bare import Bare
from figures import Figure, ms, number
from homes import until
from huey_queue import TUNED, Consumer
from model_server import ModelServer, call
from rig import REQUEST, cpu_seconds, finish, kill, stamps_in, wait_until_at_rest


def measure(rig):
    # These come to rest while the others are measured.
    resting = [_running(rig.home()) for _ in range(5)]
    home = _running(rig.home())
    bare = Bare(home, rig.folder())
    yield from _beside_huey(rig, home, bare)
    yield _large_repository(rig)
    yield _built_in(rig, bare)
    for home in resting:
        wait_until_at_rest(home.started[0])
    homes = iter(resting)
    line, floor = _in_turn(len(resting), lambda _: finish(next(homes), "late.md"), lambda _: bare.start())
    yield _ratio("Start, first task after idling", line, floor, must=4)


def _running(home):
    home.start()
    finish(home, "first.md")  # which fetches the mirror
    return home


def _in_turn(rounds, *contenders):
    """Each waits a while first, so that none finds the last one tidying up, or falls into step with a poll."""
    samples = [[] for _ in contenders]
    for turn in range(rounds):
        for contender, taken in zip(contenders, samples, strict=True):
            time.sleep(random.uniform(0.05, 0.1))
            taken.append(contender(turn))
    return samples


def _ratio(name, samples, floor, note="", **limits):
    return Figure(name, median(samples) / median(floor), "x", ms(samples) + note, ms(floor), **limits)


def _beside_huey(rig, home, bare):
    def through(consumer):
        queued, output = consumer.run(bare.start_commands())
        return stamps_in(output)[0] - queued

    def alone(_):
        """Its polling would slow the others."""
        tuned.process.send_signal(signal.SIGCONT)
        time.sleep(random.uniform(0.01, 0.02))
        taken = through(tuned)
        tuned.process.send_signal(signal.SIGSTOP)
        return taken

    plain, tuned = Consumer(rig), Consumer(rig, *TUNED)
    through(plain), through(tuned)
    before = cpu_seconds(tuned.process.pid)
    time.sleep(1)
    polling = f"; {number(100 * (cpu_seconds(tuned.process.pid) - before))}% of a core when idle"
    tuned.process.send_signal(signal.SIGSTOP)
    line, floor, by_plain, by_tuned = _in_turn(
        40, lambda turn: finish(home, f"{turn}.md"), lambda _: bare.start(), lambda _: through(plain), alone
    )
    plain.process.kill()
    yield _ratio("Start", line, floor, must=4)
    yield _ratio("Start, huey at its defaults", by_plain, floor)
    yield _ratio("Start, huey polling every 1 ms", by_tuned, floor, polling)


def _large_repository(rig):
    home = rig.home()
    home.remote.commit({f"src/{n // 100}/{n}.py": f"value = {n}\n" * 50 for n in range(9_998)})
    bare = Bare(_running(home), rig.folder())

    def through_line(turn):
        taken = finish(home, f"{turn}.md")
        until(lambda: not any(home.root.glob("state/workspaces/*")), "the workspace to be removed")
        return taken

    line, floor = _in_turn(5, through_line, lambda _: bare.start())
    kill(home)
    return _ratio("Start, repository of 10,000 files", line, floor, must=4)


def _built_in(rig, bare):
    asked = []

    def answer(request):
        asked.append(time.time())
        return call("finish", status="nothing", summary="Nothing to do.")

    def through_line(turn):
        asked.clear()
        dropped = time.time()
        home.drop(f"{turn}.md", REQUEST)
        until(lambda: asked and not home.paths("4-working"), "the agent to finish")
        return asked[0] - dropped

    server, home = rig.stack.enter_context(ModelServer(answer)), rig.home()
    home.configure(agents=None, models={"worker": {"base_url": server.url, "model": "bench"}})
    home.start()
    through_line("first")
    line, floor = _in_turn(5, through_line, lambda _: bare.start())
    kill(home)
    return _ratio("Start, to the built-in agent's first model call", line, floor)
