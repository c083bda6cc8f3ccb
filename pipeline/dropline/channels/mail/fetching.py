"""One fetch of a mailbox: each new mail becomes a trigger file, and only then does the cursor pass it."""

import time
from dataclasses import replace

import msgspec

from dropline import fs
from dropline.channels import health, triggers
from dropline.channels.kinds.calendar import calendar_for
from dropline.channels.kinds.mail import MailSettings
from dropline.channels.mail import headers, intake
from dropline.channels.mail.chains import Chains, Note
from dropline.channels.mail.headers import Heading
from dropline.channels.mail.intake import Letter
from dropline.channels.mail.link import Link
from dropline.channels.mail.mailbox import Delivery, Mailbox
from dropline.channels.protocol import Fetcher
from dropline.channels.triggers import Trigger
from dropline.limits import MIB
from dropline.line import Line
from dropline.store import journal

_DAY = 86400
_LONGEST_WAY = 6 * _DAY  # servers give up on a mail after five days
_REMEMBERED = _LONGEST_WAY + 3 * _DAY  # SINCE counts whole days, in the server's zone
_IDLE_LIFE = 600  # seconds; routers forget a silent connection
_SAVE_EVERY = 50


class Memory(msgspec.Struct):
    mailbox: str
    validity: str  # UIDs hold only while this does
    uid: int
    complete_at: float  # all that had arrived by then has been dealt with
    seen: dict[str, float] = {}  # recent mails, which are known by what they are once their UIDs mean nothing
    renumbered_to: int = 0  # up to this UID, a mail may be an old one
    last_at: float = 0  # of the last trigger, as two fetches may bring mail of the same second


class MailFetcher(Fetcher):
    def __init__(self, line: Line, name: str, settings: MailSettings) -> None:
        self.line, self.name, self.settings = line, name, settings
        self.link, self.chains = Link(name, settings, "imap"), Chains(line.home, name)
        self.path = health.folder_of(line.home) / f"{name}.mailbox"
        self.mailbox = f"{settings.address.lower()} {settings.folder}"
        self._idler: Mailbox | None = None
        self._idle_until = self._last_at = self._forgot_at = 0.0

    def fetch(self) -> None:
        began = time.time()
        with Mailbox.opened(self.link) as mailbox:
            if not (memory := self._load()):
                return self._save(self._begin(mailbox, began))
            self._last_at = max(self._last_at, memory.last_at)
            if memory.validity != mailbox.validity:
                self._renumber(mailbox, memory)
            new = mailbox.after(memory.uid)
            try:
                for number, uid in enumerate(new, 1):
                    if delivery := mailbox.read(uid, self.settings.message_mb * MIB):
                        self._take(delivery, memory)
                    memory.uid = uid
                    if number % _SAVE_EVERY == 0:
                        self._save(memory)
                is_overdue, memory.complete_at = began > memory.complete_at + 3600, began
            finally:
                if new:
                    self._save(memory)
        if is_overdue or (new and began > self._forgot_at + _DAY):
            self._save(memory)
            self.chains.forget_old()
            self._forgot_at = began
        return None

    def connect(self) -> None:
        if time.monotonic() > self._idle_until:
            self._stop_idling()
            self._idler = Mailbox(self.link)
            if not self._idler.idle():
                self._stop_idling()
            self._idle_until = time.monotonic() + _IDLE_LIFE

    def wait(self, seconds: float) -> None:
        if not self._idler:
            return time.sleep(seconds)
        try:
            self._idler.has_news(seconds)
        except OSError:
            self._stop_idling()
            time.sleep(min(seconds, 5))
        return None

    def _stop_idling(self) -> None:
        if self._idler:
            self._idler.close()
        self._idler, self._idle_until = None, 0

    def _begin(self, mailbox: Mailbox, now: float) -> Memory:
        """The first fetch takes no backlog."""
        memory = Memory(self.mailbox, mailbox.validity, max(mailbox.last(1), default=0), now)
        for uid in mailbox.since(now - _REMEMBERED):
            if uid <= memory.uid and (delivery := mailbox.read(uid, MIB, "HEADER")):
                heading = self._heading(delivery)
                if not heading.message_id:
                    delivery = mailbox.read(uid, self.settings.message_mb * MIB) or delivery
                memory.seen[headers.identity(heading, delivery.raw)] = now
        return memory

    def _renumber(self, mailbox: Mailbox, memory: Memory) -> None:
        newest = max(mailbox.last(1), default=0)
        memory.uid = min(mailbox.since(memory.complete_at - 2 * _DAY), default=newest + 1) - 1
        memory.validity, memory.renumbered_to = mailbox.validity, newest
        self._remark("the server has numbered its mail anew, so recent mail is looked through again")
        self._save(memory)

    def _take(self, delivery: Delivery, memory: Memory) -> None:
        heading = self._heading(delivery)
        event = headers.identity(heading, delivery.raw)
        # A move to another server can make every mail look as if it had just arrived.
        is_old = min(heading.date or delivery.arrived, delivery.arrived) < memory.complete_at - _LONGEST_WAY
        if event in memory.seen or (is_old and delivery.uid <= memory.renumbered_to):
            return
        letter = intake.opened(
            event, heading, delivery.raw, delivery.arrived, self.settings.message_mb, self.line.prompts
        )
        if why := intake.why_passed_over(letter, self.settings):
            self._remark(f'passed over "{heading.subject[:80]}" from {heading.sender}: {why}')
        elif letter.body.method:
            self._invite(letter)
        else:
            self._write(letter, self._trigger_for(letter))
        memory.seen[event] = time.time()

    def _trigger_for(self, letter: Letter) -> Trigger:
        parent = self.chains.nearest(letter.heading.references)
        is_followed = parent and parent.source in self.line.config.channels
        return intake.trigger_for(letter, self.name, self.settings, parent if is_followed else None)

    def _write(self, letter: Letter, trigger: Trigger) -> None:
        self._note(letter, trigger.origin.source, trigger.origin.thread)
        self._last_at = min(max(trigger.at, self._last_at + 0.001), time.time())  # those of one second keep their order
        is_late = trigger.at < letter.arrived  # an approval that was written before it arrived keeps that time
        triggers.write(self.line, [trigger if is_late else replace(trigger, at=self._last_at)])

    def _note(self, letter: Letter, source: str, thread: str) -> None:
        heading, channel = letter.heading, self.line.config.channels[source]
        if channel.has_member(heading.sender) or (heading.is_verified and channel.candidates_from == "anyone"):
            note = Note(source, thread, heading.references, min(letter.arrived, time.time()) - 1)
            self.chains.add(heading.message_id, note)

    def _invite(self, letter: Letter) -> None:
        from dropline.channels.calendar.invitations import Invitations

        source = calendar_for(self.line.config, self.name) or self.name
        thread = Invitations(self.line, source).take_mail(letter)
        if thread:
            self._note(letter, source, thread)

    def _heading(self, delivery: Delivery) -> Heading:
        return headers.read(delivery.raw, self.settings.authserv_id)

    def _remark(self, text: str) -> None:
        journal.remark(self.line.home, "fetch", f"channels.{self.name}: {text}")

    def _load(self) -> Memory | None:
        try:
            memory = msgspec.json.decode(self.path.read_bytes(), type=Memory)
        except FileNotFoundError:
            return None
        except (msgspec.MsgspecError, UnicodeDecodeError):
            # The records tell which of the recent mails the line has had.
            self._remark(f"state/channels/{self.path.name} is damaged")
            return Memory(self.mailbox, "", 0, health.fetched_at(self.line.home, self.name) or time.time())
        return memory if memory.mailbox == self.mailbox else None

    def _save(self, memory: Memory) -> None:
        memory.last_at = self._last_at
        memory.seen = {event: at for event, at in memory.seen.items() if at > memory.complete_at - _REMEMBERED}
        fs.replace(self.path, msgspec.json.encode(memory))
