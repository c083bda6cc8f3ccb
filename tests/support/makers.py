"""Anthropic's and OpenAI's login and model servers, on loopback. Clients reach them as their HTTPS_PROXY.

TLS ends here, and nothing is passed on. A refresh token works once, and only an access token in its life is taken.
"""

import base64
import json
import ssl
import threading
import time
from contextlib import suppress

import trustme

from wire_server import Plain, WireHandler, WireServer, obedient

FILES = {
    "claude": ".claude/.credentials.json",
    "codex": ".codex/auth.json",
    "opencode": ".local/share/opencode/auth.json",
}
_HOSTS = ("api.anthropic.com", "platform.claude.com", "chatgpt.com", "auth.openai.com")
_MODEL_PATHS = {"/v1/messages": "/v1/messages", "/backend-api/codex/responses": "/v1/responses"}


def _jwt(**claims):
    claims["https://api.openai.com/auth"] = {"chatgpt_plan_type": "plus", "chatgpt_account_id": "account"}
    parts = [json.dumps(part).encode() for part in ({"alg": "none"}, claims)]
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in [*parts, b"signature"])


class Maker(WireServer):
    def __init__(self, kind, folder, script=obedient):
        super().__init__(script)
        self.RequestHandlerClass = _Handler
        self.kind = kind
        self.file = folder / FILES[kind]
        self.lock = threading.Lock()
        self.renewals = []  # whether each was accepted
        self.issued = []
        self.lives = {}  # when each access token expires
        authority = trustme.CA()
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(*_HOSTS).configure_cert(self.tls)
        self.file.parent.mkdir(parents=True)
        authority.cert_pem.write_to_path(folder / "ca.pem")
        trusted = dict.fromkeys(
            ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE"), str(folder / "ca.pem")
        )
        routed = dict.fromkeys(("HTTPS_PROXY", "https_proxy"), self.url.removesuffix("/v1"))
        self.env = {"HOME": str(folder), "NO_PROXY": "", "no_proxy": "", **trusted, **routed}

    def issue(self, seconds):
        expires_at = int(time.time() + seconds)
        self.refresh_token = f"made-up-refresh-token-number-{len(self.issued)}"
        access_token = _jwt(exp=expires_at, number=len(self.issued))
        self.issued += [self.refresh_token, access_token]
        self.lives[access_token] = expires_at
        tokens = {"access_token": access_token, "refresh_token": self.refresh_token}
        return tokens | {"id_token": _jwt(email="a@example.test"), "expires_in": seconds}

    def log_in(self, seconds):
        """As the person does, with an access token that has so long to live."""
        tokens = self.issue(seconds)
        if self.kind == "codex":
            del tokens["expires_in"]
            login = {"auth_mode": "chatgpt", "tokens": tokens | {"account_id": "account"}}
            login["last_refresh"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        elif self.kind == "opencode":
            stored = {"type": "oauth", "access": tokens["access_token"], "refresh": tokens["refresh_token"]}
            login = {"openai": stored | {"expires": int(time.time() + seconds) * 1000}}
        else:
            stored = {"accessToken": tokens["access_token"], "refreshToken": tokens["refresh_token"]}
            stored |= {"expiresAt": int(time.time() + seconds) * 1000, "scopes": ["user:inference", "user:profile"]}
            login = {"claudeAiOauth": stored}
        self.file.write_text(json.dumps(login))


class _Handler(WireHandler):
    def do_CONNECT(self):
        self.begin(200, {})
        with suppress(OSError), self.server.tls.wrap_socket(self.connection, server_side=True) as inner:
            _Handler(inner, self.client_address, self.server)

    def do_GET(self):
        self.plain(Plain(404, "{}"))

    def do_POST(self):
        path = self.path.partition("?")[0]
        token = self.headers.get("authorization", "").removeprefix("Bearer ")
        if path in _MODEL_PATHS and self.server.lives.get(token, 0) > time.time():
            self.path = _MODEL_PATHS[path]
            return super().do_POST()
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode(errors="replace")
        if not path.endswith("/oauth/token"):
            return self.plain(Plain(401, json.dumps({"error": {"message": f"The token {token} has expired."}})))
        with self.server.lock:
            self.server.renewals.append(self.server.refresh_token in body)
            if not self.server.renewals[-1]:
                return self.plain(Plain(400, '{"error": "invalid_grant"}'))
            tokens = self.server.issue(28_800) | {"scope": "user:inference user:profile"}
        return self.plain(Plain(200, json.dumps(tokens)))
