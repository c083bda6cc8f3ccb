"""One run of a guest agent: a plan with the checkout read-only, then the work, in a conversation that lasts."""

import re
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

from dropline.agents import login
from dropline.agents.briefing import describe_assignment, describe_inputs
from dropline.agents.command import failure_of
from dropline.agents.guests import session, verdicts
from dropline.agents.guests.dialect import Sign, Start
from dropline.agents.guests.settings import GuestSettings
from dropline.agents.guests.stream import Stream
from dropline.agents.plans import Mistake, words_of_people
from dropline.agents.protocol import Job
from dropline.agents.tether import Tether
from dropline.errors import DroplineError, Transient
from dropline.leaks import Leaks
from dropline.models.faults import OutOfCredit, Refused, TooLong
from dropline.models.settings import ModelSettings
from dropline.proxy.upstream import Upstream
from dropline.task.outcome import Outcome
from dropline.text import ends_of, one_line
from dropline.workspace.cell import SESSION
from dropline.workspace.process import Finished

_PLAN_TRIES = 3
_PLAN_CHARACTERS = 8000  # as it is shown again, in a new conversation
_SESSION_ID = re.compile(r"[^\x00-\x20-][^\x00-\x1f]{0,500}")  # it becomes an argument, and must not pass for an option
_LOGGED_OUT = re.compile(r"not logged in|/login\b|(log|sign) in again|401 unauthorized|token has expired", re.I)
_QUOTA_SPENT = re.compile(r"usage limit|hit your .{0,20}limit", re.I)


@dataclass(frozen=True)
class GuestAgent:
    name: str
    settings: GuestSettings
    model: ModelSettings | None  # None with a login

    def run(self, job: Job) -> Outcome:
        own = self.settings.read_login(self.name)
        with login.lent(own, job.cell) if own else nullcontext():
            return _Run(self, job, own).outcome()


class _SessionGone(Exception):
    pass


class _Run:
    def __init__(self, agent: GuestAgent, job: Job, own: login.Login | None) -> None:
        self.job = job
        self.settings = agent.settings
        self.upstream = Upstream(agent.settings.model, agent.model) if agent.model else None
        self.env = dict(own.env) if own else {}
        self.redact: Callable[[str], str] = Leaks(own.secrets()).blocked if own else str
        self.awaited = ""  # the conversation that the program was told to resume, until it shows that it has
        self.place = job.cell.root / SESSION
        self.session = session.load(self.place, session.fingerprint(agent.settings.kind, agent.settings.run))

    def outcome(self) -> Outcome:
        words = words_of_people(self.job.assignment, ())
        if not self.settings.plan or self.job.plan:
            self.session.planned = self.session.plan = ""
        elif self.session.planned != session.fingerprint(words):
            if isinstance(plan := self._plan(words), Outcome):
                return plan
            self.session.planned, self.session.plan = session.fingerprint(words), plan
            self.session.save(self.place)
            self.job.log("== the plan is accepted\n")
        message = self._ask("guest/work", writable=True, plan=ends_of(self.session.plan, _PLAN_CHARACTERS))
        return verdicts.after_working(message, self.session.plan)

    def _plan(self, words: list[str]) -> str | Outcome:
        self.job.log("== planning, read-only\n")
        mistake, is_malformed = "", False
        for _ in range(_PLAN_TRIES):
            message = self._ask("guest/plan", writable=False, mistake=mistake, is_malformed=is_malformed)
            try:
                return verdicts.after_planning(message, words)
            except Mistake as error:
                mistake, is_malformed = self.job.prompts.render("worker/notes", note=error.note, **error.values), False
            except ValueError:
                mistake, is_malformed = "", True
        why = "The agent gave no plan that quotes the request. Say more exactly what you want, or set `plan: false`."
        return Outcome("failed", f"{why} Its last words:\n\n{message}")

    def _ask(self, template: str, *, writable: bool, **values: object) -> str:
        """The agent's last message, after it has been told whatever it does not know yet."""
        task, known, prompts = self.job.assignment, self.session, self.job.prompts
        inputs = [*task.earlier, *task.news]
        if known.id and known.briefed == session.brief_of(task):
            assignment = ""
            news = describe_inputs(
                prompts, [said for said in inputs if said not in known.heard and said.kind != "agent"]
            )
        else:
            assignment, news = describe_assignment(prompts, task), []
        try:
            message = self._turn(prompts.render(template, assignment=assignment, news=news, **values), writable)
        except _SessionGone:
            self.job.log("== the agent's earlier conversation is gone; starting a new one\n")
            known.forget_conversation()
            return self._ask(template, writable=writable, **values)
        except (TooLong, Refused):  # sending the same conversation again would not help
            known.forget_conversation()
            raise
        else:
            known.briefed, known.heard = session.brief_of(task), inputs
            return message
        finally:
            known.save(self.place)

    def _turn(self, prompt: str, writable: bool) -> str:
        if not self.upstream:  # with a login the calls cannot be seen, so a whole turn counts as one
            self.job.permit()
        resumed, task = self.session.id, self.job.assignment
        self.awaited = resumed
        with Tether(self.job, self.upstream) as tether:
            start = Start(
                self.settings.command_line, prompt + "\n", resumed, self.job.cell.inside("repo"), tether.access
            )
            dialect = self.settings.DIALECT(start, tether)
            stream = Stream(self.job, dialect, self.redact, self._note)
            env = task.variables | self.env | dialect.env()
            finished = tether.run(dialect.argv(), env, stream.events.feed, stream.complaints.feed, writable=writable)
            stream.finish()
        if stream.ended and not stream.error:
            return stream.result
        if tether.fault and not finished.cut:
            raise tether.fault
        if not self.upstream and (trouble := _account_trouble(stream.error)):
            raise trouble
        # A damaged conversation can also crash the program after it has been found.
        if resumed and not finished.cut and (self.awaited or not (stream.has_worked or stream.error)):
            raise _SessionGone
        raise self._failure(finished, stream)

    def _note(self, sign: Sign) -> None:
        if sign.usage and not self.upstream:
            self.job.meter(self.session.added_by(sign.usage) if sign.is_running_total else sign.usage)
        if _SESSION_ID.fullmatch(sign.session):
            if self.awaited not in ("", sign.session):  # it has begun a new one in silence, knowing nothing of the task
                raise _SessionGone
            self.awaited = ""
            if not self.session.id:
                self.session.id = sign.session
                self.session.save(self.place)

    def _failure(self, finished: Finished, stream: Stream) -> DroplineError:
        if stream.error and not finished.cut:
            return Transient(f"the agent failed: {one_line(stream.error, 1000)}")
        if finished.ok:
            return Transient("the agent's stream ended before its turn did")
        return failure_of(finished, self.redact(finished.stderr.decode(errors="replace")))


def _account_trouble(error: str) -> DroplineError | None:
    """With a login, the agent's own words are all there is to go by."""
    if _QUOTA_SPENT.search(error):
        return OutOfCredit(f"the subscription's quota is spent ({one_line(error)}).")
    if _LOGGED_OUT.search(error):
        return DroplineError(f"the agent is logged out ({one_line(error)}). Log in again on this machine.")
    return None
