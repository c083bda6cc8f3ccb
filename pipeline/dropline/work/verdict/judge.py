"""Run a commit's checks, and as few other runs as it takes to compare them with the base's.

The other runs are of the base, of the base's tests on the new code, and of the new tests on the base.
"""

import shlex
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from msgspec.structs import replace

from dropline import git
from dropline.scope import ABSENT, Touched
from dropline.task.review import Check, Comparison, Evidence, Flaky, NamedTest, NewTests
from dropline.util import limits
from dropline.util.errors import Transient
from dropline.util.text import counted, one_line
from dropline.work.codebase import Codebase, Log
from dropline.work.environment import OUTAGE
from dropline.work.verdict import base_tests, compare, runners
from dropline.work.verdict.base_tests import Sorter, Split
from dropline.work.verdict.compare import TASK_VERIFY, VERIFY, Trial
from dropline.work.verdict.memory import Memory
from dropline.work.verdict.reports import Outcome, Result
from dropline.work.verdict.runners import Results
from dropline.work.verdict.side_by_side import SideBySide

_LITTLE_ROOM = 16 * limits.MIB
_MOST_FILES = 200  # for `verify_files`
# A run beside the commit's own counts as hung once it has taken this many times as long as the slowest that is known,
# and these seconds more.
_PATIENCE, _MORE_SECONDS = 3, 10


class CannotCheck(Transient):
    """A check failed for a cause outside the change, such as a package index that is down."""


@dataclass
class Judgement:
    checks: list[Check] = field(default_factory=list)  # the commit's own
    failure: str = ""  # in words for the agent
    may_be_the_base: bool = False  # nothing shows yet that the failure is the change's
    comparison: Comparison = field(default_factory=Comparison)
    concerned: list[str] = field(default_factory=list)  # the changed files that hold tests or their settings
    evidence: Evidence | None = None
    caution: str = ""  # why a person must read a change that the base's tests let through


@dataclass(frozen=True)
class _Others:
    """The runs beside the commit's own and the base's. Each function waits for its result."""

    split: Split
    trials: list[tuple[Trial, Callable[[], Results | None]]]
    proof: Callable[[], Result | None] | None  # of the new tests on the base


def commands_of(codebase: Codebase, task_verify: str) -> dict[str, str]:
    commands = {VERIFY: codebase.repo.verify, TASK_VERIFY: task_verify}
    return {label: command for label, command in commands.items() if command}


def remember_base(codebase: Codebase, base: str, first: Result, room: Path, log: Log) -> Result | None:
    """Keep a run of `verify` on the base for the tickets. None if it says nothing about the base."""
    memory, command = Memory(codebase), first.check.command
    again = partial(_run_on_base, codebase, base, VERIFY, command, room, log)
    result = _settled(first if _says_something(first) else None, again, memory)
    if result:
        memory.keep(git.word(codebase.mirror.git("rev-parse", f"{base}^{{tree}}")), command, result)
    return result


def _run_on_base(codebase: Codebase, base: str, label: str, command: str, room: Path, log: Log) -> Result | None:
    log("\n== checking the untouched base\n")
    result = runners.run(codebase, base, room, log, {label: command}).get(label)
    return result if result and _says_something(result) else None


def _says_something(result: Result) -> bool:
    return not result.check.ending.startswith(("was stopped", "could not run")) and not _may_be_outage(result)


def _settled(first: Result | None, run_again: Callable[[], Result | None], memory: Memory) -> Result | None:
    """A flaky test must not be remembered as one that the base fails."""
    if not first or not first.failed or first.check.label != VERIFY:
        return first
    second = run_again() or first
    gone = compare.vanished(first, second)
    memory.note_flaky(test.name for test in gone + compare.vanished(second, first))
    if second.check.passed:
        return second
    return replace(first, tests=first.tests | {test.name: replace(test, status="passed") for test in gone})


class Judge:
    """Its methods raise `CannotCheck` if a command failed for a cause outside the change."""

    def __init__(
        self, codebase: Codebase, base: str, commit: str, room: Path, log: Log, task_verify: str, ticket: str
    ) -> None:
        self.codebase = codebase
        self.base = base
        self.commit = commit
        self.room = room
        self.log = log
        self.ticket = ticket
        self.commands = commands_of(codebase, task_verify)
        self.memory = Memory(codebase)
        self._flaky: dict[str, Flaky] = {}
        self._bases: dict[str, Result | None] = {}  # as they are remembered
        self._base_runs: dict[str, Callable[[], Result | None]] = {}
        self._slowest = 0.0  # in seconds, of the base's commands and the commit's

    def own_checks(self) -> Judgement:
        """Only whether the commit passes, or fails what the base fails."""
        if not self.commands:
            return Judgement()
        with SideBySide(self.codebase, self.room, self.log) as side:
            self._start_base(side, early=False)
            return self._own_run()[1]

    def judge(self, changes: Sequence[Touched]) -> Judgement:
        if not self.commands:
            return Judgement()
        codebase = self.codebase
        sorter = Sorter(codebase.commits, self.base, changes, codebase.repo.tests, "\n".join(self.commands.values()))
        touches_code = any(base_tests.is_code(change.path) for change in changes)
        with SideBySide(codebase, self.room, self.log) as side:
            is_base_known = touches_code and self._recall_base()
            if not is_base_known:
                self._start_base(side, early=touches_code)
            others = self._start_others(side, sorter, changes) if is_base_known else None
            own, judgement = self._own_run()
            if judgement.failure:
                return judgement
            has_reports = any(result.runners for result in own.values())
            if not touches_code and not has_reports and not sorter.split(()).paths:
                return judgement  # no run of the base could change the verdict
            others = others or self._start_others(side, sorter, changes)
            judgement = self._compared(own, judgement, others, changes)
        if not judgement.comparison.changed:
            judgement.caution = _caution_about(sorter.lost_assertions(others.split))
        return judgement

    # The base.

    @cached_property
    def _trees(self) -> list[str]:
        """Of the base and of the commit."""
        return git.word(
            self.codebase.commits.git("rev-parse", f"{self.base}^{{tree}}", f"{self.commit}^{{tree}}")
        ).split()

    def _recall_base(self) -> bool:
        """Whether every command's result is remembered."""
        self._bases = {label: self.memory.result(self._trees[0], command) for label, command in self.commands.items()}
        self._bases = {label: result for label, result in self._bases.items() if result}
        return len(self._bases) == len(self.commands)

    def _start_base(self, side: SideBySide, *, early: bool) -> None:
        for label in self.commands.keys() - self._bases:
            self._base_runs[label] = side.start(partial(self._run_base, label), early=early)

    def _base_result(self, label: str) -> Result | None:
        """None if the base cannot run the command at all."""
        return self._base_runs[label]() if label in self._base_runs else self._bases.get(label)

    def _run_base(self, label: str, room: Path, log: Log) -> Result | None:
        command = self.commands[label]
        run = partial(_run_on_base, self.codebase, self.base, label, command, room, log)
        return self.memory.computed_once(self._trees[0], command, lambda: _settled(run(), run, self.memory))

    # The commit.

    def _own_run(self) -> tuple[Results, Judgement]:
        self.log(f"\n== commit {self.commit[:12]}\n")
        results = self._run_past_outage()
        self._note_seconds(results.values())
        if self._unexcused(results):
            results = self._rerun(self.commit, results, self._unexcused)
        judgement = Judgement([result.check for result in results.values()])
        for label, result in results.items():
            base = self._base_result(label) if label == VERIFY and result.failed else None
            if not result.check.passed and not compare.is_excused(base, result):
                failed = compare.new_failures(base, result)
                judgement.failure = compare.describe_failure(result, failed)
                judgement.may_be_the_base = label != TASK_VERIFY and not (failed and base and base.tests)
                break
            if not result.check.passed and (failure := self._failure_of_later_steps(result)):
                judgement.failure = failure
                break
        return results, judgement

    def _failure_of_later_steps(self, excused: Result) -> str:
        """Tests that are red on the base too have kept the rest of `verify`, such as a linter, from running."""
        command = runners.going_on(self.commands[VERIFY])
        if not command:
            return ""
        self.log("\n== checking the steps that follow the base's failing tests\n")
        whole = runners.run(self.codebase, self.commit, self.room, self.log, {VERIFY: command}).get(VERIFY)
        later = [test for test in whole.failed if test.name not in excused.tests] if whole else []
        if not whole or (whole.check.passed and not later):
            return ""
        run = partial(_run_on_base, self.codebase, self.base, VERIFY, command, self.room, self.log)
        base = self.memory.computed_once(self._trees[0], command, run)
        failed = [test for test in compare.new_failures(base, whole) if test in later]
        if not base or not (failed or (base.check.passed and not whole.check.passed)):
            return ""
        return compare.describe_failure(
            replace(whole, check=replace(whole.check, command=excused.check.command)), failed
        )

    def _unexcused(self, results: Results) -> list[Outcome]:
        failed = []
        for label, result in results.items():
            if result.failed and not result.check.passed:
                failed += compare.new_failures(self._base_result(label) if label == VERIFY else None, result)
        return failed

    def _run_past_outage(self) -> Results:
        run = partial(runners.run, self.codebase, root=self.room, log=self.log)
        results = run(self.commit, commands=self.commands)
        failure = [*results.values()][-1]
        if not _may_be_outage(failure):
            return results
        if shutil.disk_usage(self.codebase.home.state).free < _LITTLE_ROOM:
            raise CannotCheck(f"the disk is full, and {failure.check}")
        self.log("\n== checking the untouched base, to see whether the check can run at all\n")
        is_install = failure.check.label == "setup"  # the base's cached install would say nothing about the index
        commands = {} if is_install else commands_of(self.codebase, "")
        on_base = run(self.base, commands=commands, from_nothing=is_install) if is_install or commands else {}
        if any(map(_may_be_outage, on_base.values())):
            raise CannotCheck(f"on the untouched base too, {failure.check}")
        return run(self.commit, commands=self.commands)  # the outage may just have ended

    def _rerun(
        self, commit: str, first: Results, unexcused: Callable[[Results], list[Outcome]], files: Sequence[str] = ()
    ) -> Results:
        """The first run's results, unless its failures vanish. Then they are noted as flaky."""
        failed = unexcused(first)
        self.log("\n== running the tests again, to see whether they are flaky\n")
        concerned = self._files_to_run([test.file for test in failed])
        run = partial(runners.run, self.codebase, commit, self.room, self.log, made_from=self.commit)
        if concerned and not files:
            again = run(self._commands_for(concerned))
            if any(test.name in {each.name for each in failed} for result in again.values() for test in result.failed):
                return first
        second = run(self._commands_for(files))
        gone = {test.name for label in first.keys() & second for test in compare.vanished(first[label], second[label])}
        if any(test.name not in gone for test in failed):
            return first
        self._note_flaky(failed)
        return second

    def _note_flaky(self, tests: Sequence[Outcome]) -> None:
        base = self._base_result(VERIFY)
        unknown = [
            test for test in tests if base and test.name in base.tests and not self.memory.is_flaky_on_base(test.name)
        ]
        if unknown:
            self.log("\n== checking the untouched base, to see whether they are flaky there\n")
            commands = self._commands_for(self._files_to_run([test.file for test in unknown]))
            again = runners.run(self.codebase, self.base, self.room, self.log, {VERIFY: commands[VERIFY]}).get(VERIFY)
            if base and again:
                self.memory.note_flaky(test.name for test in compare.vanished(again, base))
        noted = self.memory.note_flaky((test.name for test in tests), ticket=self.ticket)
        self._flaky |= {test.name: test for test in noted}

    def _files_to_run(self, paths: Collection[str]) -> tuple[str, ...]:
        """Empty unless `verify_files` can stand in for the whole check."""
        is_possible = self.codebase.repo.verify_files and all(paths) and len(set(paths)) <= _MOST_FILES
        return tuple(sorted(set(paths))) if is_possible else ()

    def _commands_for(self, files: Sequence[str]) -> dict[str, str]:
        if not files:
            return self.commands
        words = shlex.join(f"./{path}" if path.startswith("-") else path for path in files)
        return self.commands | {VERIFY: (self.codebase.repo.verify_files or "").replace("{files}", words)}

    # The base's tests on the new code, and the new tests on the base.

    def _start_others(self, side: SideBySide, sorter: Sorter, changes: Sequence[Touched]) -> _Others:
        bases = list(filter(None, map(self._base_result, self.commands)))
        self._note_seconds(bases)
        reported = {file for result in bases for file in result.files}
        split = sorter.split(reported)
        trials = []
        for trial in self._trials(split, bases, reported):
            trials.append((trial, side.start(partial(self._run_trial, trial))))
        proof = None
        has_new_tests = any(not change.is_deletion for change in split.of_commit)
        if has_new_tests and VERIFY in self.commands and set(split.of_commit) != set(changes):
            commits = self.codebase.commits
            commit = commits.commit(commits.tree_with(self.base, split.of_commit), [self.base], "Only the tests\n")
            paths = [change.path for change in split.of_commit if not change.is_deletion]
            files = self._files_to_run(paths) if all(_runs_alone(path, reported) for path in paths) else ()
            proof = side.start(partial(self._run_new_tests, commit, files))
        return _Others(split, trials, proof)

    def _trials(self, split: Split, bases: Sequence[Result], reported: Collection[str]) -> list[Trial]:
        trials = []
        ran = {runner for result in bases for runner in result.runners}
        stand_apart = (
            bool(ran) and ran <= runners.ISOLATING and all(_runs_alone(each.path, reported) for each in split.of_base)
        )
        edited = [change.path for change in split.of_base if not change.is_deletion]
        if stand_apart and self.codebase.repo.verify_files:
            if edited:  # a new file is all the commit's own
                trials.append(self._trial(split, split.of_base, files=self._files_to_run(edited)))
        elif split.of_base:
            trials.append(self._trial(split, split.of_base))
        if split.maybe_tests or split.maybe_data:
            restored = [*split.of_base, *split.maybe_tests, *split.maybe_data]
            trials.append(self._trial(split, restored, is_data_only=not split.maybe_tests))
        return trials

    def _trial(
        self, split: Split, restored: Sequence[Touched], files: tuple[str, ...] = (), *, is_data_only: bool = False
    ) -> Trial:
        commits = self.codebase.commits
        tree = commits.tree_with(self.commit, restored)
        commit = self.base if tree == self._trees[0] else commits.commit(tree, [self.base], "The base's tests\n")
        altered = tuple(change.path for change in restored if not change.is_deletion or change.path in split.settings)
        return Trial(commit, tuple(change.path for change in restored), altered, files, is_data_only)

    def _run_trial(self, trial: Trial, room: Path, log: Log) -> Results | None:
        """None if it would be the base's own run."""
        if trial.commit == self.base:
            return None
        log("\n== checking the change with the base's tests\n")
        commands = self._commands_for(trial.files)
        run = partial(runners.run, self.codebase, trial.commit, room, log, commands, made_from=self.commit)
        timeout = self._timeout()
        runs = run(timeout=timeout)
        if timeout < self.codebase.config.timeout and any(map(_has_timed_out, runs.values())):
            log("\n== that took far longer than before, so a test may have hung; once more, with the whole `timeout`\n")
            runs = run()
        setup = runs["setup"].check if "setup" in runs else None
        if setup and not setup.passed and OUTAGE.search(setup.output):  # it has just worked for the commit
            raise CannotCheck(f"with the base's tests, {setup}")
        return runs

    def _run_new_tests(self, commit: str, files: Sequence[str], room: Path, log: Log) -> Result | None:
        """A test for an endless loop never ends on the base, and must not hold its worker for the whole `timeout`."""
        log("\n== checking the base with only the changed tests\n")
        commands, timeout = {VERIFY: self._commands_for(files)[VERIFY]}, self._timeout()
        result = runners.run(self.codebase, commit, room, log, commands, timeout=timeout).get(VERIFY)
        if result and _has_timed_out(result):
            is_just_slow = self._timeout() > 2 * timeout  # as the commit's own run has shown meanwhile
            return self._run_new_tests(commit, files, room, log) if is_just_slow else None
        if files and result and not result.check.passed and not result.failed:  # `verify_files` may be at fault
            return self._run_new_tests(commit, (), room, log)
        return result

    def _note_seconds(self, results: Iterable[Result]) -> None:
        seconds = (result.check.seconds for result in results if result.check.label in self.commands)
        self._slowest = max([self._slowest, *seconds])

    def _timeout(self) -> float:
        return _PATIENCE * self._slowest + _MORE_SECONDS

    # The comparison.

    def _compared(self, own: Results, judgement: Judgement, others: _Others, changes: Sequence[Touched]) -> Judgement:
        split = others.split
        proof = others.proof() if others.proof else None  # first, as a trial may be under way beside this thread
        bases = {label: base for label in self.commands if (base := self._base_result(label))}
        changed = self._changed_tests(own, bases, others, changes)
        excused = own[VERIFY].failed if VERIFY in own and not own[VERIFY].check.passed else []
        new_tests: NewTests = "none"
        if others.proof:
            new_tests, judgement.evidence = self._evidence(proof, bases.get(VERIFY), own[VERIFY], split)
        elif split.has_other_new_tests or any(not change.is_deletion for change in split.of_commit):
            new_tests = "alone" if set(split.of_commit) == set(changes) else "unknown"
        if VERIFY in bases and VERIFY in own and compare.has_only_old_tests(bases[VERIFY], own[VERIFY], proof, changed):
            new_tests, judgement.evidence = "none", None
        run_by_base = {name for base in bases.values() for name, test in base.tests.items() if test.status != "skipped"}
        judgement.concerned = [*split.paths, *split.aware]
        judgement.comparison = Comparison(
            runners=tuple(dict.fromkeys(runner for base in bases.values() for runner in base.runners)),
            base_count=len(run_by_base),
            changed=compare.first_of(changed),
            changed_count=len(changed),
            base_failing=compare.first_of(compare.as_failing(excused)),
            base_failing_count=len(excused),
            flaky=tuple(self._flaky.values())[: compare.MOST_NAMED],
            new_tests=new_tests,
        )
        if VERIFY in own and own[VERIFY].check.passed and not self._flaky:  # this tree may be the next base
            self.memory.keep(self._trees[1], self.commands[VERIFY], own[VERIFY])
        return judgement

    def _changed_tests(
        self, own: Results, bases: Results, others: _Others, changes: Sequence[Touched]
    ) -> list[NamedTest]:
        split = others.split
        changed = [NamedTest(one_line(path), "edited") for path in split.inseparable]
        changed += [NamedTest(one_line(path), "aware") for path in split.aware]
        trials = list(others.trials)
        is_partial = all(trial.files for trial, _ in trials)
        has_meddled = any(run.rewritten or run.replaced for run in own.values())
        if split.of_base and is_partial and has_meddled:  # then one file's tests can reach another's
            whole = self._trial(split, split.of_base)
            trials.insert(0, (whole, partial(self._run_trial, whole, self.room, self.log)))
        with_base_tests = [] if split.of_base else [own]
        for trial, wait in trials:
            runs = wait() or bases
            failures = partial(compare.failures_in_trial, trial, own=own, bases=bases)
            # A test in an edited file is expected to fail in its old form. Any other may be flaky.
            if runs is not bases and not all(compare.is_among(test, trial.restored) for test in failures(runs)):
                runs = self._rerun(trial.commit, runs, failures, trial.files)
            changed += compare.changed_in_trial(trial, runs, own, bases)
            with_base_tests.append(runs)
        added = {change.path for change in changes if change.old_mode == ABSENT}
        for runs in with_base_tests:  # a build may write its lock file, or a file that the change has added
            changed += compare.ended_early(runs, bases)
            changed += compare.tampering(runs, bases, lambda path: path in added or base_tests.is_manifest(path))
        changed += compare.changed_in_commit(own, bases, split.paths)
        if not any(base.tests for base in bases.values()):  # a file must stand for its tests
            changed += [NamedTest(one_line(change.path), "gone") for change in split.of_commit if change.is_deletion]
        return compare.in_order(changed)

    def _evidence(
        self, proof: Result | None, base: Result | None, own: Result, split: Split
    ) -> tuple[NewTests, Evidence | None]:
        """That a change fixes something: its tests fail on the base, and pass on the commit."""
        if not proof or not base:
            return "unknown", None
        failing = {test.name for test in compare.new_failures(base, proof)} - {test.name for test in own.failed}
        if proof.check.passed or compare.is_excused(base, proof):
            return "pass", None
        if proof.tests and not proof.failed:  # something else has failed, such as a linter
            return "unknown", None
        if not base.check.passed and not (base.tests and failing):  # a red base would make any test look like proof
            return "unknown", None
        paths = tuple(one_line(change.path) for change in split.of_commit)
        lines = self.codebase.commits.count_lines(self.base, self.commit)
        return "fail", Evidence(paths, proof.check, lines, tuple(sorted(failing)[: compare.MOST_NAMED]))


def _caution_about(lost: Mapping[str, int]) -> str:
    """The base's tests have judged this change, but the weaker ones would judge the next."""
    if not lost:
        return ""
    what = f"{counted(sum(lost.values()), 'assertion')} out of {one_line(', '.join(lost), 200)}"
    return f"it takes {what}, so later changes would face weaker tests"


def _may_be_outage(result: Result) -> bool:
    """Tests that fail by name are compared with the base's, whatever their messages say."""
    check = result.check
    return not check.passed and not result.failed and (check.label == "setup" or bool(OUTAGE.search(check.output)))


def _has_timed_out(result: Result) -> bool:
    return result.check.ending == "timed out" and result.check.label != "setup"


def _runs_alone(path: str, reported: Collection[str]) -> bool:
    return base_tests.runs_alone(path) or (path in reported and base_tests.is_test(path, ()))
