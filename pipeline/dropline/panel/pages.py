"""The pages. Each reads the home anew, and changes nothing in it but caches."""

import hashlib
import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup, escape
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response

from dropline.config import LiveConfig
from dropline.home import PUSHED, QUEUES, WORKING, Folder, Home
from dropline.panel import diffs, items, search
from dropline.panel.health import Health, exposition, spending, throughput
from dropline.panel.items import Item, Missing, address, content_of, task_at
from dropline.panel.search import Words, start_of
from dropline.panel.ticket import Ticket, log_end
from dropline.store import journal, records
from dropline.store.index import FOR_A_PERSON, Row, Survey, survey
from dropline.store.logbook import log_path
from dropline.util import clock, limits, names
from dropline.util.text import counted, ends_of, one_line, readable, visible

_AT_REST = 5  # seconds; this brings in what moves no file, such as an edit in place
_AT_WORK = 1  # for running agents' logs
_TICK = 0.05
_IN_A_COLUMN = 20
_IN_ONE_FOLDER = 120
_ALARMS = 6
_OUTCOMES = ("merged", "pushed", "answered", "nothing", "rejected", "closed", "unproven")
_OUTCOMES_OF_MESSAGES = ("refused", "noise", "ignored", "delivered", "command")


def environment() -> jinja2.Environment:
    """Every value is escaped, and its invisible characters are spelled out."""
    made = jinja2.Environment(
        loader=jinja2.PackageLoader("dropline.panel"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: visible(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    made.filters |= {
        "age": _age,
        "brief": lambda text: re.sub(r"\n\s*\n", "\n", text[:600]),  # a card has three lines, and none to spare
        "counted": counted,
        "ends": ends_of,
        "local": lambda moment: time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment)),
        "number": lambda value: f"{value:,.0f}" if value >= 100 else f"{value:.3g}",
        "patch": diffs.parse,
        "query": lambda values: "?" + urlencode({key: value for key, value in values.items() if value}),
        "short": _short,
        "stamp": clock.stamp,
        "with_code": _with_code,
    }
    made.tests["web"] = lambda url: bool(re.match(r"https?://", url))
    return made


def _age(moment: float) -> str:
    seconds = time.time() - moment
    return "just now" if seconds < 60 else f"{'1m' if seconds < 120 else clock.span(seconds)} ago"


def _short(value: float) -> str:
    size, unit = next((each for each in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if value >= each[0]), (1, ""))
    return f"{value / size:g}{unit}"


def _with_code(sentence: str) -> Markup:
    """Dropline's messages put commands between backticks."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(visible(sentence)))))


def sign_of_change(home: Home, *, shows_logs: bool) -> str:
    """An open page asks a few times a second, and is drawn again only when this differs."""
    now, changed = time.time(), []
    for path in (*home.folders.values(), home.config, home.intent, journal.path_of(home, clock.stamp(now))):
        try:
            changed.append(os.stat(path).st_ctime)
        except OSError:
            continue
    # File times are coarse: a second change right after the first would leave them the same.
    is_fresh = any(abs(now - moment) < _TICK for moment in changed)
    period = _AT_WORK if shows_logs and home.list(WORKING) else _AT_REST
    return hashlib.sha256(repr((changed, now if is_fresh else now // period)).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Tile:
    row: Row
    address: str
    worker: str = ""
    last_words: str = ""


@dataclass(frozen=True)
class Column:
    folder: Folder
    count: int
    tiles: list[Tile]
    rest: int  # where the next page starts; 0 if there is none


def board_columns(home: Home, found: Survey, query: Mapping[str, str]) -> list[Column]:
    """`query` may hold the words `q`, a `repo`, a `folder`, and in that folder a row to `start` at."""
    words, repo, start = Words(query.get("q", "")), query.get("repo", ""), query.get("start", "")
    chosen = [folder for folder in QUEUES if folder == query.get("folder")]
    first = int(start) if chosen and start.isdecimal() and len(start) < 9 else 0
    last = first + (_IN_ONE_FOLDER if chosen else _IN_A_COLUMN)
    made = []
    for folder in chosen or QUEUES:
        rows = [row for row in found.rows[folder] if repo in ("", row.entry.repo)]
        if words:
            rows = [row for row in rows if words.are_in(names.unpacked(row.place.name), start_of(home.path(row.place)))]
        if folder is PUSHED:
            rows.sort(key=lambda row: -row.entry.moved)
        tiles = [_tile(home, row) for row in rows[first:last]]
        made.append(Column(folder, len(rows), tiles, last if len(rows) > last else 0))
    return made


def _tile(home: Home, row: Row) -> Tile:
    link = address(row.place, row.entry.id, in_place=row.entry.in_place)
    is_running = row.place.folder is WORKING and row.entry.in_place
    record = records.load(home, row.entry.id) if is_running else None
    if record:
        lines = log_end(home, record.id, 2 * limits.KIB)[0].strip().split("\n")
        return Tile(
            row, link, " on ".join(filter(None, [record.rounds.ran, record.rounds.machine])), one_line(lines[-1], 140)
        )
    return Tile(row, link)


class Pages:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.live = LiveConfig(home.config)
        self.templates = environment()

    def draw(self, template: str, status: int = 200, **values: object) -> Response:
        waiting = sum(names.is_task(place.name) for folder in FOR_A_PERSON for place in self.home.list(folder))
        frame = {"home": self.home, "health": self._health(), "config": self.live.current, "waiting": waiting}
        return HTMLResponse(self.templates.get_template(f"{template}.html").render(frame | values), status)

    def locked(self) -> Response:
        page = self.templates.get_template("locked.html").render()
        return HTMLResponse(page, 401, {"WWW-Authenticate": 'Bearer realm="Dropline"'})

    def needs(self, request: Request) -> Response:
        found, health = survey(self.home), self._health()
        alarms = health.alarms()[:_ALARMS]
        return self.draw("needs", groups=items.needs(self.home, found), survey=found, health=health, alarms=alarms)

    def board(self, request: Request) -> Response:
        query, found = _filters(request, "q", "repo", "folder", "start"), survey(self.home)
        columns = board_columns(self.home, found, query)
        return self.draw("board", columns=columns, query=query, folders=QUEUES, busy=found.counts[WORKING])

    def archive(self, request: Request) -> Response:
        query = _filters(request, "q", "outcome", "after")
        words = search.Words(query["q"])
        found = search.search(self.home, words, query["outcome"], search.Cursor.parse(query["after"]))
        rows = [(Item(task), words.excerpt(task)) for task in found.tasks]
        outcomes = (*_OUTCOMES, *_OUTCOMES_OF_MESSAGES)
        return self.draw("archive", rows=rows, rest=found.rest, query=query, outcomes=outcomes, page=search.PAGE)

    def task(self, request: Request) -> Response:
        reference = request.path_params["reference"]
        shown = Ticket(task_at(self.home, reference, follows=True), self.home)
        if "/" in reference and (shown.address == f"/task/{shown.id}" or reference != "/".join(shown.task.place)):
            return RedirectResponse(shown.address, 303)
        part = request.query_params.get("part")
        if part:
            return self._part(shown, part, request.query_params)
        return self.draw("ticket", ticket=shown)

    def _part(self, shown: Ticket, part: str, query: Mapping[str, str]) -> Response:
        """What is too long for the page, as plain text, or a picture. A part of a review names its commit."""
        if part == "file":
            return PlainTextResponse(readable(shown.task.data))
        if part == "log":
            log = content_of(self.home.logs, log_path(self.home, shown.id), limits.OUTPUT_BYTES)
            if log:
                return PlainTextResponse(readable(log))
        if part == "uncommitted" and shown.uncommitted_diff[0]:
            return PlainTextResponse(shown.uncommitted_diff[0])
        if query.get("commit") == shown.record.revision:
            if part == "diff":
                return PlainTextResponse(shown.diff[0])
            number = query.get("number", "")[:4]
            data = shown.picture(int(number), part) if number.isdecimal() else None
            if data:
                return Response(data, media_type="image/png")
        raise Missing("that is no longer kept, or the ticket has moved on. Open the ticket again.")

    def new(self, request: Request) -> Response:
        return self.draw("new", form={}, problem="")

    def health(self, request: Request) -> Response:
        cost, tokens = spending(self.home)
        return self.draw("health", cost=cost, tokens=tokens, throughput=throughput(self.home))

    def frame(self, request: Request) -> Response:
        """The header alone, for pages whose content does not update."""
        return self.draw("base")

    def metrics(self, request: Request) -> Response:
        text = exposition(self._health(), survey(self.home))
        return Response(text, media_type="text/plain; version=0.0.4")

    def healthz(self, request: Request) -> Response:
        """Needs no token, so it says no more than yes or no."""
        health = self._health()
        is_well = health.scheduler and not health.config_problem
        return PlainTextResponse("ok\n") if is_well else PlainTextResponse("not ok\n", 503)

    def _health(self) -> Health:
        self.live.refresh()
        return Health(self.home, self.live.current, self.live.problem)


def _filters(request: Request, *keys: str) -> dict[str, str]:
    return {key: request.query_params.get(key, "").strip()[:1000] for key in keys}
