"""Work through batches, one run at a time."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from filelock import FileLock
from msgspec.structs import replace

from dropline.agents.base import check_agent
from dropline.config.core import scenario_settings
from dropline.llm import breaker
from dropline.llm.breaker import Pause, Paused
from dropline.sandbox.selection import open_sandbox
from dropline.scenarios import batches, findings, reruns, runs
from dropline.scenarios.batches import RERUNS, Batch, Entry
from dropline.scenarios.filing import Filing
from dropline.scenarios.runs import Facts, Run
from dropline.scenarios.trial import Trial, workspace_of
from dropline.scheduler import liveness
from dropline.store import journal
from dropline.store.logbook import log_path
from dropline.store.store import Store
from dropline.util import clock, fs
from dropline.util.errors import ConfigError
from dropline_prompts import PromptError

_HALTED_SECONDS = 1


@dataclass(frozen=True)
class Held:
    """Why a batch has not reached its end."""

    why: str
    until: float | None  # when to look again; None if a person must


class Loop:
    def __init__(self, store: Store, show: Callable[[str], object] = lambda text: None) -> None:
        self.store = store
        self.home = store.home
        self.show = show
        self._shown = ""
        self.has_worked = False
        self.trouble = ""  # why the last turn could not look at a base

    @contextmanager
    def alone(self, patience: float) -> Iterator[None]:
        """One process at a time runs scenarios in a home. Raises filelock's `Timeout`."""
        self.home.create()
        with FileLock(self.home.locks / "scenario-runs.lock").acquire(timeout=patience, poll_interval=0.1):
            yield

    def preflight(self, entries: list[Entry]) -> None:
        """Raise `ConfigError` for whatever would stop these runs, before any is recorded."""
        open_sandbox(self.store.config.sandbox)
        for agent in {entry.agent for entry in entries}:
            check_agent(self.store.config, agent)

    def turn(self) -> list[float]:
        """Do all that is waiting. Returns the times at which more will be."""
        held = [self.work(batch) for batch in batches.load_all(self.home).values() if not batch.is_stopped]
        if RERUNS not in batches.load_all(self.home):
            entries, self.trouble = reruns.claim_due(self.store)
            held += [self.work(Batch(RERUNS, entries))] if entries else []
        retries = (each.not_before for each in findings.load_all(self.home) if not each.fixed_by)
        return [at for at in (*retries, *(each.until for each in held if each)) if at and at > time.time()]

    def work(self, batch: Batch) -> Held | None:
        try:
            return self._work(batch)
        finally:
            fs.remove_tree(workspace_of(self.home))

    def _work(self, batch: Batch) -> Held | None:
        self.has_worked = True
        batches.save(self.home, batch)
        for entry in (each for each in batch.entries if not each.result):
            if batch.failures >= scenario_settings(self.store.config).breaker:
                return self._hold(batch, Held(f"{batch.failures} runs in a row failed", None))
            self.store.live.refresh()
            place = f"[{batch.done + 1}/{len(batch.entries)}] {entry.scenario.name}"
            run = runs.load(self.home, entry.scenario, entry.id)
            if isinstance(ending := run or self._run(batch, entry, place), Held):
                return self._hold(batch, ending)
            self._file(ending, place)
            entry.result, batch.failures = ending.result, batch.failures + 1 if ending.result == "failed" else 0
            batches.save(self.home, batch)
            # Only now, because a large workspace can take minutes, and a kill must not cost a finished run.
            fs.remove_tree(workspace_of(self.home))
        batches.remove(self.home, batch)
        return None

    def _run(self, batch: Batch, entry: Entry, place: str, tried: tuple[str, ...] = ()) -> Run | Held:
        config = self.store.config
        if why := liveness.pause_reason(self.home):
            return Held(f"the line is {why}", time.time() + _HALTED_SECONDS)
        facts = Facts(entry.id, entry.scenario, entry.agent, entry.against, batch.key == RERUNS, time.time())
        if why := self._hindrance(entry):
            run = Run(status="failed", summary=why, run=replace(facts, cost="none"))
        else:
            self.preflight([entry])
            model = breaker.model_of(config, entry.agent)
            choice = breaker.choose_model(self.home, config, model, tried) if model else None
            if isinstance(choice, Pause):
                return Held(choice.reason, choice.until)
            self.show(f"{place}: running; its log is {log_path(self.home, entry.id)}")
            try:
                with self._counted(batch, entry):
                    run = Trial(self.store, facts, choice).run()
            except Paused as paused:
                if choice and choice not in tried:  # its fallback may be able to run
                    return self._run(batch, entry, place, (*tried, choice))
                return Held(paused.pause.reason, paused.pause.until)
        runs.save(self.home, run)
        return run

    def _hindrance(self, entry: Entry) -> str:
        config = self.store.config
        if entry.scenario.repo not in config.repos:
            return f'the repo "{entry.scenario.repo}" is no longer in dropline.yaml'
        if entry.agent not in config.agents:
            return f'the agent "{entry.agent}" is no longer in dropline.yaml'
        return f"gave up after {entry.attempts} attempts that were killed" if entry.attempts > config.retries else ""

    @contextmanager
    def _counted(self, batch: Batch, entry: Entry) -> Iterator[None]:
        """Counted first, so that a run which kills its process cannot be started for ever."""
        entry.attempts, batch.waiting = entry.attempts + 1, ""
        batches.save(self.home, batch)
        try:
            yield
        except (Paused, ConfigError, KeyboardInterrupt):
            entry.attempts -= 1
            batches.save(self.home, batch)
            raise

    def _hold(self, batch: Batch, held: Held) -> Held:
        is_news, batch.waiting, batch.is_stopped = batch.waiting != held.why, held.why, held.until is None
        note = f"{'stopped' if batch.is_stopped else 'paused'} after {batch.done} of {len(batch.entries)}: {held.why}"
        if held.why != self._shown:
            self.show(note[0].upper() + note[1:])
        self._shown = held.why
        if is_news:
            journal.remark(self.home, self.store.script, note)
        # Nobody asked for the reruns by a command, and each finding has its own time to try again.
        (batches.remove if batch.is_stopped and batch.key == RERUNS else batches.save)(self.home, batch)
        return held

    def _file(self, run: Run, place: str) -> None:
        facts, fates = run.run, ["not filed, as its repo is gone"] * len(run.issues or ())
        why = "" if run.is_whole else f": {run.why}"
        self.show(f"{place}: {run} ({clock.span(facts.seconds)}, cost: {facts.cost}){why}")
        journal.remark(self.home, self.store.script, f"run {facts.id} of {facts.scenario.name}: {run}{why}")
        try:
            if facts.scenario.repo in self.store.config.repos:
                fates = Filing(self.store, run, lambda text: self.show(f"  {text}")).file()
        except PromptError as error:
            raise ConfigError(str(error)) from None
        page = runs.path_of(self.home, facts.scenario, facts.id, runs.PAGE)
        fs.replace(page, runs.page(run, fates).encode())
        self.show(f"  {page}")
