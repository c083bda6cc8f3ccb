"""From what was said in a chat to trigger files. One message is one trigger, however often and however it comes."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace as altered

from msgspec.structs import replace

from dropline import fs
from dropline.channels import health, triggers
from dropline.channels.chat.service import Room, Said, Service
from dropline.channels.chat.settings import ChatSettings
from dropline.channels.protocol import Denied, Gone
from dropline.channels.triggers import Trigger
from dropline.errors import BadText
from dropline.line import Line
from dropline.recall.entries import task_of
from dropline.recall.threads import Threads
from dropline.task import speech
from dropline.task.document import digest
from dropline.task.record import Origin, thread_id
from dropline.task.speech import quoted
from dropline.text import ends_of

_MOST_QUOTED = 8000  # characters
_STRANGERS_KEPT = 7 * 86400


class Intake:
    """Each thread of execution needs its own, as it needs its own `Line`."""

    def __init__(self, line: Line, name: str, settings: ChatSettings, service: Service) -> None:
        self.line, self.name, self.settings, self.service = line, name, settings, service
        self.rooms: dict[str, Room] = {}
        self._note = line.prompts.notes("channel/notes")
        # The gate keeps no record under the event of a stranger whom it refuses, so those are marked here.
        self._strangers = health.folder_of(line.home) / f"{name}.strangers"

    def take(self, messages: Iterable[Said]) -> list[Trigger]:
        written = []
        for said in sorted(messages, key=lambda said: said.at):
            if trigger := self.trigger_for(said):
                written += triggers.write(self.line, [trigger], self.service.skew)
                if not self.settings.has_member(said.sender):
                    fs.write(self._strangers / digest(said.event), b"")
        return written

    def trigger_for(self, said: Said) -> Trigger | None:
        """None if it is no news, or none of our business."""
        settings, words = self.settings, self._words_of(said)
        if said.is_ours or not said.sender or not (words.strip() or said.files):
            return None
        if not settings.has_place(said.room) or (self._strangers / digest(said.event)).exists():
            return None
        room, thread = self.room(said.room), f"{said.room}/{said.root}"
        origin = Origin(self.name, said.event, thread, said.sender, addressed=room.is_direct, url=said.url)
        origin = replace(origin, private=room.is_private, room=said.room if room.is_private else "")
        trigger = Trigger(origin, words, said.at, said.files)
        is_member = settings.has_member(said.sender)
        if triggers.is_known(self.line, trigger):
            return self._after_edit(trigger, said.edited_at) if said.edited_at and is_member else None
        if not is_member:
            is_report = said.is_root and settings.candidates_from == "anyone" and settings.has_candidates_in(thread)
            return trigger if is_report or self.asks(trigger) else None
        return self._with_root(trigger, said) if self.asks(trigger) and not said.is_root else trigger

    def room(self, room: str) -> Room:
        if not (known := self.rooms.get(room)):
            known = self.rooms[room] = self.service.room(room)
        return known

    def asks(self, trigger: Trigger) -> bool:
        return trigger.origin.addressed or speech.addresses(trigger.words, self.settings.account)

    def forget_old_strangers(self) -> None:
        for mark in health.long_unchanged(self._strangers, _STRANGERS_KEPT):
            mark.unlink(missing_ok=True)

    def _words_of(self, said: Said) -> str:
        return quoted(self._note("unreadable", kind=said.unreadable)) if said.unreadable else said.words

    def _with_root(self, trigger: Trigger, said: Said) -> Trigger:
        """A request points at its thread's first message, which may be a stranger's or older than the channel."""
        if speech.command_in(trigger.words, self.settings.account) or self._has_open_ticket(trigger.origin):
            return trigger
        with suppress(Gone, Denied):
            for root in (each for each in self.service.thread(said.room, said.root) if each.is_root):
                known = Trigger(replace(trigger.origin, event=root.event), "", 0)
                if not (self.settings.has_member(root.sender) and triggers.is_known(self.line, known)):
                    text = ends_of(self._words_of(root), _MOST_QUOTED)
                    quote = quoted(self._note("thread_root", sender=root.sender, text=text))
                    files = (*trigger.attachments, *root.files)
                    return altered(trigger, words=f"{trigger.words}\n\n{quote}", attachments=files)
        return trigger

    def _after_edit(self, now: Trigger, at: float) -> Trigger | None:
        """An edit that brings the agent in is a request. One to a request is background for its ticket."""
        with self.line.ledger.lock():
            record = triggers.record_of(self.line.home, now.origin)
            try:
                task = task_of(self.line.home, record) if record else self.line.ledger.read(now.place)
            except (FileNotFoundError, BadText):
                return None
        # What was added to the words, such as the list of attachments, is quoted.
        before, words = task.words.strip() if task else "", now.words.strip()
        if not task or before == words or before.startswith(f"{words}\n\n> "):
            return None
        if not self.asks(altered(now, words=before)):
            asked = replace(now.origin, event=f"{now.origin.event}:asked")
            return altered(now, origin=asked, at=at) if self.asks(now) else None
        if record and record.ended and not self._has_open_ticket(now.origin):
            return None
        origin = replace(now.origin, event=f"{now.origin.event}:edit:{digest(words)[:8]}", addressed=False)
        return Trigger(origin, quoted(self._note("message_edited", text=words)), at)

    def _has_open_ticket(self, origin: Origin) -> bool:
        tickets = Threads(self.line.home).tickets(thread_id(origin.source, origin.thread))
        return any(not ticket.ended for ticket in tickets)
