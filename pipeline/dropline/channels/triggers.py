"""A message on its way in: the file that a fetcher writes, and whether the line has had it before."""

import os
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace

from msgspec.structs import asdict

from dropline import fs
from dropline.channels import enclosures
from dropline.channels.enclosures import Attachment
from dropline.folders import INBOX
from dropline.home import Home, Place
from dropline.line import Line
from dropline.recall.threads import Threads
from dropline.store import attachments, records
from dropline.store.task import operator
from dropline.task.header import Header
from dropline.task.record import Origin, Record, thread_id
from dropline.task.speech import quoted

_COMMAND = re.compile(rb"(?im)^(?:(?:@\S+\s+)?/(?:stop|approve|reject|retry|status)|@\S+\s+stop)\b")
_THREAD = re.compile(rb"\nthread:.*\n")
_ID = re.compile(rb"\nid: ([a-z2-9]{8})\n")
_MOST_EARLIER = 256


@dataclass(frozen=True)
class Trigger:
    origin: Origin
    words: str
    at: float  # when it was said, on the channel's clock
    attachments: Sequence[Attachment] = ()

    @property
    def place(self) -> Place:
        """Where the event's name is long or would lose characters, its id keeps two events apart."""
        source, event = self.origin.source, self.origin.event
        number = re.search(r"#\d{1,12}$", self.origin.thread)
        name = re.sub(r"[^\w.]+", "-", f"{source}{number[0] if number else ''}-{event[:60]}", flags=re.ASCII)
        is_plain = re.fullmatch(r"[\w.:]{1,60}", event, re.ASCII) and source.isascii()
        return Place(INBOX, f"{name.lstrip('.-')}{'' if is_plain else f'-{next(self.origin.task_ids())}'}.md")


def is_same_event(record: Record, origin: Origin) -> bool:
    return record.origin is not None and (record.origin.source, record.origin.event) == (origin.source, origin.event)


def record_of(home: Home, origin: Origin) -> Record | None:
    for task_id in origin.task_ids():
        if not (record := records.load(home, task_id)) or is_same_event(record, origin):
            return record
    return None


def is_known(line: Line, trigger: Trigger) -> bool:
    with line.ledger.lock():
        return os.path.exists(line.home.path(trigger.place)) or record_of(line.home, trigger.origin) is not None


def command_with_thread(home: Home, arrival: Place, backlog: Iterable[Place]) -> list[Place]:
    """If a glance finds a command: the file, after what its thread said before. A stop must not pass its request."""
    start = start_of(home, arrival)
    if not _COMMAND.search(start):
        return []
    thread = _THREAD.search(start)
    earlier = [place for place in backlog if thread and thread[0] in start_of(home, place)]
    return [*earlier[-_MOST_EARLIER:], arrival]


def glimpse(home: Home, place: Place) -> Record | None:
    """The record of the file here, without the lock and without parsing it. None unless that is plain."""
    stamped = _ID.search(start_of(home, place))
    record = next(records.among(home, [stamped[1].decode()]), None) if stamped else None
    return record if record and record.place == place else None


def start_of(home: Home, place: Place) -> bytes:
    with suppress(OSError):
        descriptor = os.open(home.path(place), os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            return os.read(descriptor, 4096)
        finally:
            os.close(descriptor)
    return b""


def write(line: Line, triggers: Sequence[Trigger], skew: float = 0) -> list[Trigger]:
    """Put those that are new in the inbox, durably and in the order in which they were said.

    `skew` is how far the channel's clock is ahead of ours.
    """
    home, written, last = line.home, [], 0.0
    for trigger in sorted(triggers, key=lambda trigger: trigger.at):
        if is_known(line, trigger):
            continue
        last = max(min(trigger.at - skew, time.time()), last + 0.00001)
        whole = _with_attachments_saved(line, trigger, last)
        with _writing(home, trigger):
            if not is_known(line, trigger):
                _drop(home, whole, last)
                written.append(trigger)
    fs.sync([home.folders[INBOX]])
    return written


def write_for_operator(line: Line, trigger: Trigger) -> bool:
    """The operator asks for this one by name, which authorises it as moving it to the inbox would."""
    with _writing(line.home, trigger), line.ledger.lock():
        if is_known(line, trigger):
            return False
        _drop(line.home, trigger, time.time())
        task_id = next(each for each in trigger.origin.task_ids() if not records.load(line.home, each))
        person = operator(os.getuid())
        facts = {"id": task_id, "sent_by": person, "asked_by": person, "admitted": "explicit"}
        return line.ledger.apply(line.ledger.read(trigger.place).amend(f"imported by {person}", **facts)) is not None


def _writing(home: Home, trigger: Trigger) -> AbstractContextManager[object]:
    """A live connection and a fetch may have the same message at the same moment."""
    from filelock import FileLock  # here, so that the scheduler goes without it

    return FileLock(home.locks / f"write-{trigger.origin.source}.lock")


def _with_attachments_saved(line: Line, trigger: Trigger, at: float) -> Trigger:
    origin = trigger.origin
    if not trigger.attachments or not (settings := line.config.channels.get(origin.source)):
        return trigger
    # What the gate will refuse for its sender or place leaves nothing on our disk.
    is_report = (
        settings.candidates_from == "anyone"
        and settings.has_candidates_in(origin.thread)
        and not Threads(line.home).exists(thread_id(origin.source, origin.thread))
    )
    if settings.has_place(origin.thread) and (settings.has_member(origin.sender) or (is_report and origin.sender)):
        saved, left_out = enclosures.save(attachments.folder_of(line.home, origin), trigger.attachments, settings, at)
        listing = line.prompts.render("channel/notes", note="attached", saved=saved, left_out=left_out)
    else:
        listing = line.prompts.render("channel/notes", note="not_heard", count=len(trigger.attachments))
    return replace(trigger, words=f"{trigger.words}\n\n{quoted(listing)}".lstrip("\n"))


def _drop(home: Home, trigger: Trigger, at: float) -> None:
    keys = {key: "true" if value is True else value for key, value in asdict(trigger.origin).items()}
    keys["recipients"] = list(trigger.origin.recipients)
    draft = home.state / "channels" / f".{trigger.origin.source}.draft"
    fs.write(draft, f"{Header().render(keys)}{trigger.words}\n".encode(errors="replace"))
    os.utime(draft, (at, at))
    fs.sync([draft])
    fs.rename_new(draft, home.path(trigger.place))
