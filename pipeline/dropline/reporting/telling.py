"""What a notification service is owed, and when. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from dropline.config.features import NotifySettings
from dropline.home import DONE, ERROR, GATED, INBOX, ROUTED, WORKING
from dropline.reporting import digest, digest_text
from dropline.reporting.columns import cut
from dropline.reporting.home_snapshot import HomeSnapshot
from dropline.reporting.memo import Memo
from dropline.task.record import OPERATOR, End, Record
from dropline.task.states import WaitReason
from dropline.util import clock
from dropline.util.text import counted
from dropline.util.timetable import zone

_MOST_LINES = 12
_LINE = 200
_FORGET = 600  # an editor takes a file away for a moment, and its return needs no message
_INCIDENT_AGE = 86400  # for one that has cleared
_RETRY, _LONGEST_RETRY = 15, 900


@dataclass(frozen=True)
class Need:
    key: str
    kind: str  # what the title counts it as
    text: str


@dataclass(frozen=True)
class Message:
    title: str
    body: str


def needs_in(facts: HomeSnapshot) -> list[Need]:
    """The most useful first. The operator is not told of what they did themselves."""
    needs = [Need(f"alert:{alert.key}", "alert", alert.text) for alert in facts.alerts if alert.key]
    for each in sorted(facts.incidents, key=lambda incident: not incident.needs_person):
        if not each.has_own_notification and (not each.cleared or each.cleared > facts.now - _INCIDENT_AGE):
            needs.append(Need(f"incident:{each.key}", "incident", digest_text.incident_text(each)))
    for item in digest.build(facts).needs:
        record = facts.records.get(item.id)
        if record and record.folder == item.folder and not _is_operators_doing(record):
            kind = _kind_of(item)
            label = "to review: " if item.folder == DONE else ""
            text = f"{item.file} ({item.id}): {label}{digest_text.about(item)}"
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


def noting(memo: Memo, needs: Sequence[Need], now: float) -> Memo:
    """With what has gone forgotten, the wait for what is new begun, and no time left in the future."""
    keys = {need.key for need in needs}
    told = {key: 0 if key in keys else min(missed or now, now) for key, missed in memo.told.items()}
    told = {key: missed for key, missed in told.items() if not missed or now - missed < _FORGET}
    gathering = min(memo.gathering or now, now) if memo.sending or not keys <= told.keys() else 0
    return replace(memo, told=told, gathering=gathering, sent=min(memo.sent, now), failed=min(memo.failed, now))


def retry_time(memo: Memo) -> float:
    return memo.failed + clock.backoff(memo.failures, _RETRY, _LONGEST_RETRY) if memo.failures else 0


def send_time(memo: Memo, settings: NotifySettings, facts: HomeSnapshot) -> float | None:
    """A message waits for company only while more may come, and never follows another within `batch`."""
    if not memo.gathering:
        return None
    is_busy = any(facts.counts[folder] for folder in (INBOX, GATED, ROUTED, WORKING))
    at = max(facts.now, memo.gathering + settings.batch * is_busy, memo.sent + settings.batch, retry_time(memo))
    return after_quiet(settings, at)


def after_quiet(settings: NotifySettings, moment: float) -> float:
    if not (minutes := settings.quiet_minutes):
        return moment
    (start, end), local = minutes, datetime.fromtimestamp(moment, zone(settings.timezone))
    minute = local.hour * 60 + local.minute
    if (minute - start) % 1440 >= (end - start) % 1440:
        return moment
    over = local.replace(second=0, microsecond=0) + timedelta(minutes=(end - minute) % 1440)
    return max(over.replace(fold=local.fold).timestamp(), moment + 1)


def news(memo: Memo, needs: Sequence[Need]) -> Message:
    new = [need for need in needs if need.key not in memo.told]
    parts = []
    for kind in dict.fromkeys(need.kind for need in new):
        number = sum(need.kind == kind for need in new)
        parts.append(counted(number, kind) if kind in ("alert", "incident", "question") else f"{number} {kind}")
    lines = [cut(need.text, _LINE) for need in new[:_MOST_LINES]]
    if len(new) > _MOST_LINES:
        lines.append(f"and {len(new) - _MOST_LINES} more: see `dropline digest`")
    return Message(", ".join(parts) or "a message may be lost", "\n".join([*lines, *doubt(memo)]))


def doubt(memo: Memo) -> list[str]:
    """No service can be asked whether it has a message, so one that a crash cut short is named and not repeated."""
    return [f'The message "{memo.sending}" may not have reached you: see `dropline digest`.'] if memo.sending else []
