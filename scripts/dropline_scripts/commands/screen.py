"""The terminal of `dropline review`: a page that scrolls between a fixed head and foot, and the keys pressed at it."""

import curses
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from dropline.reporting import render
from dropline.reporting.render import Row, Style, cut
from dropline.task.layout import Section
from dropline.util.errors import ConfigError

Key = str | int

_BURST_MS = 60  # keys that come closer together are pasted or held down, and decide nothing
_CALM_MS = 200  # before a new page, so that a key struck twice cannot decide on what nobody has read
_ESCAPE, _ENTER = "\x1b", ("\n", "\r", curses.KEY_ENTER)
_ERASE = ("\x7f", "\b", curses.KEY_BACKSPACE)
_COLOURS: dict[Style, int] = {
    "added": curses.COLOR_GREEN,
    "removed": curses.COLOR_RED,
    "hunk": curses.COLOR_CYAN,
    "warning": curses.COLOR_YELLOW,
}


@contextmanager
def open_screen() -> Iterator["Screen"]:
    try:
        curses.setupterm()
        is_able = bool(curses.tigetstr("cup"))
    except curses.error:
        is_able = False
    if not is_able:
        raise ConfigError(f'`review` cannot draw on TERM="{os.environ.get("TERM", "")}". Try TERM=xterm.')
    os.environ.setdefault("ESCDELAY", "50")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    window = curses.initscr()
    try:
        yield Screen(window)
    finally:
        with suppress(curses.error):
            curses.endwin()


class Screen:
    def __init__(self, window: curses.window) -> None:
        self.window = window
        self._head: Sequence[str] = ()
        self._sections: Sequence[Section] = ()
        self._keys = self._message = ""
        self._rows: list[Row] = []
        self._top = self._width = 0
        self._styles: dict[Style, int] = {"heading": curses.A_BOLD | curses.A_UNDERLINE, "file": curses.A_BOLD}
        curses.noecho()
        curses.cbreak()
        window.keypad(True)
        with suppress(curses.error):
            if not os.environ.get("NO_COLOR"):
                curses.start_color()
                curses.use_default_colors()
                for number, (style, colour) in enumerate(_COLOURS.items(), 1):
                    curses.init_pair(number, colour, -1)
                    self._styles[style] = curses.color_pair(number)

    def show(self, head: Sequence[str], sections: Sequence[Section], keys: str, message: str) -> None:
        self._head, self._sections, self._keys, self._message = head, sections, keys, message
        self._top = self._width = 0
        self._fit()
        self._drain()

    def choice(self, keys: str) -> str:
        """Scroll until one of these keys is pressed by itself."""
        while True:
            self._draw(self._message, self._keys)
            burst, wanted = [self._key()], set(keys)
            while (key := self._poll(0 if wanted.isdisjoint(burst) else _BURST_MS)) is not None:
                burst.append(key)
            if wanted.isdisjoint(burst):
                for key in burst:
                    self._scroll(key)
            elif len(burst) == 1:
                return str(burst[0])
            else:
                self._message = "Several keys came at once, so nothing was done."
                self._drain()

    def line(self, prompt: str) -> str | None:
        """What was typed, or None if the person went back. A pasted line break is part of the text."""
        typed = ""
        while True:
            self._draw(prompt, f"> {_tail(render.spelled(typed), self._width - 4)}", is_typing=True)
            key: Key | None = self._key()
            while key is not None:
                following = self._poll(_BURST_MS if key in _ENTER else 0)
                if key == _ESCAPE:
                    return None
                if key in _ENTER and following is None:
                    return typed.strip()
                typed = self._edited(typed, key)
                key = following

    def _edited(self, typed: str, key: Key) -> str:
        if key in _ERASE:
            return typed[:-1]
        if key in ("\x15", "\x17"):  # Ctrl-U and Ctrl-W
            return "" if key == "\x15" else typed[: typed.rstrip().rfind(" ") + 1]
        if isinstance(key, int):
            self._scroll(key)
            return typed
        return typed + key if key.isprintable() or key in "\n\t" else typed

    def _scroll(self, key: Key) -> None:
        step = max(self._room - 1, 1)
        moves: dict[tuple[Key, ...], int] = {
            ("j", "\n", curses.KEY_DOWN): 1,
            ("k", curses.KEY_UP): -1,
            (" ", curses.KEY_NPAGE): step,
            ("b", curses.KEY_PPAGE): -step,
            ("g", curses.KEY_HOME): -len(self._rows),
            ("G", curses.KEY_END): len(self._rows),
        }
        self._top += next((by for keys, by in moves.items() if key in keys), 0)
        if key == "d":
            starts = (at for at, row in enumerate(self._rows) if row.style == "heading" and "diff" in row.text.lower())
            self._top = max(starts, default=self._top)

    @property
    def _room(self) -> int:
        return max(self.window.getmaxyx()[0] - len(self._head) - 2, 1)

    def _fit(self) -> None:
        width = self.window.getmaxyx()[1] - 1
        if width != self._width:
            self._width, self._rows = width, render.rows_of(self._sections, width)
        self._top = max(min(self._top, len(self._rows) - self._room), 0)

    def _draw(self, above: str, below: str, *, is_typing: bool = False) -> None:
        self._fit()
        self.window.erase()
        for at, text in enumerate(self._head):
            self._put(at, render.spelled(text), curses.A_REVERSE)
        shown = self._rows[self._top : self._top + self._room]
        for at, row in enumerate(shown, len(self._head)):
            self._put(at, row.text, self._styles.get(row.style, 0))
        foot = len(self._head) + self._room
        self._put(foot, render.spelled(above), self._styles.get("warning", curses.A_BOLD))
        if is_typing:
            self._put(foot + 1, below, 0)
        else:
            self._put(foot + 1, f"{below}  {100 * (self._top + len(shown)) // len(self._rows)}%", curses.A_REVERSE)
        self.window.refresh()

    def _put(self, row: int, text: str, style: int) -> None:
        text = text.encode(self.window.encoding, "backslashreplace").decode(self.window.encoding)
        with suppress(curses.error):  # the window is smaller than its head and foot
            self.window.addstr(row, 0, cut(text, self._width), style)
            if style == curses.A_REVERSE:
                self.window.chgat(row, 0, style)

    def _key(self) -> Key:
        while (key := self._poll(500)) is None:
            # curses reports a terminal that has gone as a time-out, at once and for ever.
            if not os.isatty(sys.stdin.fileno()):
                raise KeyboardInterrupt
        return key

    def _poll(self, milliseconds: int) -> Key | None:
        self.window.timeout(milliseconds)
        try:
            return self.window.get_wch()
        except curses.error:
            return None

    def _drain(self) -> None:
        while self._poll(_CALM_MS) is not None:
            pass


def _tail(text: str, width: int) -> str:
    tail = text[-max(width, 1) :]
    while cut(tail, width) != tail:
        tail = tail[1:]
    return tail
