"""Tell the operator what needs them: each need once, in batches and outside the quiet hours, and the digest when due.

A message is recorded as told before it is sent, and that is taken back if the service refuses it. After a crash in
between, the next message says that one may be lost. Each service has its own record, so one that is down neither
holds up another nor makes it hear anything twice.
"""

import fcntl
import os
import time
from collections.abc import Sequence

from msgspec.structs import replace

from dropline.config.features import NotifySettings
from dropline.leaks import Leaks
from dropline.reporting import digest, digest_text, home_snapshot, memo, telling
from dropline.reporting.home_snapshot import HomeSnapshot
from dropline.reporting.memo import Memo
from dropline.reporting.services import Service, services_in
from dropline.reporting.telling import Message, Need
from dropline.store import journal
from dropline.store.store import Store
from dropline.util.errors import ConfigError, Transient
from dropline.util.timetable import Timetable, zone

_WHILE_ANOTHER_SENDS = 2


def flush(store: Store, now: float | None = None) -> float | None:
    """Send whatever is due, and return when more will be. Any process may call this, at any time.

    A service's fault is recorded and tried again later, never raised. `OSError` means that state/ is unusable.
    """
    if not (settings := store.config.notify):
        return None
    now = time.time() if now is None else now
    if not (folder := memo.path_of(store.home).parent).is_dir():
        store.home.create()
        folder.mkdir(exist_ok=True)
    lock = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return now + _WHILE_ANOTHER_SENDS
        teller = _Teller(store, settings, home_snapshot.gather(store.home, store.config, now=now))
        return min((at for service in services_in(settings) for at in teller.serve(service) if at), default=None)
    finally:
        os.close(lock)


def send_now(store: Store, service: Service, message: Message) -> None:
    """Whatever the hour, and with no record kept. Raises what went wrong."""
    titled = Message(f"Dropline ({store.home.root.name}): {message.title}", message.body)
    service.send(titled, Leaks.of(store.config))


def digest_message(store: Store, since: float, now: float | None = None) -> Message:
    account = digest.build(home_snapshot.gather(store.home, store.config, since, now))
    account = digest.reworded(account, Leaks.of(store.config).blocked)  # before any line is shortened
    lines = digest_text.text_of(account, zone(store.config.notify.timezone if store.config.notify else ""))
    return Message(f"digest: {digest_text.headline(account)}", "\n".join(lines))


class _Teller:
    def __init__(self, store: Store, settings: NotifySettings, standing: HomeSnapshot) -> None:
        self.store, self.settings, self.standing, self.now = store, settings, standing, standing.now
        self.needs = telling.needs_in(standing)
        named = {service.name for service in services_in(settings)}
        self.memos = {name: each for name, each in memo.load(store.home).items() if name in named}

    def serve(self, service: Service) -> Sequence[float | None]:
        """Returns the times at which something will be due."""
        try:
            service.url()
        except ConfigError as error:
            if not service.is_file:
                # Not recorded as the service's fault: that would delay a process that does have the variable.
                self._lacks_variable(service, str(error))
                return ()
        self._save(service, telling.noting(self.memos.get(service.name, Memo()), self.needs, self.now))
        digest_at = self._serve_digest(service)
        if telling.send_time(known := self.memos[service.name], self.settings, self.standing) == self.now:
            self._send(service, telling.news(known, self._blocked_needs()), known)
        return digest_at, telling.send_time(self.memos[service.name], self.settings, self.standing)

    def _serve_digest(self, service: Service) -> float | None:
        if not self.settings.digest:
            return None
        known, timetable = self.memos[service.name], Timetable(self.settings.digest, self.settings.timezone)
        turn = timetable.turn(known.digest, self.now)
        if turn.due is None:
            self._save(service, replace(known, digest=turn.mark))
            return timetable.next(self.now)
        if self.now >= telling.retry_time(known):
            since = known.digested if 0 < known.digested < self.now else self.now - digest.DEFAULT_PERIOD
            message = digest_message(self.store, since, self.now)
            message = Message(message.title, "\n".join([*telling.doubt(known), message.body]))
            self._send(service, message, replace(known, digest=turn.mark, digested=self.now))
        return telling.retry_time(self.memos[service.name]) or timetable.next(self.now)

    def _send(self, service: Service, message: Message, then: Memo) -> None:
        before = self.memos[service.name]
        told = then.told | dict.fromkeys((need.key for need in self.needs), 0.0)
        then = replace(then, told=told, gathering=0, sent=self.now, sending="", fault="", failures=0, failed=0)
        self._save(service, replace(then, sending=before.sending or message.title))
        try:
            send_now(self.store, service, message)
        except (ConfigError, Transient) as error:
            self._save(service, replace(before, fault=str(error), failures=before.failures + 1, failed=self.now))
            if str(error) != before.fault:
                self._remark(f"{str(error).removeprefix('notify: ')} It will be tried again.")
        else:
            self._save(service, then)
            self._remark(f"sent to {service.name}: {message.title}", sent_to=service.name)

    def _blocked_needs(self) -> list[Need]:
        """Before any line is shortened, since half a secret would not be recognised."""
        leaks = Leaks.of(self.store.config)
        return [Need(need.key, need.kind, leaks.blocked(need.text)) for need in self.needs]

    def _lacks_variable(self, service: Service, fault: str) -> None:
        if (known := self.memos.get(service.name, Memo())).fault != fault:
            self._save(service, replace(known, fault=fault))
            self._remark(fault)

    def _save(self, service: Service, known: Memo) -> None:
        if self.memos.get(service.name) != known:
            self.memos[service.name] = known
            memo.save(self.store.home, self.memos)

    def _remark(self, note: str, sent_to: str = "") -> None:
        self.store.ledger.echo(journal.remark(self.store.home, "notify", note, sent_to=sent_to))
