"""One run: ask the model, do what the rules allow, listen, and save, until it finishes or a limit is reached."""

import hashlib
import time
from collections.abc import Iterable
from functools import partial

from dropline.agents.briefing import describe_assignment, describe_input
from dropline.agents.builtin import rules
from dropline.agents.builtin.actions import Action, Delegate, Finish, Plan, Shell, Stop, Wait, parse
from dropline.agents.builtin.asking import Asker
from dropline.agents.builtin.conversation import Conversation, Note, Turn, compacted
from dropline.agents.builtin.jobs import Jobs
from dropline.agents.builtin.record import Record
from dropline.agents.builtin.ruts import Ruts
from dropline.agents.builtin.tools import Result, Tools
from dropline.agents.plans import Mistake, check_plan, plan_as_text, words_of_people
from dropline.agents.protocol import Job
from dropline.errors import Transient
from dropline.models.client import Model
from dropline.models.faults import CutShort, TooLong, Unusable
from dropline.models.replies import Call, Reply
from dropline.task.inputs import Input
from dropline.task.outcome import Outcome
from dropline.text import one_line

_SHOWN_CHARACTERS = 16_000
_UNUSABLE_IN_A_ROW = 3
_LAST_STEPS = 3
_SUBAGENT_STEPS = 30
_LISTEN_SECONDS = 0.1


class Loop:
    """The agent, or with a `parent` one of its subagents, which cannot start others."""

    def __init__(self, job: Job, model: Model, parent: "Loop | None" = None) -> None:
        self.parent = parent
        self.job = job
        self.model = model
        self.room = model.settings.context - model.max_output  # in tokens
        self.confined = job.cell.is_confined
        self.offered = rules.tools_for(model.settings.context, leads=not parent and not job.plan)
        self.subagents: int = 0
        self.record = Record(job, model.redact, parent.subagents if parent else 0)
        self.asker = Asker(model, self.record, job.deadline, self.offered)
        self.tools = Tools(job, shown=min(_SHOWN_CHARACTERS, self.room // 2))
        self.jobs = Jobs()
        self.ruts = Ruts()
        self.unheard: list[Input] = []
        self.left = 0  # replies
        self.talk: Conversation

    def run(self, steps: int) -> Outcome:
        self._open()
        return self._work(steps)

    def _work(self, steps: int) -> Outcome:
        self.left = steps
        with self.jobs:
            while self.left and not self.ruts.is_hopeless:
                if self.left == _LAST_STEPS < steps:
                    self._tell(self._note("last_steps", left=self.left))
                self.left -= 1
                outcome = self._act(self._next_reply())
                if not self.parent:
                    self.record.save(self.talk)
                if outcome:
                    return outcome
        why = "stuck" if self.ruts.is_hopeless else "out_of_steps"
        summary = self._note(why, steps=steps, call=one_line(self.ruts.refused))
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
            self._begin(about.hexdigest())

    def _begin(self, about: str) -> None:
        task = self.job.assignment
        assignment, guide = describe_assignment(self.job.prompts, task), self.model.redact(self.tools.guide())
        opening = self.job.prompts.render("worker/opening", assignment=assignment, guide=guide)
        self.talk = Conversation(about, opening, [*task.earlier, *task.news], plan=self.job.plan)
        self.record.event("opened", model=self.model.settings.model, text=opening)

    def _next_reply(self) -> Reply:
        if rules.repeated_tool(self.talk):
            self._tell(self._note("repeated", planned=bool(self.talk.plan)))
        schema = rules.next_reply_schema(
            self.talk, self._words(), self.offered, confined=self.confined, has_jobs=bool(self.jobs.open)
        )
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
        held_up = self._has_news()
        news, self.unheard = self.unheard, []
        closing = self._note("news_first" if held_up else "finished")
        self.talk.entries.append(Turn(reply, tuple(closing if isinstance(a, Finish) else a for a in answers)))
        if not reply.calls:
            self._tell(self._note("call_a_tool"))
        self._tell_of_ended_jobs()
        self._hear(news)
        if not ending or held_up:
            return None
        self.record.event("finished", status=ending.status, summary=ending.summary)
        return Outcome(ending.status, ending.summary.strip(), self.talk.plan, one_line(ending.subject))

    def _answer(self, call: Call, *, alone: bool) -> str | Finish:
        self._check_time()
        self.record.log(f"> {one_line(f'{call.name} {call.arguments}')}")
        try:
            self.ruts.check(call)
            action = parse(call, self.offered)
            rules.check_allowed(action, planned=bool(self.talk.plan), confined=self.confined, leads=not self.parent)
            if isinstance(action, Finish):
                if alone:
                    return action
                raise Mistake("finish_alone")
            text, failed = self._do(action, call)
        except Mistake as mistake:
            text, failed = self._note(mistake.note, **mistake.values), True
        self.ruts.note(call, failed=failed)
        text = self.model.redact(text)
        self.record.event("result", tool=call.name, text=text)
        self.record.log(text)
        return text

    def _do(self, action: Action, call: Call) -> Result:
        writable = bool(self.talk.plan)
        match action:
            case Plan():
                check_plan(action.criteria, self._words())
                self.talk.plan = plan_as_text(action.criteria, action.approach)
                return Result(self._note("planned", plan=self.talk.plan))
            case Shell():
                ran = self.jobs.start(call, partial(self.tools.shell, action, writable=writable))
                if isinstance(ran, int):
                    return Result(self._note("in_background", id=ran))
                return self.tools.report(ran, locked=not writable and not self.parent)
            case Wait():
                return self._wait()
            case Stop():
                return Result(self.tools.report(self.jobs.stop(action.job)).text)
            case Delegate():
                return self._delegate(action.brief)
        return self.tools.use(action, writable=writable)

    def _wait(self) -> Result:
        if not self.jobs.open:
            raise Mistake("no_jobs")
        while not (ended := self.jobs.wait(_LISTEN_SECONDS)) and not self._has_news():
            self._check_time()
        return Result(self._note("waited", ended=ended))

    def _tell_of_ended_jobs(self) -> None:
        for number, call, finished in (ended := self.jobs.take_ended()):
            # They share the room of one result, since none can be dropped before the model has seen it.
            text, failed = Tools(self.job, self.tools.shown // len(ended)).report(finished)
            if failed:
                self.ruts.note(call, failed=True)
            else:
                self.ruts.forget()
            self._tell(told := self.model.redact(self._note("job_ended", id=number, result=text)))
            self.record.log(told)

    def _delegate(self, brief: str) -> Result:
        """The subagent spends this run's steps, and leaves enough of them to finish."""
        if (steps := min(_SUBAGENT_STEPS, self.left - _LAST_STEPS)) < 1:
            raise Mistake("no_steps_to_spare")
        self.subagents += 1
        child = Loop(self.job, self.model, self)
        child._begin(self.talk.about)
        child.talk.plan, child.talk.native = self.talk.plan, self.talk.native
        child._hear(said for said in self.talk.heard if said not in child.talk.heard)
        child._tell(self._note("brief", brief=brief, plan=self.talk.plan), lasting=True)
        outcome = child._work(steps)
        self.left -= steps - child.left
        text = self._note("delegated", status=outcome.status, summary=outcome.summary)
        return Result(text, failed=outcome.status == "failed")

    def _has_news(self) -> bool:
        news = self.job.listen()
        for loop in filter(None, [self, self.parent]):
            loop.unheard += news
        # Talk among others asks for nothing, so it ends no wait and does not hold up the end.
        return any(said.kind != "context" for said in self.unheard)

    def _words(self) -> list[str]:
        return words_of_people(self.job.assignment, self.talk.heard)

    def _hear(self, inputs: Iterable[Input]) -> None:
        for said in inputs:
            self.talk.heard.append(said)
            if said.kind == "person":
                self.ruts.forget()
            self.record.log(f"Heard from {said.author}: {one_line(said.text)}")
            self._tell(describe_input(self.job.prompts, said), lasting=said.kind != "context")

    def _tell(self, text: str, *, lasting: bool = False) -> None:
        self.talk.entries.append(Note(text, lasting))
        self.record.event("told", text=text)

    def _check_time(self) -> None:
        if time.monotonic() >= self.job.deadline:
            raise Transient("the agent timed out. If the task needs longer, raise `timeout`.")

    def _note(self, note: str, **values: object) -> str:
        return self.job.prompts.render("worker/notes", note=note, **{"leads": not self.parent, **values})
