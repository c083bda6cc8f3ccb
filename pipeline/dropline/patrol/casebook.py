"""What one patrol hands to the next: how long each thing has been as it is, and the incidents that are open."""

import os
import time
from collections.abc import Callable, Container
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from dropline import clock, jsonfiles
from dropline.home import Home
from dropline.patrol import incidents
from dropline.patrol.incidents import Incident
from dropline.patrol.symptoms import Watch
from dropline.store import journal
from dropline.store.journal import Event
from dropline.text import one_line

_HOUR = 3600


class Memory(msgspec.Struct):
    """Its times are on `time.monotonic()`, so that neither a changed clock nor a night's sleep is a stall."""

    boot: str
    states: dict[str, tuple[str, float]] = {}  # each with when it was first seen so
    restarts: dict[str, list[float]] = {}
    watches: dict[str, Watch] = {}  # by ticket


class Casebook:
    def __init__(self, home: Home, boot: str, echo: Callable[[Event], object]) -> None:
        self.home = home
        self.echo = echo
        self.memory = Memory(boot)
        self._path = incidents.folder_of(home) / "memory.json"
        if (saved := jsonfiles.load(self._path, Memory, ignoring=OSError)) and saved.boot == boot:
            self.memory = saved
        self._earlier, self.memory.states = self.memory.states, {}
        self.open = {_case(each.kind, each.about): each for each in incidents.incidents(home) if not each.cleared}
        self.standing: set[tuple[str, str]] = set()  # the cases that this patrol has found to go on

    def lasted(self, what: str, state: object = "") -> float:
        """For how long each patrol has found `what` in this state. One that does not ask starts it anew."""
        now, (before, since) = time.monotonic(), self._earlier.get(what, (None, 0))
        self.memory.states[what] = (repr(state), since if before == repr(state) else now)
        return now - self.memory.states[what][1]

    def may_restart(self, what: str, most: int) -> bool:
        """Counted and saved before the act, so that no crash escapes the limit."""
        now = time.monotonic()
        recent = self.memory.restarts[what] = [at for at in self.memory.restarts.get(what, []) if at > now - _HOUR]
        if len(recent) >= most:
            return False
        recent.append(now)
        self.save()
        return True

    def find(self, kind: str, about: str = "") -> Incident | None:
        return self.open.get(_case(kind, about))

    def keep(self, kind: str, about: str = "") -> None:
        self.standing.add(_case(kind, about))

    def report(self, kind: str, about: str, fault: str, *, remedy: str = "", ask: str = "") -> None:
        """Open an incident, or go on with the open one. `ask` is what a person must do, once no remedy is left."""
        self.keep(kind, about)
        known = self.find(kind, about)
        if known and not remedy and (known.needs_person or not ask):
            return
        summary = one_line(f"{fault.rstrip('.')}{f'; {remedy}' if remedy else ''}. {ask}", 900)
        ticket = about if _case(kind, about)[0] == "ticket" else ""
        if known and ask and not known.needs_person and not ticket:
            # The operator hears of each incident once, and must hear that the patrol has given up. A held ticket
            # says so by itself.
            self._write(replace(known, cleared=time.time()), f"no remedy is left: {kind} {about}".strip())
            known = None
        key = f"{clock.stamp().replace(':', '')}-{kind}-{os.urandom(3).hex()}"
        incident = known or Incident(key, kind, ticket, summary, time.time(), about=about)
        remedies = (*incident.remedies, *filter(None, [remedy]))[-20:]
        self._write(replace(incident, summary=summary, needs_person=bool(ask), remedies=remedies), summary)

    def clear_the_rest(self, kinds: Container[str]) -> None:
        """Of these kinds, what this patrol has not found again is over."""
        for case, incident in list(self.open.items()):
            if incident.kind in kinds and case not in self.standing:
                what = " ".join(filter(None, [incident.kind, incident.about]))
                self._write(replace(incident, cleared=time.time()), f"cleared: {what}")
                del self.open[case]

    def _write(self, incident: Incident, note: str) -> None:
        self.open[_case(incident.kind, incident.about)] = incident
        event = Event(clock.stamp(), "patrol", note, incident.ticket)
        self.echo(event)
        with suppress(OSError):  # on a full disk, the other checks must still run
            incidents.save(self.home, incident)
            journal.append(self.home, [event])

    def save(self) -> None:
        with suppress(OSError):
            jsonfiles.save(self._path, self.memory, durable=False)


def _case(kind: str, about: str) -> tuple[str, str]:
    """A ticket that stalls and then loops is still one matter for the operator."""
    return ("ticket" if kind in ("stall", "loop", "drift") else kind), about
