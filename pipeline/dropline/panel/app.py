"""The routes, and what the forms do. Each change goes through the ledger, as a command's does."""

import os
import threading
from collections.abc import Awaitable, Callable
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from dropline.home import HELD, INBOX
from dropline.panel import actions
from dropline.panel.addresses import Missing, address, address_of, task_at
from dropline.panel.changes import sign_of_change
from dropline.panel.guard import Guard, Keys
from dropline.panel.pages import Pages
from dropline.scheduler import liveness
from dropline.store import steering, tasks
from dropline.store.index import survey
from dropline.store.store import Store
from dropline.store.tasks import operator
from dropline.task.header import Value
from dropline.util import limits
from dropline.util.errors import BadText, DroplineError
from dropline.util.text import one_line, unix, visible

Form = dict[str, str]
Page = Callable[[Request], Response]

_FORM_BYTES = 8 * limits.REQUEST_BYTES  # a line's end takes six bytes in a form


class _OnlyReads(DroplineError):
    """A form came with the cookie, which other local servers get to see, but without the token."""


class _AnyName(PathConvertor):
    regex = r"[\s\S]*"  # a file's name may hold a line break


register_url_convertor("any", _AnyName())


class Panel(Pages):
    _changing = threading.Lock()  # one change at a time: drafts on disk are named after the process

    def warm_up(self) -> None:
        """So that the first page finds its cards and its templates ready."""
        survey(self.home)
        for name in self.templates.list_templates():
            self.templates.get_template(name)

    def application(self, keys: Keys) -> ASGIApp:
        routes = [
            Route("/", self._live(self.needs)),
            Route("/board", self._live(self.board, shows_logs=True)),
            Route("/archive", self.archive),
            Route("/task/{reference:any}", self._live(self.task, shows_logs=True)),
            Route("/task/{reference:any}", self._with_form(self._steer, keys), methods=["POST"]),
            Route("/new", self.new),
            Route("/new", self._with_form(self._add, keys), methods=["POST"]),
            Route("/health", self._live(self.health)),
            Route("/health", self._with_form(self._pause, keys), methods=["POST"]),
            Route("/frame", self._live(self.frame)),
            Route("/metrics", self.metrics),
            Route("/healthz", self.healthz),
            Mount("/static", StaticFiles(packages=[("dropline.panel", "static")])),
        ]
        faults = dict.fromkeys((DroplineError, OSError, HTTPException), self._explain)
        return Guard(Starlette(routes=routes, exception_handlers=faults), keys, self.locked)

    def _live(self, page: Page, *, shows_logs: bool = False) -> Page:
        def unless_unchanged(request: Request) -> Response:
            tag = f'"{sign_of_change(self.home, shows_logs=shows_logs)}"'  # first, so that no change is missed
            response = Response(status_code=304) if request.headers.get("if-none-match") == tag else page(request)
            response.headers["ETag"] = tag
            return response

        return unless_unchanged

    def _with_form(
        self, change: Callable[[Request, Form], Response], keys: Keys
    ) -> Callable[[Request], Awaitable[Response]]:
        def in_turn(request: Request, form: Form) -> Response:
            with self._changing:
                return change(request, form)

        async def endpoint(request: Request) -> Response:
            body = bytearray()
            async for chunk in request.stream():
                body += chunk
                if len(body) > _FORM_BYTES:
                    raise BadText(f"the text is larger than {limits.REQUEST_BYTES // limits.MIB} MiB. Shorten it.")
            fields = parse_qsl(body.decode(errors="replace"))
            request.state.form = form = {key: unix(value).replace("\0", "\ufffd") for key, value in fields}
            if not keys.fit(form.pop("token", "")):
                raise _OnlyReads(
                    "nothing was changed: this browser may only read. Open the address that the panel printed."
                )
            return await run_in_threadpool(in_turn, request, form)

        return endpoint

    def _steer(self, request: Request, form: Form) -> Response:
        reference, decide = request.path_params["reference"], actions.decision(form)
        task = task_at(self.home, reference)
        # A line of its own, since a ledger's lock tells processes and lines apart, but not threads.
        store = Store(self.home, "command", self.live)
        said = steering.change_named(store, self.home.path(task.place) if "/" in reference else reference, decide)
        return _done(request, said, address_of(task))

    def _add(self, request: Request, form: Form) -> Response:
        self.live.refresh()
        fields = ("title", "repo", "agent", "machine", "priority", "verify")
        keys: dict[str, Value] = {key: form.get(key, "").strip() for key in fields}
        keys["auto_approve"] = "auto_approve" in form
        for key in ("scope", "after"):
            keys[key] = [row.strip() for row in form.get(key, "").split("\n") if row.strip()]
        try:
            name, data = tasks.task_file(form.get("text", "").rstrip() + "\n", keys, self.live.current)
            place = tasks.drop(self.home, HELD if "draft" in form else INBOX, name, data)
        except (BadText, OSError) as error:
            return self.draw("new", 400, form=form, problem=f"Nothing was added: {error}")
        return RedirectResponse(address(place, "", in_place=False), 303)

    def _pause(self, request: Request, form: Form) -> Response:
        action, person = form.get("action"), operator(os.getuid())
        if action not in ("pause", "resume"):
            raise BadText("there is no such action.")
        self.home.create()
        if action == "pause" and not liveness.pause_reason(self.home):
            liveness.pause(self.home, person, one_line(form.get("text", "")))
        elif action == "resume" and liveness.pause_reason(self.home):
            liveness.resume(self.home, person)
        return _done(request, "Paused. No new round starts." if action == "pause" else "Resumed.", "/health")

    def _explain(self, request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            status, said = error.status_code, "there is no such page."
        elif isinstance(error, OSError):
            status, said = 500, f"{error.filename or 'the disk'}: {error.strerror}."
        else:
            status, said = {Missing: 404, BadText: 400, _OnlyReads: 403}.get(type(error), 409), str(error)
        said = visible(said[:1].upper() + said[1:])
        if request.url.path.startswith("/static/"):  # reached without the token, so it gets no header with data
            return Response(status_code=status)
        if _wants_json(request):
            return JSONResponse({"said": said}, status)
        return self.draw("problem", status, said=said, text=getattr(request.state, "form", {}).get("text", ""))


def _done(request: Request, said: str, next_page: str) -> Response:
    return JSONResponse({"said": visible(said)}) if _wants_json(request) else RedirectResponse(next_page, 303)


def _wants_json(request: Request) -> bool:
    return request.headers.get("accept") == "application/json"
