"""One run of a scenario: a fresh copy of the product in the sandbox, an agent, and its report, repaired once."""

import os
import time
from dataclasses import replace as altered
from pathlib import Path

from msgspec.structs import asdict, replace

from dropline.agents.base import describe_agent, run_agent
from dropline.agents.job import Assignment, Job
from dropline.config.core import scenario_settings
from dropline.git import checkout
from dropline.home import Home
from dropline.llm.breaker import Paused, models_in, with_model
from dropline.llm.budget import BudgetGuard
from dropline.sandbox.selection import open_sandbox
from dropline.sandbox.workspace import OWN_PARTS, Workspace
from dropline.scenarios import report, runs
from dropline.scenarios.report import Malformed, Report
from dropline.scenarios.runs import Facts, Run
from dropline.store.logbook import Logbook
from dropline.store.store import Store
from dropline.task.record import Input, Outcome
from dropline.util import fs, limits
from dropline.util.errors import ConfigError, DroplineError
from dropline.util.text import ends_of, visible
from dropline.work.codebase import Codebase
from dropline_prompts import PromptError, Prompts

_RESULT = "report.json"
_OWN_TEMPLATES = {"ticket/assignment": "scenario/assignment", "worker/system": "scenario/system"}
# What else would tell a newcomer to plan, to change code or to follow the guide for contributors.
_OWN_PASSAGES = {"worker/opening", "guest/work", "finish", "resumed"}


class _Newcomer(Prompts):
    """Every kind of agent takes its words from here, so every kind is given the one prompt in place of a ticket's."""

    def __init__(self, usual: Prompts, **facts: object) -> None:
        super().__init__(usual.overrides)
        self._facts = facts

    def render(self, name: str, /, **values: object) -> str:
        if (passage := str(values.get("note") or values.get("tool") or name)) in _OWN_PASSAGES:
            return super().render("scenario/notes", **values | {"note": passage})
        return super().render(_OWN_TEMPLATES.get(name, name), **self._facts | values)


def workspace_of(home: Home) -> Path:
    """A run clears it first, and leaves it behind."""
    return runs.folder_of(home) / "workspace"


class Trial:
    def __init__(self, store: Store, facts: Facts, model: str | None) -> None:
        config, name = with_model(store.config, facts.agent, model), facts.scenario.repo
        if facts.against == "release":  # installed with the rights that `setup` has
            repo = replace(config.repos[name], setup=scenario_settings(config).install.get(name))
            config = replace(config, repos={**config.repos, name: repo})
        self.store = store
        self.facts = facts
        self.config = config
        self.purse = BudgetGuard(store, models_in(config)[model] if model else None, [facts.id], capped=True)
        self.codebase = Codebase(store.home, config, name, open_sandbox(config.sandbox))
        self.book = Logbook(store.home, facts.id)
        self.root = workspace_of(store.home)
        self._unusable: list[bytes] = []

    def run(self) -> Run:
        """Raises `Paused` if its model may not be called, and `ConfigError`. Any other fault is a failed run."""
        fs.remove_tree(self.root)
        try:
            handed = self._try(self._prepare())
            return Run(**asdict(handed), run=self._closing_facts())
        except (Paused, ConfigError):
            raise
        except PromptError as error:
            raise ConfigError(str(error)) from None
        except DroplineError as error:
            why = visible(self.codebase.leaks.blocked(f"{error}{self._keep_raw()}"))
            return Run(status="failed", summary=why, run=self._closing_facts())
        finally:
            self.book.log("".join(f"== {remark}\n" for remark in self.codebase.remarks))

    def _prepare(self) -> Workspace:
        workspace = self.codebase.workspace(self.root, self.config.agents[self.facts.agent])
        if self.facts.against == "source":
            self.facts = replace(self.facts, commit=self.codebase.mirror.fetch_base())
            checkout.fill(self.root, self.codebase.mirror, self.facts.commit)
        else:
            for part in OWN_PARTS:
                (self.root / part).mkdir(parents=True)
        if (setup := self.codebase.set_up(workspace, self.book.log)) and not setup.passed:
            hint = "" if self.codebase.repo.setup_network else " (if it downloads packages, set `setup_network: true`)"
            raise DroplineError(f"the product could not be set up{hint}: {setup}")
        return workspace

    def _try(self, workspace: Workspace) -> Report:
        job = self._job(workspace)
        self.book.log(f"== agent: {describe_agent(self.config, self.facts.agent)}\n")
        self._ask(job)
        try:
            return self._read()
        except Malformed as flaw:
            self.book.log(f"\n== the report is malformed ({flaw}); asking for one repair\n")
            note = self.store.prompts.render("scenario/notes", note="repair", flaw=flaw, result=_result_in(workspace))
        task = altered(job.assignment, news=(Input("system", "system", note, time.time()),))
        claim = self._ask(altered(job, assignment=task, deadline=time.monotonic() + self.config.timeout))
        try:
            return report.repaired(self._read(), self._unusable[0] if self._unusable else b"")
        except Malformed as flaw:
            said = ends_of(claim.summary, limits.SHOWN_OUTPUT_CHARACTERS)
            last_words = f"\nThe agent's last words: {said}" if said else ""
            raise DroplineError(f"the report is malformed, after one repair: {flaw}{last_words}") from None

    def _job(self, workspace: Workspace) -> Job:
        scenario, result = self.facts.scenario, _result_in(workspace)
        return Job(
            Assignment(self.facts.id, scenario.title, scenario.text, "the scenario", 1, (), (), (), (), ()),
            altered(workspace, env={**workspace.env, "DROPLINE_RESULT": result}),
            time.monotonic() + self.config.timeout,
            self.book.folder / os.urandom(4).hex(),  # a run that was cut short leaves no memory to the next
            _Newcomer(self.store.prompts, against=self.facts.against, setup=self.codebase.repo.setup, result=result),
            self.book.log,
            self.purse.meter,
            listen=list,
            permit=self.purse.permit,
            report=self.purse.report,
            plan=self.store.prompts.render("scenario/notes", note="plan"),
            result_name=_RESULT,
        )

    def _ask(self, job: Job) -> Outcome:
        return run_agent(self.config, self.facts.agent, job, self.purse)

    def _read(self) -> Report:
        if (data := self._written()) is None:
            raise Malformed("there is no plain file at $DROPLINE_RESULT")
        try:
            if len(data) > limits.RESULT_BYTES:
                raise Malformed(f"it is larger than {limits.RESULT_BYTES // limits.MIB} MiB")
            return report.read(data, self.codebase.leaks.blocked)
        except Malformed:
            self._unusable.append(data)
            raise

    def _written(self) -> bytes | None:
        """The agent chose what is at this path, so no link is followed and no pipe is waited for."""
        try:
            return fs.read_plain(self.root / "out" / _RESULT, limits.RESULT_BYTES + 1)[0]
        except OSError:
            return None

    def _keep_raw(self) -> str:
        """The last version byte for byte, secrets apart, and beside it the one before the repair."""
        versions = [data for data in dict.fromkeys([*self._unusable, self._written()]) if data is not None]
        paths = [
            runs.path_of(self.store.home, self.facts.scenario, self.facts.id, end + runs.RAW) for end in ("", ".first")
        ]
        for path, data in zip(paths, reversed(versions), strict=False):
            fs.replace(path, self.codebase.leaks.blocked(data.decode("latin-1")).encode("latin-1", errors="replace"))
        return f"\n{runs.KEPT_RAW} {paths[0].name}." if versions else ""

    def _closing_facts(self) -> Facts:
        seconds = round(time.time() - self.facts.started, 1)
        return replace(self.facts, seconds=seconds, cost=self.book.total().describe_cost())


def _result_in(workspace: Workspace) -> str:
    return f"{workspace.inside('out')}/{_RESULT}"
