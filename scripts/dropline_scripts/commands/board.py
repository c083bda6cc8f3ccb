"""The live table of `dropline run`, below the events. It starts no thread, because the scheduler forks."""

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from rich.console import Console, Group
from rich.live import Live
from rich.rule import Rule
from rich.table import Column, Table
from rich.text import Text

from dropline.home import APPROVED, DONE, ERROR, GATED, HELD, INBOX, PUSHED, ROUTED, WORKING, Home
from dropline.store.index import Survey, survey
from dropline.store.journal import Event
from dropline.util.text import one_line, visible

_LEAST_PAUSE = 0.3
_MOST_EVENTS = 200  # lines at one drawing; the journal has them all
_COLOURS = {WORKING: "cyan", DONE: "green", HELD: "yellow", ERROR: "red"}
_ORDER = (WORKING, DONE, HELD, ERROR, APPROVED, ROUTED, GATED, INBOX, PUSHED)


class Board:
    def __init__(self, home: Home) -> None:
        self.home = home
        self._console = Console(highlight=False)
        self._live = Live(console=self._console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False)
        self._events: list[Event] = []
        self._next_drawing = 0.0

    def show(self, events: Sequence[Event]) -> float | None:
        """Draw only after an event. Times are shown as times of day, so that an idle table never goes stale."""
        self._events += events
        if self._live.is_started and not self._events:
            return None
        wait = self._next_drawing - time.monotonic()
        if wait > 0:
            return time.time() + wait
        started = time.monotonic()
        with suppress(OSError):  # a folder that cannot be read is no reason to stop the line
            self._draw()
        # However full the folders are, drawing takes at most a tenth of the scheduler's time.
        self._next_drawing = time.monotonic() + max(_LEAST_PAUSE, 10 * (time.monotonic() - started))
        return None

    def close(self) -> None:
        with suppress(OSError):  # the terminal may be gone
            if self._live.is_started:
                self._draw(hint="The line has stopped. `dropline status` says what needs you.")
                self._live.stop()

    def _draw(self, hint: str = "Add a task with `dropline add`, or drop a file in 1-inbox. Ctrl-C stops.") -> None:
        events, self._events = self._events, []
        room = max(self._console.height // 2, 3)
        self._live.update(_table(survey(self.home, room), room, hint))
        if not self._live.is_started:
            self._live.start()
            self._console.show_cursor()  # or a kill would leave it hidden
        if events:
            left_out = [f"({len(events) - _MOST_EVENTS} more in `dropline logs`)"] if len(events) > _MOST_EVENTS else []
            self._console.print(Text("\n".join([*left_out, *map(_describe, events[-_MOST_EVENTS:])])), soft_wrap=True)
        self._live.refresh()


def _describe(event: Event) -> str:
    at = datetime.fromisoformat(event.at).astimezone().strftime("%H:%M:%S")
    return visible(" ".join(filter(None, [at, event.file or event.id, event.summary()])))


def _table(found: Survey, room: int, hint: str) -> Group:
    table = Table(
        Column("Folder", min_width=10, no_wrap=True),
        Column("Id", min_width=8, no_wrap=True),
        Column("File", ratio=2, no_wrap=True),
        Column("Since", min_width=5, no_wrap=True),
        Column("About", ratio=3, no_wrap=True),
        box=None,
        expand=True,
        pad_edge=False,
    )
    for row in [row for folder in _ORDER for row in found.rows[folder]][:room]:
        folder, moved = row.place.folder, time.localtime(row.entry.moved)
        since = time.strftime("%H:%M" if moved[:3] == time.localtime()[:3] else "%m-%d", moved)
        table.add_row(Text(folder, _COLOURS.get(folder, "")), *map(Text, (row.entry.id, row.name, since, row.detail)))
    counts = Text("  ").join(
        Text(f"{folder.partition('-')[2]} {count}", _COLOURS.get(folder, "") if count else "dim")
        for folder, count in found.counts.items()
    )
    strays = [Text(one_line(f"{place}: {why}"), "red") for place, why in found.strays[:2]]
    return Group(Rule(style="dim"), *([table] if table.rows else []), *strays, counts, Text(hint, "dim"))
