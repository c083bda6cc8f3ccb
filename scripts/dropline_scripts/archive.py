"""File what has ended by date, and free the space that it no longer needs. No task file is ever deleted.

Moves: 7-pushed to the archive once merged or old; a file that a person dropped in archive/ to its day's folder.
While a review or a pushed branch waits, its remote is asked once a minute. A review is told when it conflicts.
After a crash: whatever is left is filed or freed the next time.
"""

import os
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path

from dropline import git
from dropline.git.commits import TicketCommits
from dropline.git.mirror import Mirror, Refs
from dropline.home import ARCHIVE, DONE, ERROR, HELD, PUSHED, NewerFormat, Place
from dropline.scheduler.runner import Decision, Script
from dropline.store import records
from dropline.store.store import Store
from dropline.task import delivery_transitions, transitions
from dropline.task.change import Change, Task
from dropline.task.record import Record
from dropline.util import clock, fs
from dropline.util.errors import DroplineError
from dropline.util.text import one_line
from dropline.work import environment
from dropline.work.landing import Landing
from dropline.work.prepare import SAVED

POLL_SECONDS = 60
_REPACK_SECONDS = 7 * 86400
_MOST_PACK_FILES = 200


class Archive(Script):
    name = "archive"
    folders = (DONE, PUSHED, ARCHIVE)
    batch = 64
    debounced = True

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._unmerged: dict[str, set[Place]] = defaultdict(set)  # by repository
        self._asked_at: dict[str, float] = {}
        self._looked_at: dict[str, str] = {}
        self._fetched: dict[str, Refs] = {}
        self._judged: dict[tuple[str, str], tuple[str, str | None]] = {}  # the tips at which a commit was unmerged

    def consider(self, task: Task) -> Decision:
        record, config = task.record, self.store.config
        if task.place.folder is DONE:
            return self._conflicts(task)
        is_left_to_fetch = record.code.pull and record.code.pull.source in config.channels
        if task.place.folder is ARCHIVE or is_left_to_fetch or record.plan:  # a plan ends with its parts
            return None
        repo = config.repos.get(record.grant.repo) if record.grant else None
        if record.grant and record.has_landed and self._looked_at.get(record.id) != record.delivery.pushed:
            self._looked_at[record.id] = record.delivery.pushed  # the base has moved under the waiting reviews
            self.again += [place for place in self._unmerged.get(record.grant.repo, ()) if place.folder is DONE]
        if record.grant and repo and repo.deliver != "base":
            mirror = Mirror(self.store.home, record.grant.repo, repo)
            mirror.use_base(record.grant.base)
            ending = self._ending(task, mirror)
            if ending:
                return ending
            self._unmerged[record.grant.repo].add(task.place)
        if time.time() - record.moved >= config.keep.pushed:
            where = f"on {record.code.branch}" if record.code.branch else "sent"
            return delivery_transitions.archive_pushed(task, f"{where} for {clock.span(config.keep.pushed)}")
        return None

    def _conflicts(self, task: Task) -> Change | None:
        record, home = task.record, self.store.home
        if not record.grant or not record.code.commit or record.grant.repo not in self.store.config.repos:
            return None
        self._asked_at.setdefault(record.grant.repo, time.time())  # its round has just asked
        self._unmerged[record.grant.repo].add(task.place)
        mirror = Mirror(home, record.grant.repo, self.store.config.repos[record.grant.repo])
        mirror.use_base(record.grant.base)
        refs = mirror.known()
        if not refs or refs.base_tip == record.code.base:
            paths: tuple[str, ...] = ()
        else:
            try:
                paths = self._landing(record, mirror, refs).conflicts_with_base(record.code.commit)
            except git.GitError:
                return None
        others = records.among(home, filter(None, record.code.conflicts))
        conflicts = {"": one_line(f"{refs.base}: {', '.join(paths)}")} if refs and paths else {}
        conflicts |= {
            each.id: record.code.conflicts[each.id] for each in others if not each.ended and not each.has_landed
        }
        return transitions.note_conflicts(task, conflicts) if conflicts != record.code.conflicts else None

    def _ending(self, task: Task, mirror: Mirror) -> Change | None:
        """By what is already fetched. None while its branch still waits."""
        record, refs = task.record, mirror.known()
        if not refs or refs.base_tip == record.code.base or not record.delivery.pushed:
            return None
        pushed, tips = record.delivery.pushed, (refs.base_tip, refs.tip(record.code.branch))
        if self._judged.get((record.id, pushed)) == tips:
            return None
        try:
            # While its branch is there, the same change in the base may be someone else's, or an earlier round.
            is_merged = mirror.contains(refs.base_tip, pushed) or (
                not tips[1] and self._landing(record, mirror, refs).was_merged(pushed)
            )
        except git.GitError:
            return None  # the next round or push repairs the mirror
        if is_merged:
            return delivery_transitions.archive_merged(task)
        self._judged[record.id, pushed] = tips
        return None

    def _landing(self, record: Record, mirror: Mirror, refs: Refs) -> Landing:
        commits = TicketCommits(self.store.home, record.id, mirror)
        commits.create(like=refs.base_tip)
        return Landing(commits, record, refs, partial(records.load, self.store.home), self.store.config.author)

    def tick(self) -> float | None:
        for name, places in list(self._unmerged.items()):
            places.intersection_update([*self.store.home.list(DONE), *self.store.home.list(PUSHED)])
            if not places or name not in self.store.config.repos:
                del self._unmerged[name]
            elif abs(time.time() - self._asked_at.get(name, 0)) >= POLL_SECONDS and self._has_news(name):
                self.again += places
        return min((self._asked_at[name] + POLL_SECONDS for name in self._unmerged), default=None)

    def _has_news(self, name: str) -> bool:
        self._asked_at[name] = time.time()
        try:
            refs = Mirror(self.store.home, name, self.store.config.repos[name]).fetch(in_a_hurry=True)
        except DroplineError:
            return False  # it is asked again, and a ticket that needs the remote reports the fault
        before, self._fetched[name] = self._fetched.get(name), refs
        return refs != before

    def rescanned(self) -> None:
        free_space(self.store)


def free_space(store: Store) -> None:
    home, keep = store.home, store.config.keep
    for path in _entries(home.workspaces):
        record = _owner(store, path)
        if (record and record.ended) or (_is_spare(path, record) and _age(path, record) >= keep.workspaces):
            _discard(store, path, record)
    fs.remove_tree(home.state / "trash")
    kept = dict.fromkeys(("logs", "attachments"), keep.transcripts)
    kept |= dict.fromkeys(("commits", "diffs", "pictures"), keep.caches)
    for name, most in kept.items():
        for path in _entries(home.state / name):
            if _age(path) < most:
                continue
            record = _owner(store, path)
            if (not record or record.ended) and _age(path, record) >= most:
                fs.remove_tree(path)
    environment.free_space(home, store.config)
    mirrors = {each.path: each for each in (Mirror(home, name, repo) for name, repo in store.config.repos.items())}
    for path in _entries(home.mirrors):
        if path in mirrors:
            _repack_if_due(mirrors[path])
        elif _age(path) >= keep.caches:
            fs.remove_tree(path)


def _is_spare(workspace: Path, record: Record | None) -> bool:
    """Whether it holds no work that is nowhere else, and no ticket is about to go on in it."""
    if record is None:
        return True
    return record.folder is ERROR and not record.rounds.worker and (workspace / SAVED).exists()


def _discard(store: Store, path: Path, record: Record | None) -> None:
    """Moved away under the lock, so that a ticket which is starting again never loses half a workspace."""
    trash = store.home.state / "trash"
    trash.mkdir(exist_ok=True)
    with store.ledger.lock(), suppress(FileNotFoundError):
        if _owner(store, path) == record:
            path.rename(trash / os.urandom(6).hex())


def _repack_if_due(mirror: Mirror) -> None:
    mark = mirror.path / "repacked"
    is_due = _age(mark if mark.exists() else mirror.path / "HEAD") >= _REPACK_SECONDS
    if is_due or len(_entries(mirror.objects / "pack")) > _MOST_PACK_FILES:
        mark.touch()
        mirror.repack()


def _owner(store: Store, path: Path) -> Record | None:
    try:
        return records.load(store.home, path.name[:8])
    except NewerFormat:  # as for a task that waits, nothing of it is freed
        return Record(path.name[:8], 0, 0, place=Place(HELD, ""))


def _age(path: Path, record: Record | None = None) -> float:
    try:
        return time.time() - max(path.lstat().st_mtime, record.moved if record else 0)
    except FileNotFoundError:
        return 0


def _entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []
