"""The patrol of the queues and of what lies outside the line. An outside fault is looked at until it clears."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress

from dropline import clock, fs
from dropline.channels import intake
from dropline.channels.base import fetched_channels
from dropline.folders import APPROVED, GATED, INBOX, ROUTED, WORKING, Folder
from dropline.home import Home
from dropline.limits import KIB, MIB
from dropline.line import Line
from dropline.patrol import incidents
from dropline.patrol.casebook import Casebook
from dropline.running import halt, presence, pulse
from dropline.running.identity import shift_of
from dropline.store import journal
from dropline.store.index import Card, Index
from dropline.store.outbox import Outbox

_RESERVE_BYTES = 256 * KIB
_JOURNAL_BYTES = 512 * KIB
_RESCAN_SECONDS = 10  # for the scheduler to act on a touched folder
_PROVIDER_ASKS = {
    "outage": "",
    "credit": "Add credit, and the tickets go on by themselves.",
    "unreachable": "Correct the model's `base_url` or start its server, and the tickets go on by themselves.",
}


def disk(line: Line, book: Casebook) -> None:
    """A reserve is given up when the disk fills, so that there is room to record that and to tell the operator."""
    status, reserve = os.statvfs(line.home.root), incidents.folder_of(line.home) / "reserve"
    free, least = status.f_bavail * status.f_frsize // MIB, line.config.patrol.disk_mb
    lacks_inodes = status.f_files > 0 and status.f_favail < 100
    # Not cleared at the very limit, or a disk that hovers there would be news each minute.
    if lacks_inodes or free < least * (1.25 if book.find("disk") else 1):
        reserve.unlink(missing_ok=True)
        left = f"room for {status.f_favail} more files" if lacks_inodes else f"{free} MiB left"
        ask = "Make room: `dropline archive` frees what ended tickets hold."
        book.report("disk", "", f"the disk of {line.home.root} is nearly full, with {left}", ask=ask)
    elif not reserve.exists():
        with suppress(OSError):
            fs.write(reserve, os.urandom(_RESERVE_BYTES))


def due_in(folder: Folder, cards: Mapping[Folder, Mapping[str, Card]], now: float, *, is_paused: bool) -> list[str]:
    """The files that have no reason to lie where they do."""

    def has_reason(card: Card) -> bool:
        return card.not_before > now if card.not_before else bool(card.waiting)

    if folder is ROUTED and (is_paused or cards[WORKING]):
        return []
    if folder is GATED and any(map(has_reason, cards[GATED].values())):  # the rest may be follow-ups to that one
        return []
    return sorted(name for name, card in cards[folder].items() if not has_reason(card))


def queues(line: Line, book: Casebook) -> None:
    home, config = line.home, line.config
    cards = {folder: Index(home, folder).refresh() for folder in (INBOX, GATED, ROUTED, WORKING, APPROVED)}
    if _is_stopped(home):
        return
    _providers(line, book, [*cards[GATED].values(), *cards[ROUTED].values()])
    left = {event.source: event for event in journal.Tail(home, _JOURNAL_BYTES).news() if event.source != event.target}
    for folder in cards:
        due = due_in(folder, cards, time.time(), is_paused=bool(halt.halted(home)))
        if folder is WORKING:
            due = [name for name in due if _is_orphan(home, cards[folder][name].id)]
        # A model may be judging the first in 2-gated, and a check running on the first in 6-approved.
        patience = config.stall + config.settle + (config.timeout if folder in (GATED, APPROVED) else 0)
        if not due or (lasted := book.lasted(f"queue {folder}", left.get(folder))) < patience:
            continue
        more = f" and {len(due) - 1} more" if due[1:] else ""
        fault = f"nothing has left {folder} for {clock.span(lasted)}, where {due[0]}{more} should have"
        if not presence.holder(home):
            book.report("queue", folder, fault, ask="No scheduler is running. Start `dropline run`.")
        elif not (known := book.find("queue", folder)):
            os.utime(home.folders[folder])
            book.report("queue", folder, fault, remedy="the scheduler is told to look again")
        else:
            is_hopeless = time.time() - known.opened > _RESCAN_SECONDS
            book.report("queue", folder, fault, ask="`dropline logs` and `dropline fsck` may say why." * is_hopeless)


def _is_orphan(home: Home, task_id: str) -> bool:
    return not (shift := shift_of(home, task_id)) or (shift.process.is_local and not shift.process.is_alive)


def _is_stopped(home: Home) -> bool:
    """What waits because a person stopped the line is no fault."""
    return pulse.was_stopped(home) and not presence.holder(home)


def _providers(line: Line, book: Casebook, cards: list[Card]) -> None:
    """A budget's pause is the operator's own wish. A provider's is a fault, which the line itself keeps probing."""
    reasons = {card.waiting: card.reason for card in cards if card.waiting in _PROVIDER_ASKS}
    for waiting, reason in reasons.items():
        if book.lasted(f"provider {waiting}") >= line.config.stall or book.find("provider", waiting):
            book.report("provider", waiting, f"tickets wait for a model: {reason}", ask=_PROVIDER_ASKS[waiting])


def channels(line: Line, book: Casebook) -> None:
    home, config = line.home, line.config
    problems = intake.fetch_problems(home)
    for name in () if _is_stopped(home) else fetched_channels(config):
        fetched, problem = intake.fetched_at(home, name), problems.get(name, "")
        if not fetched and not problem and not presence.holder(home):
            continue  # nobody has tried yet
        patience = config.stall + (0 if problem else 2 * config.channels[name].poll)
        if book.lasted(f"channel {name}", fetched) >= patience:
            since = f"since {clock.stamp(fetched)}" if fetched else "yet"
            fault = f"the channel {name} has not been fetched {since}{f': {problem}' if problem else ''}"
            book.report("channel", name, fault, ask="`dropline doctor` tries its login.")


def outbox(line: Line, book: Casebook) -> None:
    box = Outbox(line.home)
    waiting = [] if _is_stopped(line.home) else box.waiting()[0]
    for name, oldest in {message.to.source: message for message in reversed(waiting)}.items():
        if (lasted := book.lasted(f"outbox {name}", oldest.key)) >= line.config.stall:
            why = f": {receipt.fault}" if (receipt := box.receipt(oldest)) and receipt.fault else ""
            fault = f"a message to {name} about {oldest.about} has waited for {clock.span(lasted)}{why}"
            book.report("outbox", name, fault, ask="It is kept, and tried again. `dropline doctor` tries the login.")
    if any(box.folder.glob("*.trouble")):
        book.report("outbox", "", "a message failed, or may not have arrived", ask="`dropline status` says which.")
