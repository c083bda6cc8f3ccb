"""What every request passes first: the host, the token and the origin of a write. It also sets each reply's policy."""

import hmac
import re
import secrets
from collections.abc import Callable

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port, since an SSH tunnel may end on another.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_WITHOUT_DATA = re.compile(r"/healthz|/static/[\w-]+\.\w+")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # with no-referrer, a browser hides the origin of our own forms too
    "X-Content-Type-Options": "nosniff",
}


class Keys:
    def __init__(self, token: str = "") -> None:
        self.token = token or secrets.token_urlsafe(24)
        # A browser shows its cookies to every port of a host, so this one only reads and does not give the token away.
        self.cookie = hmac.new(self.token.encode(), b"cookie", "sha256").hexdigest()
        self._single_use = ""

    def single_use(self) -> str:
        """For a browser's command line, which other users of the machine can read."""
        self._single_use = secrets.token_urlsafe(24)
        return self._single_use

    def fit(self, given: str) -> bool:
        return _is_same(given, self.token)

    def let_in(self, given: str) -> bool:
        if self._single_use and _is_same(given, self._single_use):
            self._single_use = ""
            return True
        return self.fit(given)


class Guard:
    """Wraps the whole application, so that its error pages get the policy too."""

    def __init__(self, app: ASGIApp, keys: Keys, locked: Callable[[], Response]) -> None:
        self.app, self.keys, self.locked = app, keys, locked

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers["Cache-Control"] = "no-cache" if scope["path"].startswith("/static/") else "no-store"
            await send(message)

        await (self._answer(Request(scope)) or self.app)(scope, receive, send_with_policy)

    def _answer(self, request: Request) -> Response | None:
        """None lets the request through."""
        host, path, is_read = request.headers.get("host", ""), request.scope["path"], request.method in ("GET", "HEAD")
        if not _LOOPBACK.fullmatch(host):
            return PlainTextResponse("The panel answers only as 127.0.0.1 or localhost.\n", 403)
        # A cookie's SameSite does not tell ports apart, so a page of another local server would pass it.
        if not is_read and request.headers.get("origin") != f"http://{host}":
            return PlainTextResponse("A change must come from the panel's own pages.\n", 403)
        if is_read and _WITHOUT_DATA.fullmatch(path):
            return None
        cookie = f"dropline-{request.scope['server'][1]}"  # so that two panels do not sign each other out
        if is_read and self.keys.let_in(request.query_params.get("token", "").strip()):
            rest = request.url.remove_query_params("token")
            # The page's script keeps the token for its forms, in storage that no other port can read.
            response = RedirectResponse(f"{rest}#token={self.keys.token}", 303)
            response.set_cookie(cookie, self.keys.cookie, httponly=True, samesite="lax")
            return response
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        has_cookie = _is_same(request.cookies.get(cookie, ""), self.keys.cookie)
        if has_cookie or (scheme.lower() == "bearer" and self.keys.fit(bearer)):
            return None
        return self.locked()


def _is_same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())
