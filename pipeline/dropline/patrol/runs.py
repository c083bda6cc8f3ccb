"""The patrol of 4-working: read each run's signs of life from outside, and apply the next remedy to a stuck one."""

import heapq
import os
import re
import stat
import time
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import psutil
from msgspec.structs import replace

from dropline.config import Config
from dropline.home import HELD, ROUTED, WORKING, Home
from dropline.machines.client import ACTIVITY
from dropline.patrol import advice, symptoms
from dropline.patrol.incidents import IncidentLog
from dropline.patrol.symptoms import CpuTime, Remedy, Signs, Symptom, Watch
from dropline.sandbox.workspace import OWN_PARTS
from dropline.scheduler.liveness import WorkerInfo, worker_of
from dropline.store import journal, records
from dropline.store import tasks as tasks
from dropline.store.logbook import end_of_log, log_path
from dropline.store.store import Store
from dropline.task import transitions
from dropline.task.change import Change, Task, first_line
from dropline.task.record import Input, Record
from dropline.task.request import options_of
from dropline.task.states import WaitReason
from dropline.util import clock, fs
from dropline.util.errors import DroplineError
from dropline.work import results
from dropline_prompts import PromptError

_READ_SECONDS = 30
_CHANGE_SECONDS = 15
_JUDGED_AT_ONCE = 3
_LOG_BYTES = 96_000
_MOST_FILES = 300_000
_FILES_READ = 30
_BYTES_READ = 65_536
_ATTEMPT_HEADING = re.compile(r"(?m)^== round \d+, attempt \d+, .*\n")

_QUESTION = "What should it do differently?"
_ADVICE = (
    "Write that under Notes and move this file to 1-inbox, or use `dropline reply`. "
    "Its work so far is kept, and `dropline logs` has the whole run."
)
_REMEDY_WORDS = {"nudge": "nudged", "restart": "its round is restarted", "hand over": "stopped"}


class RunPatrol:
    def __init__(self, store: Store, log: IncidentLog) -> None:
        self.store = store
        self.log = log
        self.watches = log.history.watches
        self._healthy: list[tuple[Task, Signs]] = []

    def inspect(self) -> None:
        running = self._running()
        for ticket in set(self.watches) - {task.id for task, _ in running}:
            del self.watches[ticket]
        for task, worker in running:
            try:
                with clock.time_limit(_READ_SECONDS):
                    signs = read_signs(self.store.home, self.store.config, task.record, worker)
            except (psutil.Error, DroplineError):
                continue
            watch = self.watches[task.id] = symptoms.updated(self._watch_of(task, worker), signs)
            symptom = symptoms.symptom_of(watch, signs, self.store.config.stall)
            if symptom:
                self._apply_remedy(task, symptom)
            else:
                self._healthy.append((task, signs))

    def reset_timers(self) -> None:
        """The line itself is at fault, so a run's wait until now is not held against it."""
        now = time.monotonic()
        for task, worker in self._running():
            self.watches[task.id] = replace(self._watch_of(task, worker), alive=now, advanced=now)

    def keep_open_incidents(self) -> None:
        """An incident lasts until its round ends, or until a person has dealt with the held ticket."""
        for incident in self.log.open.values():
            record = records.load(self.store.home, incident.ticket) if incident.ticket else None
            if not record:
                continue
            is_under_way = record.folder in (WORKING, ROUTED) and bool(record.rounds.open)
            is_held = record.folder is HELD and record.wait_reason is WaitReason.STUCK
            if is_held or (is_under_way and not incident.needs_person):
                self.log.keep(incident.kind, incident.ticket)

    def ask_the_model(self) -> None:
        config = self.store.config
        if not config.patrol.judge or not config.patrol.model_in(config):
            return
        due = [(task, signs) for task, signs in self._healthy if self._is_opinion_due(task, signs)]
        due.sort(key=lambda run: self.watches[run[0].id].judged)
        for task, signs in due[:_JUDGED_AT_ONCE]:
            self._judge(task, signs)

    def _judge(self, task: Task, signs: Signs) -> None:
        before = self.watches[task.id]
        self.watches[task.id] = replace(before, judged=signs.at, judged_bytes=signs.logged, doubted=False)
        self.log.save()  # first, so that a patrol that dies does not pay again each minute
        try:
            with clock.time_limit(2 * advice.CALL_SECONDS + 10):
                symptom = advice.symptom_seen(self.store, task, signs.log, has_worked=before.worked > before.judged)
        except (DroplineError, PromptError) as error:
            note = f"the model's opinion of {task.id} is not used: {first_line(str(error))}"
            self.log.echo(journal.remark(self.store.home, "patrol", note))
            return
        if symptom:
            self.watches[task.id] = replace(self.watches[task.id], doubted=True)
            self._apply_remedy(task, symptom, may_stop=before.doubted)

    def _is_opinion_due(self, task: Task, signs: Signs) -> bool:
        """The model is not paid to read the same log twice, nor to read the checks' output."""
        watch = self.watches[task.id]
        has_new_output = signs.logged > watch.judged_bytes and _is_agents_turn(task.record)
        return has_new_output and signs.at - watch.judged >= self.store.config.patrol.judge_every

    def _watch_of(self, task: Task, worker: WorkerInfo) -> Watch:
        watch = self.watches.get(task.id)
        if watch and watch.token == worker.token:
            return watch
        return Watch.starting(worker.token, worker.began)

    def _running(self) -> list[tuple[Task, WorkerInfo]]:
        """Read without the ledger's lock, which may be the very thing that is stuck."""
        found = []
        for place in self.store.home.list(WORKING):
            try:
                task = tasks.read(self.store.home, place)
                worker = worker_of(self.store.home, task.id)
            except (OSError, DroplineError):
                continue
            if worker and worker.token == task.record.rounds.worker and worker.process.is_alive:
                found.append((task, worker))
        return found

    def _apply_remedy(self, seen: Task, symptom: Symptom, *, may_stop: bool = True) -> None:
        config, record = self.store.config, seen.record
        can_be_nudged = self._can_be_nudged(seen)
        remedy = symptoms.next_remedy(
            can_be_nudged=can_be_nudged,
            was_nudged=bool(self.watches[seen.id].nudged),
            attempts=record.rounds.open.attempts if record.rounds.open else 0,
            retries=config.retries,
        )
        if remedy != "nudge" and not may_stop:
            return  # one opinion alone stops no run

        def decide(task: Task) -> Change | None:
            is_same = (task.record.rounds.worker, task.record.rounds.open) == (record.rounds.worker, record.rounds.open)
            if not is_same or task.place.folder is not WORKING:
                return None
            text = self.store.prompts.render("ticket/note_patrol", kind=symptom.kind, why=symptom.why, rung=remedy)
            return _change_for(task, remedy, symptom, Input("system", "patrol", text, time.time()), config)

        fault = f"{seen.place.file_name} ({seen.id}) is {symptom.why}"
        try:
            with clock.time_limit(_CHANGE_SECONDS):
                saved = self.store.update(seen.id, decide, timeout=2)
        except (DroplineError, PromptError, OSError) as error:
            self.log.report(symptom.kind, seen.id, f"{fault}, and cannot be helped yet: {first_line(str(error))}")
            return
        if not saved:
            return
        self.watches[seen.id] = replace(self.watches[seen.id], nudged=time.monotonic())
        words = _REMEDY_WORDS[remedy]
        if remedy == "restart" and not can_be_nudged:
            words += ", as its agent cannot hear a nudge"
        ask = f"{_QUESTION} Answer with `dropline reply {seen.id}`." if saved.folder is HELD else ""
        self.log.report(symptom.kind, seen.id, fault, remedy=words, ask=ask)

    def _can_be_nudged(self, task: Task) -> bool:
        """Only the built-in agent takes input during a run, and only until it has given its result."""
        config = self.store.config
        try:
            agent = config.agents[options_of(task.document, task.record, config).agent]
        except DroplineError:
            return False
        return agent.kind == "builtin" and _is_agents_turn(task.record)


def _is_agents_turn(record: Record) -> bool:
    return bool(record.rounds.open and not record.rounds.open.claim)


def _change_for(task: Task, remedy: Remedy, symptom: Symptom, note: Input, config: Config) -> Change:
    """The record goes on naming the worker, so `work` ends it as it does when a person takes the file."""
    record = task.record
    if remedy == "nudge":
        return transitions.log(task, f"{symptom.why}; nudged", note)
    # Work that nobody asked for is dropped where other work would go to a person.
    change = results.conclude(task, results.Interrupted(symptom.why), config)
    if change.to is ROUTED:
        return transitions.leave_worker_running(change, note)
    if not record.conversation.silent:
        attempts = record.rounds.open.attempts if record.rounds.open else 1
        reason = f"{symptom.why} (attempt {attempts} of {config.retries + 1}). {_QUESTION}"
        change = transitions.hold_round(task, WaitReason.STUCK, reason, _ADVICE)
    return transitions.leave_worker_running(change)


def read_signs(home: Home, config: Config, record: Record, worker: WorkerInfo) -> Signs:
    """From the run's log, files, processes and connections. Raises `psutil.Error` if the worker has gone."""
    # Taken first, so that a slow look is not counted as the run's silence.
    now = time.monotonic()
    clock_offset = time.time() - now
    process = psutil.Process(worker.process.pid)
    workspace = home.workspaces / record.id
    files = {part: list(islice(_walk(workspace / part), _MOST_FILES)) for part in OWN_PARTS}
    changed = max((status.st_ctime for found in files.values() for _, status in found), default=0)
    shape = _shape(files["repo"])
    activity = _lstat(home.logs / record.id / ACTIVITY)
    if activity:  # another machine tells only that something happened, so all of that counts as new
        changed = max(changed, activity.st_ctime)
        shape += activity.st_ctime_ns
    log = _lstat(log_path(home, record.id))
    calls = open_connections(process)
    is_agent_running = (workspace / "running").exists() and _is_agents_turn(record)
    has_unseen_files = any(len(found) == _MOST_FILES for found in files.values())
    if is_suspended(process):
        allowance = 0.0
    elif has_unseen_files or not is_agent_running:  # `setup`, a check or a fetch may rightly be silent
        allowance = config.timeout
    elif calls:
        allowance = max((model.timeout for model in config.models.values()), default=config.timeout)
    else:
        allowance = 0.0
    return Signs(
        at=now,
        printed=(log.st_ctime if log else 0) - clock_offset,
        changed=changed - clock_offset,
        shape=shape,
        log=_ATTEMPT_HEADING.split(end_of_log(home, record.id, _LOG_BYTES))[-1],
        logged=log.st_size if log else 0,
        cpu=_cpu_times(process),
        calls=calls,
        allowance=allowance,
    )


def open_connections(process: psutil.Process) -> tuple[int, ...]:
    """Their local ports. Every agent's model calls are made, relayed or tunnelled by its worker."""
    states = (psutil.CONN_ESTABLISHED, psutil.CONN_SYN_SENT)
    return tuple(sorted(each.laddr[1] for each in process.net_connections("tcp") if each.status in states))


def is_suspended(process: psutil.Process) -> bool:
    return process.status() == psutil.STATUS_STOPPED


def _cpu_times(worker: psutil.Process) -> dict[int, CpuTime]:
    """The worker's own time is a sign only between commands: it spends some on watching even one that hangs."""
    found = {}
    for command in worker.children(recursive=True):
        try:
            found[command.pid] = _cpu_time(command)
        except psutil.Error:
            continue
    return found or {0: _cpu_time(worker)}


def _cpu_time(process: psutil.Process) -> CpuTime:
    times = process.cpu_times()
    try:
        running, waiting = Path(f"/proc/{process.pid}/schedstat").read_text().split()[:2]
        wanted = (int(running) + int(waiting)) / 1e9
    except (OSError, ValueError):  # only Linux tells
        wanted = 0.0
    own = times.user + times.system
    return CpuTime(own, own + times.children_user + times.children_system, wanted)


def _lstat(path: fs.StrPath) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def _walk(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    """The files, and also the folders, whose times show a deletion. No link is followed."""
    folders = [str(root)]
    while folders:
        folder = folders.pop()
        try:
            yield folder, os.lstat(folder)
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif status := _lstat(entry.path):
                        yield entry.path, status
        except OSError:
            continue


def _shape(files: list[tuple[str, os.stat_result]]) -> int:
    """A digest of names, sizes and the newest files' contents. Undoing an edit gives a shape that was seen before."""
    plain = [(path, status) for path, status in files if stat.S_ISREG(status.st_mode) and "/repo/.git/" not in path]
    shape = sum(zlib.crc32(b"%s %d" % (os.fsencode(path), status.st_size)) for path, status in plain)
    for path, status in heapq.nlargest(_FILES_READ, plain, key=lambda file: (file[1].st_ctime_ns, file[0])):
        if status.st_size > _BYTES_READ:
            shape += zlib.crc32(b"%d" % status.st_ctime_ns)
            continue
        try:
            shape += zlib.crc32(fs.read_plain(path, _BYTES_READ)[0])
        except OSError:
            continue
    return shape
