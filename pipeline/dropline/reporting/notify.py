"""Tell the operator what needs them: each need once, in batches and outside the quiet hours, and the digest when due.

A message is recorded as told before it is sent, and that is taken back if the service refuses it. After a crash in
between, the next message says that one may be lost. Each service has its own record, so one that is down neither
holds up another nor makes it get anything twice.
"""

import fcntl
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from dropline.config.features import NotifySettings
from dropline.home import DONE, ERROR, GATED, INBOX, ROUTED, WORKING
from dropline.leaks import Leaks
from dropline.reporting import digest, notify_state, render
from dropline.reporting.digest import HomeSnapshot
from dropline.reporting.notify_state import NotifyState
from dropline.reporting.render import cut
from dropline.reporting.services import Message, Service, services_in
from dropline.scheduler.liveness import scheduler_status
from dropline.store import journal
from dropline.store.store import Store
from dropline.task.record import OPERATOR, End, Record
from dropline.task.states import WaitReason
from dropline.util import clock
from dropline.util.errors import ConfigError, Transient
from dropline.util.text import counted
from dropline.util.timetable import Timetable, zone

_MOST_LINES = 12
_LINE = 200
_LINE_WITH_ADVICE = 1600  # an alert or an incident ends with what to do
_FORGET = 600  # an editor takes a file away for a moment, and its return needs no message
_INCIDENT_AGE = 86400  # for one that has cleared
_RETRY, _LONGEST_RETRY = 15, 900
_WHILE_ANOTHER_SENDS = 2
_BEFORE_RESULT = (INBOX, GATED, ROUTED, WORKING)


@dataclass(frozen=True)
class Need:
    key: str
    kind: str  # what the title counts it as
    text: str

    @property
    def line(self) -> str:
        return cut(self.text, _LINE_WITH_ADVICE if self.kind in ("alert", "incident") else _LINE)


def needs_in(snapshot: HomeSnapshot) -> list[Need]:
    """The most useful first. The operator is not told of what they did themselves."""
    needs = [Need(f"alert:{alert.key}", "alert", alert.text) for alert in snapshot.alerts if alert.key]
    for each in sorted(snapshot.incidents, key=lambda incident: not incident.needs_person):
        if not each.has_own_notification and (not each.cleared or each.cleared > snapshot.now - _INCIDENT_AGE):
            needs.append(Need(f"incident:{each.key}", "incident", render.incident_text(each)))
    for item in digest.build(snapshot).needs:
        record = snapshot.records.get(item.id)
        if record and record.folder == item.folder and not _is_operators_doing(record):
            kind = _kind_of(item)
            label = "to review: " if item.folder == DONE else ""
            text = f"{item.file} ({item.id}): {label}{render.about(item)}"
            needs.append(Need(f"{item.id}:{kind}:{record.moved}", kind, text))
    return needs


def _is_operators_doing(record: Record) -> bool:
    if isinstance(record.status, End):
        return record.status.by.startswith(OPERATOR)
    return record.wait_reason is WaitReason.STOPPED and not record.stopped_by


def _kind_of(item: digest.Item) -> str:
    if item.folder == DONE:
        return "to review"
    if item.folder == ERROR:
        return "failed"
    return "question" if item.state == "question" else "held"


def with_needs(state: NotifyState, needs: Sequence[Need], now: float) -> NotifyState:
    """With what has gone forgotten, the wait for what is new begun, and no time left in the future."""
    keys = {need.key for need in needs}
    told = {key: 0 if key in keys else min(missed or now, now) for key, missed in state.told.items()}
    told = {key: missed for key, missed in told.items() if not missed or now - missed < _FORGET}
    gathering = min(state.gathering or now, now) if state.sending or not keys <= told.keys() else 0
    return replace(state, told=told, gathering=gathering, sent=min(state.sent, now), failed=min(state.failed, now))


def retry_time(state: NotifyState) -> float:
    return state.failed + clock.backoff(state.failures, _RETRY, _LONGEST_RETRY) if state.failures else 0


def send_time(state: NotifyState, settings: NotifySettings, snapshot: HomeSnapshot, *, is_urgent: bool) -> float | None:
    """A message waits for more needs only while more may come, and follows another within `batch` only if urgent."""
    if not state.gathering:
        return None
    at = max(snapshot.now, retry_time(state))
    if not is_urgent:
        at = max(at, state.sent + settings.batch)
        if any(row.place.folder in _BEFORE_RESULT and not row.entry.waiting for row in snapshot.rows):
            at = max(at, state.gathering + settings.batch)
    return after_quiet(settings, at)


def after_quiet(settings: NotifySettings, moment: float) -> float:
    minutes = settings.quiet_minutes
    if not minutes:
        return moment
    (start, end), local = minutes, datetime.fromtimestamp(moment, zone(settings.timezone))
    minute = local.hour * 60 + local.minute
    if (minute - start) % 1440 >= (end - start) % 1440:
        return moment
    over = local.replace(second=0, microsecond=0) + timedelta(minutes=(end - minute) % 1440)
    return max(over.replace(fold=local.fold).timestamp(), moment + 1)


def message_for(state: NotifyState, needs: Sequence[Need]) -> Message:
    new = [need for need in needs if need.key not in state.told]
    parts = []
    for kind in dict.fromkeys(need.kind for need in new):
        number = sum(need.kind == kind for need in new)
        parts.append(counted(number, kind) if kind in ("alert", "incident", "question") else f"{number} {kind}")
    lines = [need.line for need in new[:_MOST_LINES]]
    if len(new) > _MOST_LINES:
        lines.append(f"and {len(new) - _MOST_LINES} more: see `dropline digest`")
    return Message(", ".join(parts) or "a message may be lost", "\n".join([*lines, *lost_message_warning(state)]))


def lost_message_warning(state: NotifyState) -> list[str]:
    """No service can be asked whether it has a message, so one that a crash cut short is named and not repeated."""
    return [f'The message "{state.sending}" may not have reached you: see `dropline digest`.'] if state.sending else []


def flush(store: Store, now: float | None = None) -> float | None:
    """Send whatever is due, and return when more will be. Any process may call this, at any time.

    A service's fault is recorded and tried again later, never raised. `OSError` means that state/ is unusable.
    """
    settings = store.config.notify
    if not settings:
        return None
    now = time.time() if now is None else now
    folder = notify_state.path_of(store.home).parent
    if not folder.is_dir():
        store.home.create()
        folder.mkdir(exist_ok=True)
    lock = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return now + _WHILE_ANOTHER_SENDS
        notifier = _Notifier(store, settings, digest.gather(store.home, store.config, now=now))
        return min((at for service in services_in(settings) for at in notifier.serve(service) if at), default=None)
    finally:
        os.close(lock)


def send_now(store: Store, service: Service, message: Message) -> None:
    """Whatever the hour, and with no record kept. Raises what went wrong."""
    titled = Message(f"Dropline ({store.home.root.name}): {message.title}", message.body)
    service.send(titled, Leaks.of(store.config))


def digest_message(store: Store, since: float, now: float | None = None) -> Message:
    account = digest.build(digest.gather(store.home, store.config, since, now))
    account = digest.reworded(account, Leaks.of(store.config).blocked)  # before any line is shortened
    lines = render.digest_lines(account, zone(store.config.notify.timezone if store.config.notify else ""))
    return Message(f"digest: {render.headline(account)}", "\n".join(lines))


class _Notifier:
    def __init__(self, store: Store, settings: NotifySettings, snapshot: HomeSnapshot) -> None:
        self.store, self.settings, self.snapshot, self.now = store, settings, snapshot, snapshot.now
        self.needs = needs_in(snapshot)
        named = {service.name for service in services_in(settings)}
        self.states = {name: each for name, each in notify_state.load(store.home).items() if name in named}

    def serve(self, service: Service) -> Sequence[float | None]:
        """Returns the times at which something will be due."""
        try:
            service.url()
        except ConfigError as error:
            if not service.is_file:
                # Not recorded as the service's fault: that would delay a process that does have the variable.
                self._lacks_variable(service, str(error))
                return ()
        self._save(service, with_needs(self.states.get(service.name, NotifyState()), self.needs, self.now))
        digest_at = self._serve_digest(service)
        state = self.states[service.name]
        if self._send_time(state) == self.now:
            self._send(service, message_for(state, self._blocked_needs()), state)
        return digest_at, self._send_time(self.states[service.name])

    def _send_time(self, state: NotifyState) -> float | None:
        # A pause may be what ends `run --until-idle`, and then nobody is left to tell of it.
        has_new_alert = any(need.kind == "alert" and need.key not in state.told for need in self.needs)
        return send_time(state, self.settings, self.snapshot, is_urgent=has_new_alert and self._ends_when_idle())

    def _ends_when_idle(self) -> bool:
        heartbeat = scheduler_status(self.store.home).live_heartbeat
        return bool(heartbeat and not heartbeat.runs_forever)

    def _serve_digest(self, service: Service) -> float | None:
        if not self.settings.digest:
            return None
        state, timetable = self.states[service.name], Timetable(self.settings.digest, self.settings.timezone)
        turn = timetable.turn(state.digest, self.now)
        if turn.due is None:
            self._save(service, replace(state, digest=turn.mark))
            return timetable.next(self.now)
        if self.now >= retry_time(state):
            since = state.digested if 0 < state.digested < self.now else self.now - digest.DEFAULT_PERIOD
            message = digest_message(self.store, since, self.now)
            message = Message(message.title, "\n".join([*lost_message_warning(state), message.body]))
            self._send(service, message, replace(state, digest=turn.mark, digested=self.now))
        return retry_time(self.states[service.name]) or timetable.next(self.now)

    def _send(self, service: Service, message: Message, then: NotifyState) -> None:
        before = self.states[service.name]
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
        state = self.states.get(service.name, NotifyState())
        if state.fault != fault:
            self._save(service, replace(state, fault=fault))
            self._remark(fault)

    def _save(self, service: Service, state: NotifyState) -> None:
        if self.states.get(service.name) != state:
            self.states[service.name] = state
            notify_state.save(self.store.home, self.states)

    def _remark(self, note: str, sent_to: str = "") -> None:
        self.store.ledger.echo(journal.remark(self.store.home, "notify", note, sent_to=sent_to))
