"""Propose lessons from notes, rejections and checks that keep failing. Only a person's move makes one a lesson.

Moves: none. A proposal is a new file in 0-held.
After a crash: feedback that is still there is read again, and a proposal's id follows from its words.
"""

import time
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from dropline.channels.intake import fetch_lock_path
from dropline.home import ARCHIVE, DONE, ERROR, HELD, INBOX, PUSHED, WORKING, NewerFormat, Place
from dropline.leaks import Leaks
from dropline.llm.breaker import Paused
from dropline.llm.client import TriageModel
from dropline.scheduler.liveness import is_locked
from dropline.scheduler.runner import Script
from dropline.store import journal, lessons, records
from dropline.store.feedback import FOLDER, MOST_CHARACTERS, Feedback
from dropline.store.history import Threads, task_of
from dropline.store.store import Store
from dropline.task.change import Change, Task, first_line
from dropline.task.lessons import Lesson, propose
from dropline.task.record import LESSON, Input, Kind, Record, new_id, thread_id
from dropline.util import fs
from dropline.util.errors import BadText, DroplineError
from dropline.util.text import one_line
from dropline.work import drafts
from dropline_prompts import PromptError
from dropline_triage import teaching
from dropline_triage.teaching import Proposal, Sign

_DAY = 86400
_COUNTED_SECONDS = 30 * _DAY
_MOST_WAIT = _DAY  # for a paused model, after which the words are judged without it
_CALL_SECONDS = 120
_GATE_SECONDS = 60  # for which a comment that came with a closing is waited for
_GATE_POLL_SECONDS = 0.2
_SHOWN_LESSONS = 60
_SHOWN_FILES = 30
_CAUSES = {
    "notes": "proposed from the notes on task {}",
    "rejection": "proposed from the rejection of task {}",
    "check": "proposed since this check failed in several tickets, last in task {}",
}


class Memory(msgspec.Struct, omit_defaults=True):
    """One repository's. No retention applies to it, so what was refused stays refused."""

    proposed: list[str] = []  # each lesson, and the words that taught it
    seen: dict[str, dict[str, float]] = {}  # for each sign, the tickets in which it came up, and when
    used: list[str] = []  # the signs that have had their turn


class Learn(Script):
    name = "learn"
    folders = (WORKING, DONE, PUSHED, HELD, ERROR, ARCHIVE)  # a step that saves feedback touches one, or leads to one
    batch = 10_000
    exclusive = debounced = True

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._model = TriageModel(store)
        self._due: list[Path] = []
        self._later: dict[Path, float] = {}

    def worth_opening(self, places: Sequence[Place]) -> Sequence[Place]:
        return ()

    @property
    def busy(self) -> bool:
        return bool(self._due)

    def rescanned(self) -> None:
        """A run that ends when idle has no later turn for a closing whose comment has just come."""
        self._later = {path: at for path, at in self._later.items() if at > time.time() + _GATE_POLL_SECONDS}

    def tick(self) -> float | None:
        if self._due:
            self._take(self._due.pop(0))
        if not self._due:
            with self.store.ledger.lock():  # a step's file moves before its feedback is saved
                waiting = list((self.store.home.state / FOLDER).glob("*.json"))
            self._later = {path: at for path, at in self._later.items() if at > time.time()}
            self._due = sorted(set(waiting) - self._later.keys(), key=lambda path: path.stat().st_mtime_ns)
        return time.time() if self._due else min(self._later.values(), default=None)

    def _take(self, path: Path) -> None:
        feedback = fs.load_json(path, Feedback)
        try:
            if feedback and feedback.kind == "closing":
                feedback = self._closing_comment(feedback, path)
            if feedback and self.store.config.lessons.propose:
                self._learn_from(feedback, path)
        except Paused as paused:
            self._later[path] = max(paused.pause.until, time.time() + 1)
        except (NewerFormat, PromptError) as error:
            journal.remark(self.store.home, self.name, f"no lesson was proposed: {error}")
        if path not in self._later:
            path.unlink(missing_ok=True)

    def _closing_comment(self, closing: Feedback, path: Path) -> Feedback | None:
        """The last that a member said on the pull request, and that no round has dealt with."""
        home = self.store.home
        ticket = records.load(home, closing.ticket)
        if not ticket or not ticket.code.pull:
            return None
        # The fetch that ended the ticket writes its comments afterwards, and then they have to pass the gate.
        is_on_its_way = is_locked(fetch_lock_path(home, ticket.code.pull.source)) or home.list(INBOX)
        if is_on_its_way and time.time() < closing.at + _GATE_SECONDS:
            self._later[path] = time.time() + _GATE_POLL_SECONDS
            return None
        thread = thread_id(ticket.code.pull.source, ticket.code.pull.thread)
        heard = {each.message for each in ticket.inputs[: ticket.rounds.inputs_read]}
        said = [each.id for each in Threads(home).messages(thread) if not each.by_stranger and each.id not in heard]
        message = records.load(home, said[-1]) if said else None
        task = task_of(home, message) if message and message.admission.kind == "talk" else None
        if not task:
            return None
        words = task.words[:MOST_CHARACTERS]
        return Feedback("rejection", ticket.id, task.record.asked_by, words, closing.at, task.id)

    def _learn_from(self, feedback: Feedback, path: Path) -> None:
        home, config = self.store.home, self.store.config
        ticket = records.load(home, feedback.ticket)
        message = records.load(home, feedback.message) if feedback.message else None
        if not ticket or (feedback.message and not message) or not teaching.may_teach(ticket, message, config):
            return
        assert ticket.grant
        repo = ticket.grant.repo
        memory_name = f"lessons/memory/{repo}.json"
        memory = fs.load_json(home.state / memory_name, Memory) or Memory()
        task = task_of(home, ticket)
        if ticket.origin and not task:
            return  # nothing shows any longer which words were a stranger's
        foreign = teaching.foreign_words(ticket, task.words if task else "", config)
        words = Leaks.of(config).blocked(feedback.words)
        if feedback.kind == "check" and foreign:
            return  # the code that printed this was written from a stranger's words
        passages = [[words]] if feedback.kind == "check" else teaching.own_passages(words, foreign)
        signs = teaching.signs_in_failure(words) if feedback.kind == "check" else teaching.signs_in_notes(passages)
        recurring = _count(memory, signs, feedback)
        if not feedback.lesson:
            proposal = self._proposal(feedback, ticket, passages, recurring, self._known(repo, memory))
            if proposal:
                feedback = replace(feedback, lesson=str(proposal.lesson), quote=proposal.quote)
                fs.save_json(path, feedback)
        task_id = new_id(f"{LESSON}\0{repo}\0{teaching.gist(feedback.lesson)}")
        if not feedback.lesson or records.exists(home, task_id):
            (home.state / memory_name).parent.mkdir(exist_ok=True)
            fs.save_json(home.state / memory_name, memory)
            return
        memory.proposed += dict.fromkeys([Lesson.read(feedback.lesson).text, feedback.quote])
        if not self._hold(feedback, task_id, repo, {memory_name: msgspec.json.encode(memory)}):
            self._later[path] = time.time() + 1

    def _known(self, repo: str, memory: Memory) -> list[str]:
        try:
            kept = lessons.load(self.store.home, repo)
        except BadText:  # `status` says so
            kept = []
        return [*memory.proposed, *(each.text for each in kept)]

    def _proposal(
        self, feedback: Feedback, ticket: Record, passages: list[list[str]], recurring: list[Sign], known: list[str]
    ) -> Proposal | None:
        is_check = feedback.kind == "check"
        has_news = any(not teaching.is_known(sentence, known) for passage in passages for sentence in passage)
        if not (recurring if is_check else has_news):
            return None
        by_rule = None if is_check else teaching.stated_rule(passages, known)
        if recurring and not by_rule:
            sign = recurring[0]
            text = self.store.prompts.render("lesson/notes", note=sign.kind, subject=sign.subject)
            by_rule = Proposal(Lesson(one_line(text, 2 * teaching.MOST_CHARACTERS)), sign.quote)
        proposal = self._worded(feedback, ticket, [" ".join(each) for each in passages], known, by_rule)
        if not proposal or teaching.is_known(proposal.lesson.text, known):
            return None
        return None if not is_check and teaching.is_known(proposal.quote, known) else proposal

    def _worded(
        self, feedback: Feedback, ticket: Record, passages: list[str], known: list[str], by_rule: Proposal | None
    ) -> Proposal | None:
        """The model's proposal, or `by_rule` if there is no model or no usable answer."""
        config = self.store.config
        self._model.name = config.lessons.model_in(config)
        if not self._model.name:
            return by_rule
        files = ticket.code.files
        values = prompt_values(feedback.kind, passages, files, known)
        try:
            answer = self._model.ask(
                "lesson/word", values, teaching.SCHEMA, [ticket.id], time.monotonic() + _CALL_SECONDS
            )
            return teaching.read_answer(answer, passages, files)
        except (DroplineError, teaching.Flawed) as error:
            if isinstance(error, Paused) and time.time() < feedback.at + _MOST_WAIT:
                raise
            note = f"the model worded no lesson, so code judged the words: {first_line(str(error))}"
            journal.remark(self.store.home, self.name, note)
            return by_rule

    def _hold(self, feedback: Feedback, task_id: str, repo: str, files: dict[str, bytes]) -> Record | None:
        kind: Kind = "system" if feedback.kind == "check" else "person"
        taught = Input(kind, feedback.author, feedback.quote, feedback.at)
        cause = _CAUSES[feedback.kind].format(feedback.ticket)

        def hold(draft: Task) -> Change:
            return propose(draft, task_id, repo, taught, cause, files)

        keys = {"source": LESSON, "event": task_id, "sender": feedback.ticket}
        return drafts.create(self.store, task_id, f"lesson {feedback.lesson}", keys, f"{feedback.lesson}\n", hold)


def prompt_values(kind: str, passages: Sequence[str], files: Sequence[str], known: Sequence[str]) -> dict[str, object]:
    """No request and no agent's words are among them, since a stranger may have had a say in those."""
    return {
        "kind": kind,
        "words": "\n\n".join(passages),
        "files": [one_line(path, 120) for path in files[:_SHOWN_FILES]],
        "known": [one_line(each, 200) for each in known[-_SHOWN_LESSONS:]],
    }


def _count(memory: Memory, signs: Sequence[Sign], feedback: Feedback) -> list[Sign]:
    """Those that have now come up in several tickets. A ticket counts once, however often it is read."""
    since = feedback.at - _COUNTED_SECONDS
    memory.seen = {key: tickets for key, tickets in memory.seen.items() if max(tickets.values(), default=0) > since}
    recurring = []
    for sign in signs:
        if sign.key in memory.used:
            continue
        tickets = memory.seen.setdefault(sign.key, {})
        tickets[feedback.ticket] = feedback.at
        if sum(at > since for at in tickets.values()) >= teaching.SEVERAL:
            recurring.append(sign)
            memory.used.append(sign.key)
            del memory.seen[sign.key]
    return recurring
