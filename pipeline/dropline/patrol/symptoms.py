"""Whether a run is stuck, from its signs of life now and at earlier patrols, and what the remedy is. Pure."""

import re
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from dropline.util import clock
from dropline.util.text import one_line

Remedy = Literal["nudge", "restart", "hand over"]

# Shares of one core.
_AWAKE = 0.02  # an idle program's timers stay below this
_COMPUTING = 0.05  # an agent that waits on a model or on short commands stays below this
_STARVED = 0.8  # on a crowded machine, a process that wants a core for this much of the time is computing
_LEAST_CPU = 0.03  # seconds; the kernel counts in hundredths
_REPEATS = 6
_LONGEST_CYCLE = 120  # lines
_SHAPES_KEPT = 50
_TIMES = re.compile(r"\d+:\d\d:\d\d(?:[.,]\d+)?|\b\d+(?:\.\d+)? ?m?s\b|\b0x[0-9a-f]{6,}")


class CpuTime(NamedTuple):
    """In seconds."""

    own: float = 0
    whole: float = 0  # with its ended children's
    wanted: float = 0  # with its waits for a core


class Signs(Struct, frozen=True):
    at: float  # all times are on `time.monotonic()`
    printed: float  # when its log last grew
    changed: float  # when a file in its workspace last did
    shape: int  # a digest of the checkout
    log: str  # the end of this attempt's
    logged: int  # bytes
    cpu: dict[int, CpuTime]  # by pid; 0 is the worker itself, while it runs no command
    calls: tuple[int, ...] = ()  # the ports of the worker's open connections
    allowance: float = 0  # what it waits for has a deadline of its own, and may take this long


class Watch(Struct, frozen=True):
    """What is known of one attempt."""

    token: str
    at: float  # of the last look
    alive: float  # when it last gave any sign
    advanced: float  # when it last did something that a loop does not
    judged: float
    shapes: tuple[int, ...] = ()
    logged: int = 0
    cpu: dict[int, CpuTime] = {}
    calls: tuple[int, ...] = ()
    worked: float = 0  # when it last made a new state of the checkout, or computed
    nudged: float = 0
    judged_bytes: int = 0
    doubted: bool = False  # the model's last opinion was against it

    @classmethod
    def starting(cls, token: str, at: float) -> "Watch":
        return cls(token, at, at, at, at)


class Symptom(Struct, frozen=True):
    kind: Literal["stall", "loop", "drift"]
    why: str


def updated(watch: Watch, signs: Signs) -> Watch:
    """The watch, once it has taken in these signs."""
    now = signs.at
    elapsed = now - watch.at
    # A command that has ended takes its seconds with it, so any difference is a sign.
    spent = abs(sum(each.whole for each in signs.cpu.values()) - sum(each.whole for each in watch.cpu.values()))
    busy = {pid for pid, each in signs.cpu.items() if _has_computed(watch.cpu.get(pid, CpuTime()), each, elapsed)}
    is_awake = spent >= max(_AWAKE * elapsed, _LEAST_CPU) or bool(busy) or signs.calls != watch.calls
    # The worker and a run of short commands are just as busy in a loop.
    has_worked = any(pid and pid in watch.cpu for pid in busy) or signs.shape not in watch.shapes
    is_repeating = signs.logged > watch.logged and bool(cycle_in(signs.log))
    is_unchanged = signs.logged == watch.logged
    return replace(
        watch,
        at=now,
        alive=now if is_awake else max(watch.alive, min(max(signs.printed, signs.changed), now)),
        # A slow loop may print nothing between two patrols.
        advanced=now if has_worked or not (is_repeating or is_unchanged) else watch.advanced,
        worked=now if has_worked and watch.shapes else watch.worked,
        shapes=(*(shape for shape in watch.shapes if shape != signs.shape), signs.shape)[-_SHAPES_KEPT:],
        logged=signs.logged,
        cpu=signs.cpu,
        calls=signs.calls,
    )


def _has_computed(before: CpuTime, now: CpuTime, elapsed: float) -> bool:
    least = max(_COMPUTING * elapsed, _LEAST_CPU)
    return now.own - before.own >= least or now.wanted - before.wanted >= max(_STARVED * elapsed, least)


def symptom_of(watch: Watch, signs: Signs, stall: float) -> Symptom | None:
    """`watch` has taken in `signs`. After a nudge, the run has another `stall` to heed it."""
    if signs.at - max(watch.alive, watch.nudged) >= stall + signs.allowance:
        silence = clock.span(signs.at - watch.alive)
        return Symptom("stall", f"stalled: no output, changed file, computing or model call for {silence}")
    is_printing = signs.printed > max(watch.advanced, signs.at - stall)
    if not is_printing or signs.at - max(watch.advanced, watch.nudged) < stall:
        return None
    cycle = cycle_in(signs.log)
    if not cycle:
        return None
    lasted = clock.span(signs.at - watch.advanced)
    return Symptom("loop", f'looping: for {lasted} it has repeated "{one_line(cycle, 80)}" and made nothing new')


def next_remedy(*, can_be_nudged: bool, was_nudged: bool, attempts: int, retries: int) -> Remedy:
    """Code picks the remedy, even if a model saw the symptom."""
    if can_be_nudged and not was_nudged:
        return "nudge"
    return "restart" if attempts <= retries else "hand over"


def cycle_in(log: str) -> str:
    """The lines that the log ends by repeating. Times are overlooked, but a number that counts is progress."""
    lines = [line.strip() for line in log.rpartition("\n")[0].split("\n") if line.strip()]
    plain = [_TIMES.sub("", line) for line in lines[-_REPEATS * _LONGEST_CYCLE :]]
    for length in range(1, len(plain) // _REPEATS + 1):
        if plain[-length * _REPEATS :] == plain[-length:] * _REPEATS:
            cycle = lines[-length:]
            first = next((at for at, line in enumerate(cycle) if line.startswith("> ")), 0)  # an agent's call
            return " ".join(cycle[first:] + cycle[:first])
    return ""
