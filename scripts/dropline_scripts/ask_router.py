"""Ask a model where the messages that `route` has marked belong, and note its typed answer for `route` to act on.

It is a process of its own, so that no code waits behind the model. `dropline route` runs both.

Moves: none.
After a crash: the model is asked again, or `route` opens the ticket when the time is up.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, islice

from dropline.channels import intake
from dropline.config import Config
from dropline.config.core import person_of
from dropline.home import GATED, Place
from dropline.llm.client import TriageModel
from dropline.llm.replies import Unusable
from dropline.scheduler.runner import Decision, Script
from dropline.store import privacy
from dropline.store.history import Catalog, Reader, Recall
from dropline.store.logbook import Logbook
from dropline.store.store import Store
from dropline.task import message_transitions, transitions
from dropline.task.change import Task, first_line
from dropline.task.record import Origin, Record, Route
from dropline.task.states import WaitReason
from dropline.util.errors import DroplineError
from dropline_prompts import PromptError
from dropline_triage import context, follow_ups, routing
from dropline_triage.routing import Case

_PROMPT = "router/route"


class Router(Script):
    name = "route"
    folders = (GATED,)
    batch = 10_000  # all that have arrived, so that the explicit can go first
    exclusive = needs_channels = True

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.model = TriageModel(store)
        self.pending: dict[str, Task] = {}

    def worth_opening(self, places: Sequence[Place]) -> Sequence[Place]:
        """A file that is wrongly passed over loses only its turn with the model: `route` then opens its ticket."""
        return [place for place in places if b"\nwaiting: router\n" in intake.read_start(self.store.home, place)]

    def consider(self, task: Task) -> Decision:
        if task.record.wait_reason is WaitReason.ROUTER and not task.record.admission.route:
            self.pending[task.id] = task
        return None

    @property
    def busy(self) -> bool:
        return bool(self.pending)

    def tick(self) -> float | None:
        queue = sorted(
            self.pending.values(), key=lambda task: (task.record.admission.kind != "explicit", task.record.created)
        )
        batch = [self.pending.pop(task.id) for task in queue[: self.store.config.router.batch]]
        batch = [task for task in batch if task.record.not_before > time.time()]
        if batch:
            try:
                cases = self._fitting([self._case(task) for task in batch])
                self.pending |= {task.id: task for task in batch[len(cases) :]}
                routes, why = self._decide(cases)
                batch = batch[: len(cases)]
            except PromptError as error:
                routes, why = {}, first_line(str(error))
            for task in batch:
                route = routes.get(task.id)
                note = f"router: {route.action} {route.ticket}".strip() if route else f"{why}; code opens it"
                self._save(task, route or message_transitions.NEW, note)
        return time.time() if self.pending else None

    def _save(self, task: Task, route: Route, note: str) -> None:
        spending = Logbook(self.store.home, task.id).total()
        if spending.calls:
            task = transitions.with_spending(task, spending)
        self.store.ledger.apply(message_transitions.note_route(task, route, note))

    def _fitting(self, cases: list[Case]) -> list[Case]:
        """As many of the first as one call has room for, even if it must be repeated."""
        while len(cases) > 1 and self.model.excess(_PROMPT, {"cases": cases, "flaw": True}, routing.schema(cases)) > 0:
            cases = cases[:-1]
        return cases

    def _decide(self, cases: Sequence[Case]) -> tuple[dict[str, Route], str]:
        # With no ticket to add it to, an explicit request can only be a new one.
        routes = {case.id: message_transitions.NEW for case in cases if case.is_explicit and not case.tickets}
        deadline, flaw = time.monotonic() + self.store.config.router.timeout, False
        try:
            for _ in range(2):
                left = [case for case in cases if case.id not in routes]
                if not left:
                    break
                with suppress(Unusable):
                    prompt = {"cases": left, "flaw": flaw}
                    answer = self.model.ask(_PROMPT, prompt, routing.schema(left), [c.id for c in left], deadline)
                    routes |= routing.read_routes(answer, left)
                flaw = True
        except DroplineError as error:
            return routes, first_line(str(error))
        return routes, "the router gave no valid answer"

    def _case(self, task: Task) -> Case:
        record, home, config = task.record, self.store.home, self.store.config
        assert record.origin
        recall, tickets = Recall(home, config, Reader()), {}
        channel = config.channels.get(record.origin.source)
        if channel:
            found = recall.search(task.words, only_tickets=True, most=50)
            newest = list(islice(recall.visible(Catalog(home).newest_tickets()), 50))
            # Whoever asked in one channel may go on in another, in words that share nothing with the first.
            theirs = [each for each in newest if not each.ended and _is_asker_of(each, record.origin, config)]
            groups = ((recall.threads.tickets(record.thread)[::-1], 3), (theirs, 3), (found, 5), (newest, 8))
            allowed = [
                [
                    ticket
                    for ticket in group
                    if ticket.place
                    and follow_ups.may_steer(channel, ticket)
                    and privacy.may_join(record, ticket, config)
                ][:most]
                for group, most in groups
            ]
            for ticket in islice({ticket.id: ticket for ticket in chain(*allowed)}.values(), context.RELATED_TICKETS):
                tickets[ticket.id] = recall.summary(ticket, context.NEAR_CHARACTERS)
        members = [entry for entry in recall.threads.messages(record.thread) if not entry.by_stranger]
        thread = context.thread_lines(members, task.id, self.store.prompts)
        return Case(
            task.id,
            record.admission.kind == "explicit",
            record.asked_by,
            context.message_text(task.words),
            thread,
            tickets,
        )


def _is_asker_of(ticket: Record, origin: Origin, config: Config) -> bool:
    person = person_of(config, origin.source, origin.sender)
    askers = filter(None, [ticket.origin, *ticket.conversation.steerers])
    return bool(person) and any(person_of(config, each.source, each.sender) == person for each in askers)
