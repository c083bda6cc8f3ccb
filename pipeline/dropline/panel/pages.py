"""The pages. Each reads the home anew, and changes nothing in it but caches."""

from collections.abc import Mapping

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response

from dropline.config import LiveConfig
from dropline.home import QUEUES, WORKING, Home
from dropline.panel import archive, board, items, metrics, plots, templating
from dropline.panel.addresses import Missing, content_of, task_at
from dropline.panel.health import Health
from dropline.panel.items import Item
from dropline.panel.ticket import Ticket
from dropline.store.index import FOR_A_PERSON, survey
from dropline.store.logbook import log_path
from dropline.util import limits, names
from dropline.util.text import readable

_ALARMS = 6
_OUTCOMES = ("merged", "pushed", "answered", "nothing", "rejected", "closed", "unproven")
_OUTCOMES_OF_MESSAGES = ("refused", "noise", "ignored", "delivered", "command")


class Pages:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.live = LiveConfig(home.config)
        self.templates = templating.environment()

    def draw(self, template: str, status: int = 200, **facts: object) -> Response:
        waiting = sum(names.is_task(place.name) for folder in FOR_A_PERSON for place in self.home.list(folder))
        frame = {"home": self.home, "health": self._health(), "config": self.live.current, "waiting": waiting}
        return HTMLResponse(self.templates.get_template(f"{template}.html").render(frame | facts), status)

    def locked(self) -> Response:
        page = self.templates.get_template("locked.html").render()
        return HTMLResponse(page, 401, {"WWW-Authenticate": 'Bearer realm="Dropline"'})

    def needs(self, request: Request) -> Response:
        found, health = survey(self.home), self._health()
        alarms = health.alarms()[:_ALARMS]
        return self.draw("needs", groups=items.needs(self.home, found), survey=found, health=health, alarms=alarms)

    def board(self, request: Request) -> Response:
        query, found = _filters(request, "q", "repo", "folder", "start"), survey(self.home)
        columns = board.columns(self.home, found, query)
        return self.draw("board", columns=columns, query=query, folders=QUEUES, busy=found.counts[WORKING])

    def archive(self, request: Request) -> Response:
        query = _filters(request, "q", "outcome", "after")
        words = archive.Words(query["q"])
        found = archive.search(self.home, words, query["outcome"], archive.Cursor.parse(query["after"]))
        rows = [(Item(task), words.excerpt(task)) for task in found.tasks]
        outcomes = (*_OUTCOMES, *_OUTCOMES_OF_MESSAGES)
        return self.draw("archive", rows=rows, rest=found.rest, query=query, outcomes=outcomes, page=archive.PAGE)

    def task(self, request: Request) -> Response:
        reference = request.path_params["reference"]
        shown = Ticket(task_at(self.home, reference, follows=True), self.home)
        if "/" in reference and (shown.address == f"/task/{shown.id}" or reference != "/".join(shown.task.place)):
            return RedirectResponse(shown.address, 303)
        if part := request.query_params.get("part"):
            return self._part(shown, part, request.query_params)
        return self.draw("ticket", ticket=shown)

    def _part(self, shown: Ticket, part: str, query: Mapping[str, str]) -> Response:
        """What is too long for the page, as plain text, or a picture. A part of a review names its commit."""
        if part == "file":
            return PlainTextResponse(readable(shown.task.data))
        if part == "log" and (log := content_of(self.home.logs, log_path(self.home, shown.id), limits.OUTPUT_BYTES)):
            return PlainTextResponse(readable(log))
        if part == "uncommitted" and shown.uncommitted_diff[0]:
            return PlainTextResponse(shown.uncommitted_diff[0])
        if query.get("commit") == shown.record.revision:
            if part == "diff":
                return PlainTextResponse(shown.diff[0])
            number = query.get("number", "")[:4]
            if number.isdecimal() and (data := shown.picture(int(number), part)):
                return Response(data, media_type="image/png")
        raise Missing("that is no longer kept, or the ticket has moved on. Open the ticket again.")

    def new(self, request: Request) -> Response:
        return self.draw("new", form={}, problem="")

    def health(self, request: Request) -> Response:
        cost, tokens = plots.spending(self.home)
        return self.draw("health", cost=cost, tokens=tokens, throughput=plots.throughput(self.home))

    def frame(self, request: Request) -> Response:
        """The header alone, for pages whose content does not update."""
        return self.draw("base")

    def metrics(self, request: Request) -> Response:
        exposition = metrics.exposition(self._health(), survey(self.home))
        return Response(exposition, media_type="text/plain; version=0.0.4")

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
