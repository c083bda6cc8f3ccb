"""Mail servers on loopback: aiosmtpd, and a stand-in for IMAP that knows only what a reader needs.

tests/real has Dovecot behind the same methods.
"""

import imaplib
import re
import socket
import socketserver
import ssl
import time
from contextlib import suppress
from datetime import UTC, datetime
from email import message_from_bytes, policy

import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

import servers

AGENT, PASSWORD = "dropline@example.com", "correct horse 9"


class Authority:
    def __init__(self, folder):
        authority = trustme.CA()
        self.path, self.key_and_chain = folder / "ca.pem", folder / "server.pem"
        authority.cert_pem.write_to_path(self.path)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(self.key_and_chain)
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.context.load_cert_chain(self.key_and_chain)


class Smtp:
    """`mishaps` has, for "RCPT" or "DATA", what happens the next times: an answer, or "drop"."""

    def __init__(self, authority, *, starttls=False):
        self.taken, self.mishaps, self.port = [], {"RCPT": [], "DATA": []}, servers.free_port()
        self.url = f"{'smtp' if starttls else 'smtps'}://127.0.0.1:{self.port}"
        self._options = {"tls_context": authority.context} if starttls else {"ssl_context": authority.context}
        self._options["auth_require_tls"] = starttls
        self.start()

    def start(self):
        self._server = Controller(
            self,
            hostname="127.0.0.1",
            port=self.port,
            ready_timeout=30,
            server_hostname="smtp.example.com",
            authenticator=self._log_in,
            **self._options,
        )
        self._server.start()

    def stop(self):
        self._server.stop()

    def _log_in(self, server, session, envelope, mechanism, given):
        return AuthResult(success=tuple(given) == (AGENT.encode(), PASSWORD.encode()), handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        mishap = self.mishaps["RCPT"].pop(0) if self.mishaps["RCPT"] else ""
        if mishap == "drop":
            server.transport.abort()
        envelope.rcpt_tos.append(address)
        return mishap or ("250 OK" if session.authenticated else "530 log in first")

    async def handle_DATA(self, server, session, envelope):
        mishap = self.mishaps["DATA"].pop(0) if self.mishaps["DATA"] else ""
        if mishap in ("", "drop"):
            mail = message_from_bytes(envelope.original_content, policy=policy.default)
            mail.envelope_to, mail.text = envelope.rcpt_tos, mail.get_content().replace("\r\n", "\n").removesuffix("\n")
            self.taken.append(mail)
        if mishap == "drop":
            server.transport.abort()
        return mishap or "250 OK"


class Imap:
    def __init__(self, authority, folder):
        self.authority, self.port, self.validity, self.mails = authority, servers.free_port(), 1, {}
        self.url = f"imaps://127.0.0.1:{self.port}"
        self.reads_before_drop = None
        self.wants_id = False  # before it opens a folder; otherwise it does not know the command
        self._uid, self._idlers = 0, []
        self.start()

    def start(self):
        self._server = _Listener(("127.0.0.1", self.port), lambda client, *_: self._serve(client))
        servers.start(self._server)

    def stop(self):
        servers.stop(self._server)

    def deliver(self, raw, arrived=None):
        self._uid += 1
        self.mails[self._uid] = (raw, arrived or time.time())
        for idler in self._idlers:
            with suppress(OSError):
                idler.sendall(b"* %d EXISTS\r\n" % len(self.mails))

    def renumber(self, arrived=None):
        mails, self.mails, self._uid, self.validity = self.mails, {}, 0, self.validity + 1
        for raw, at in mails.values():
            self.deliver(raw, arrived or at)

    def delete_all(self):
        self.mails = {}

    def _serve(self, client):
        with suppress(OSError), self.authority.context.wrap_socket(client, server_side=True) as peer:
            peer.sendall(b"* OK ready\r\n")
            is_named = False
            for line in peer.makefile("rb"):
                tag, _, command = line.decode().strip().partition(" ")
                if command.startswith("ID ("):
                    is_named = True
                    peer.sendall(f"* ID NIL\r\n{tag} OK done\r\n".encode() if self.wants_id else b"* BYE\r\n")
                elif command.startswith("EXAMINE") and self.wants_id and not is_named:
                    peer.sendall(f"{tag} NO EXAMINE Unsafe Login\r\n".encode())
                elif command == "IDLE":
                    peer.sendall(b"+ idling\r\n")
                    self._idlers.append(peer)
                elif (answer := self._answer(command)) is None:
                    peer.sendall(f"{tag} NO refused\r\n".encode())
                else:
                    peer.sendall(answer + f"{tag} OK done\r\n".encode())

    def _answer(self, command):
        mails = dict(self.mails)
        uids = list(mails)
        match command.split():
            case ["CAPABILITY"]:
                return b"* CAPABILITY IMAP4rev1 IDLE%s\r\n" % (b" ID" if self.wants_id else b"")
            case ["LOGIN", *_] if command == f'LOGIN "{AGENT}" "{PASSWORD}"':
                return b""
            case ["LOGOUT"]:
                return b"* BYE\r\n"
            case ["EXAMINE", '"INBOX"']:
                return b"* %d EXISTS\r\n* OK [UIDVALIDITY %d] .\r\n" % (len(uids), self.validity)
            case ["UID", "SEARCH", "SINCE", day]:
                start = datetime.strptime(day, "%d-%b-%Y").replace(tzinfo=UTC).timestamp()
                found = [uid for uid in uids if mails[uid][1] >= start]
            case ["UID", "SEARCH", "UID", span]:
                found = [uid for uid in uids if uid >= int(span.removesuffix(":*"))] or uids[-1:]
            case ["UID", "SEARCH", span]:
                found = uids[int(span.removesuffix(":*")) - 1 :]
            case ["UID", "FETCH", uid, *_]:
                return self._fetch(*mails[int(uid)], command) if int(uid) in mails else b""
            case _:
                return None
        return f"* SEARCH {' '.join(map(str, found))}\r\n".encode()

    def _fetch(self, raw, arrived, command):
        if self.reads_before_drop is not None:
            self.reads_before_drop = self.reads_before_drop - 1 if self.reads_before_drop else None
            if self.reads_before_drop is None:
                raise ConnectionResetError
        part, most = re.search(r"BODY\.PEEK\[(\w*)\]<0\.(\d+)>", command).groups()
        data = (raw.partition(b"\r\n\r\n")[0] + b"\r\n\r\n" if part else raw)[: int(most)]
        facts = f"INTERNALDATE {imaplib.Time2Internaldate(arrived)} BODY[{part}]<0> {{{len(data)}}}"
        return f"* 1 FETCH ({facts}\r\n".encode() + data + b")\r\n"


class _Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def get_request(self):
        client, address = super().get_request()
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return client, address
