"""The parts of lark_oapi that are used: its HTTP transport and its long connection.

Importing the package, or its event dispatcher, loads the models of every Feishu product, which takes seconds in each
process. Both are therefore left empty. That, and a client with no public way to connect without blocking for good, is
why the extra holds the library to one minor version.
"""

import asyncio
import sys
import threading
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from types import ModuleType, SimpleNamespace
from typing import Any

import requests

from dropline.channels.chat.service import TIMEOUT


def part(name: str) -> Any:
    if "lark_oapi" not in sys.modules and (spec := find_spec("lark_oapi")):
        sys.modules["lark_oapi"] = module_from_spec(spec)
        dispatcher = sys.modules["lark_oapi.event.dispatcher_handler"] = ModuleType("dispatcher_handler")
        vars(dispatcher)["EventDispatcherHandler"] = object
    return import_module(f"lark_oapi.{name}")


def request(domain: str, verb: str, path: str, token: str, query: dict[str, Any], body: object) -> Any:
    """Sent once. Returns the SDK's `RawResponse`."""
    core, model = part("core"), part("core.model")
    config, option = model.Config(), model.RequestOption()
    config.domain, config.timeout, option.tenant_access_token = domain, TIMEOUT, token
    built = model.BaseRequest.builder().http_method(core.HttpMethod[verb]).uri(path).body(body)
    built.queries([(key, str(value)) for key, value in query.items()])
    built.headers({"Content-Type": "application/json; charset=utf-8"})
    built.token_types({core.AccessTokenType.TENANT} if token else set())
    return part("core.http").Transport.execute(config, built.build(), option)


class Connection:
    """The SDK has one event loop, so a process has one of these. An event is acknowledged once `on_event` returns."""

    def __init__(self, domain: str, app_id: str, secret: str, on_event: Callable[[bytes], None]) -> None:
        module = part("ws.client")
        module.requests = SimpleNamespace(post=partial(requests.post, timeout=TIMEOUT))  # it sets no limit itself
        handler = SimpleNamespace(_do_without_validation=on_event)
        # It would wait up to minutes to connect again, and its log holds the connection's ticket.
        self._client = module.Client(app_id, secret, part("core").LogLevel.CRITICAL, handler, domain, False)
        self._loop = module.loop
        self._loop.set_exception_handler(lambda *_: None)  # a lost connection shows in `is_open`
        self._pings: object = None
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def open(self, secret: str) -> None:
        self._client._app_secret = secret
        asyncio.run_coroutine_threadsafe(self._client._connect(), self._loop).result()
        self._pings = self._pings or asyncio.run_coroutine_threadsafe(self._client._ping_loop(), self._loop)

    @property
    def is_open(self) -> bool:
        return self._client._conn is not None
