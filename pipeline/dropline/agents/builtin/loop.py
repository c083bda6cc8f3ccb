"""One run: ask the model, do what the rules allow, listen, and save, until it finishes or a limit is reached."""

import hashlib
import time
from collections.abc import Iterable

from dropline.agents.briefing import describe_assignment, describe_input
from dropline.agents.builtin import rules
from dropline.agents.builtin.actions import Finish, Mistake, Plan, parse
from dropline.agents.builtin.asking import Asker
from dropline.agents.builtin.conversation import Conversation, Note, Turn, compacted
from dropline.agents.builtin.record import Record
from dropline.agents.builtin.tools import Tools
from dropline.agents.protocol import Job, Outcome
from dropline.errors import Transient
from dropline.inputs import Input
from dropline.models.client import Model
from dropline.models.faults import CutShort, TooLong, Unusable
from dropline.models.replies import Call, Reply
from dropline.text import one_line

_SHOWN_CHARACTERS = 16_000
_UNUSABLE_IN_A_ROW = 3
_LAST_STEPS = 3


class Loop:
    def __init__(self, job: Job, model: Model) -> None:
        self.job = job
        self.model = model
        self.room = model.settings.context - model.max_output  # in tokens
        self.confined = job.cell.sandbox.name != "none"
        self.record = Record(job, model.redact)
        self.asker = Asker(model, self.record, job.deadline)
        self.tools = Tools(job, shown=min(_SHOWN_CHARACTERS, self.room // 2))
        self.talk: Conversation

    def run(self, steps: int) -> Outcome:
        self._open()
        for left in range(steps, 0, -1):
            if left == _LAST_STEPS < steps:
                self._tell(self._note("last_steps", left=left))
            outcome = self._act(self._next_reply())
            self.record.save(self.talk)
            if outcome:
                return outcome
        summary = f"The agent used all its {steps} steps without finishing. Split the task, or raise `steps`."
        return Outcome("failed", summary, self.talk.plan)

    def _open(self) -> None:
        """Go on with this round's conversation, unless the request or its limits have changed since."""
        task = self.job.assignment
        about = hashlib.sha256(ascii((task.title, task.request, task.scope, task.protected, task.checks)).encode())
        inputs = [*task.earlier, *task.news]
        if (saved := self.record.load()) and saved.about == about.hexdigest():
            self.talk = saved
            self.record.event("resumed")
            self._hear(said for said in inputs if said not in saved.heard and said.kind != "agent")
            self._tell(self._note("resumed"))
        else:
            assignment, guide = describe_assignment(self.job.prompts, task), self.model.redact(self.tools.guide())
            opening = self.job.prompts.render("agent_opening", assignment=assignment, guide=guide)
            self.talk = Conversation(about.hexdigest(), opening, inputs)
            self.record.event("opened", model=self.model.settings.model, text=opening)

    def _next_reply(self) -> Reply:
        if rules.repeated_tool(self.talk):
            self._tell(self._note("repeated", planned=bool(self.talk.plan)))
        schema = rules.next_reply_schema(self.talk, self._words(), confined=self.confined)
        unusable = 0
        while True:
            self._check_time()
            while self.asker.size(self.talk) > self.room and self._compact():
                pass
            try:
                return self.asker.ask(self.talk, schema)
            except TooLong:
                # The server knows better than the estimate and the setting.
                self.room = min(self.room, self.asker.size(self.talk) * 3 // 4)
                self.tools = Tools(self.job, shown=min(self.tools.shown, self.room // 2))
                if not self._compact():
                    raise
            except Unusable as fault:
                if (unusable := unusable + 1) == _UNUSABLE_IN_A_ROW:
                    raise
                self.record.log(str(fault))
                self._tell(self._note("cut_short" if isinstance(fault, CutShort) else "call_a_tool"))

    def _compact(self) -> bool:
        # Going well below the limit makes this rare, and each time costs the server's cache.
        if shorter := compacted(self.talk, self.asker.size(self.talk) - self.room // 2, self.job.prompts):
            self.talk = shorter
            self.record.event("compacted", recap=shorter.recap)
            self.record.log("Shortened the conversation to fit the model's context.")
        return shorter is not None

    def _act(self, reply: Reply) -> Outcome | None:
        if reply.text.strip():
            self.record.log(reply.text.strip())
        answers = [self._answer(call, alone=len(reply.calls) == 1) for call in reply.calls]
        ending = next((answer for answer in answers if isinstance(answer, Finish)), None)
        news = self.job.listen()
        # Talk among others asks for nothing, so it does not hold up the end.
        held_up = any(said.kind != "context" for said in news)
        closing = self._note("news_first" if held_up else "finished")
        self.talk.entries.append(Turn(reply, tuple(closing if isinstance(a, Finish) else a for a in answers)))
        if not reply.calls:
            self._tell(self._note("call_a_tool"))
        self._hear(news)
        if not ending or held_up:
            return None
        self.record.event("finished", status=ending.status, summary=ending.summary)
        return Outcome(ending.status, ending.summary.strip(), self.talk.plan, one_line(ending.subject))

    def _answer(self, call: Call, *, alone: bool) -> str | Finish:
        self._check_time()
        self.record.log(f"> {one_line(f'{call.name} {call.arguments}')}")
        try:
            action = parse(call)
            rules.check_allowed(action, planned=bool(self.talk.plan), confined=self.confined)
            if isinstance(action, Finish):
                if alone:
                    return action
                raise Mistake("finish_alone")
            if isinstance(action, Plan):
                rules.check_plan(action, self._words())
                self.talk.plan = rules.plan_as_text(action)
                result = self._note("planned", plan=self.talk.plan)
            else:
                result = self.model.redact(self.tools.use(action, writable=bool(self.talk.plan)))
        except Mistake as mistake:
            result = self._note(mistake.note, **mistake.values)
        self.record.event("result", tool=call.name, text=result)
        self.record.log(result)
        return result

    def _words(self) -> list[str]:
        return rules.words_of_people(self.job.assignment, self.talk.heard)

    def _hear(self, inputs: Iterable[Input]) -> None:
        for said in inputs:
            self.talk.heard.append(said)
            self.record.log(f"Heard from {said.author}: {one_line(said.text)}")
            self._tell(describe_input(self.job.prompts, said), lasting=said.kind != "context")

    def _tell(self, text: str, *, lasting: bool = False) -> None:
        self.talk.entries.append(Note(text, lasting))
        self.record.event("told", text=text)

    def _check_time(self) -> None:
        if time.monotonic() >= self.job.deadline:
            raise Transient("the agent timed out. If the task needs longer, raise `timeout`.")

    def _note(self, note: str, **values: object) -> str:
        return self.job.prompts.render("agent_notes", note=note, **values)
