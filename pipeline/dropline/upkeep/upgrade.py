"""Bring a home of an earlier format up to this one. After a crash, whatever is left is done the next time.

Format 1 kept all tickets' commits in their repository's mirror. Each ticket gets a repository of its own, and the
mirror is made anew from what the remote had.
"""

import hashlib
import os
import re
from pathlib import Path

import msgspec
from filelock import FileLock

from dropline import git
from dropline.config import Config, Repo
from dropline.git import checkout
from dropline.git.commits import TicketCommits
from dropline.git.mirror import Mirror
from dropline.git.repository import Repository
from dropline.home import FORMAT, Home, check_mark
from dropline.scheduler import liveness
from dropline.store import journal, records
from dropline.task.record import Record, Text
from dropline.util import fs
from dropline.util.errors import DroplineError
from dropline.work.base_commit import Start
from dropline.work.landing import TRAILER
from dropline.work.prepare import START


def upgrade(home: Home, config: Config) -> None:
    with FileLock(home.locks / "upgrade.lock"):
        if check_mark(home.format) != FORMAT:
            if holder := liveness.lock_holder(home):
                raise DroplineError(
                    f"an earlier release is running {home.root}: {holder}. Stop it, and this one will upgrade the home."
                )
            home.write_format()  # first, since it keeps earlier releases out
        # Those that were set aside as damaged come last, and may still have what the others lack.
        old_mirrors = sorted(home.old_mirrors(), key=lambda path: path.suffix != ".git")
        if not old_mirrors:
            return
        for path in old_mirrors:
            _carry_over_base(home, config, _OldMirror(path))
        pinned = {pin.name for path in old_mirrors for pin in path.glob("refs/tickets/*")}
        lacking = []
        for record in records.among(home, pinned | set(records.ids(home, ended=False))):
            if record.grant and not _carry_over_ticket(home, config, record, old_mirrors):
                lacking.append(record.id)
        os.sync()
        (home.state / "root").unlink(missing_ok=True)  # nothing names the home's own path any more
        for path in old_mirrors:
            if lacking:  # a person may still get something out of it
                path.rename(home.state / f"format-1-{path.name}")
            else:
                fs.remove_tree(path)
        journal.remark(home, "run", f"the home was upgraded to format {FORMAT}")


class _OldMirror(Repository):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.name = path.stem.rpartition("-")[0]

    def serves(self, name: str) -> bool:
        return self.name == re.sub(r"[^A-Za-z0-9_-]", "_", name)[:40]

    def base(self, repo: Repo) -> tuple[str, str]:
        """The base's name, and its tip at the last fetch. Empty if that is not known."""
        try:
            branch = repo.base or (self.path / "default-branch").read_text()
            tip = (self.path / "refs" / "fetched" / hashlib.sha256(branch.encode()).hexdigest()[:12]).read_text()
        except (OSError, ValueError):
            return "", ""
        return (branch, tip.strip()) if self.has(tip.strip()) else ("", "")


def _carry_over_base(home: Home, config: Config, old: _OldMirror) -> None:
    """This spares cloning the repository again."""
    for name, repo in config.repos.items():
        mirror = Mirror(home, name, repo)
        branch, tip = old.base(repo) if old.serves(name) else ("", "")
        if not tip or mirror.known():
            continue
        mirror.create(is_sha256=len(tip) == 64)
        options = ("-q", "--update-shallow", "--no-write-fetch-head")
        if mirror.git("fetch", *options, str(old.path), f"+{tip}:refs/heads/{branch}", check=False).ok:
            mirror.note_refs(branch)


def _carry_over_ticket(home: Home, config: Config, record: Record, old_mirrors: list[Path]) -> bool:
    """False if some of its work is in none of the old mirrors."""
    assert record.grant
    repo = config.repos.get(record.grant.repo, Repo(""))
    commits = TicketCommits(home, record.id, Mirror(home, record.grant.repo, repo))
    start = _start_of(home.workspaces / record.id, record, repo)
    commit = record.code.commit
    if not commit and not start:
        return True
    for old in map(_OldMirror, old_mirrors):
        if old.serves(record.grant.repo) and _copy(old, commits, record, commit, start):
            if start:
                _carry_over_workspace(home.workspaces / record.id, commits, record, start)
            return True
    return record.ended or isinstance(record.work, Text)


def _start_of(root: Path, record: Record, repo: Repo) -> Start | None:
    if start := fs.load_json(root / START, Start, ignoring=OSError):
        return msgspec.structs.replace(start, round=record.rounds.number)
    # A round that failed removed that file, and left its change in the workspace. It goes to the next round as a draft.
    is_set_up = not repo.setup or (root / checkout.SNAP / "after-setup").exists()
    if record.ended or not record.problem or not is_set_up:
        return None
    try:
        head = (root / checkout.SNAP / "HEAD").read_text().strip()
    except (OSError, ValueError):
        return None
    return Start(record.code.base or head, (head,), head) if git.OBJECT_ID.fullmatch(head) else None


def _copy(old: _OldMirror, commits: TicketCommits, record: Record, commit: str, start: Start | None) -> bool:
    heads = list(filter(None, [commit, *(start.parents if start else ())]))
    trees = [start.tree, start.checked_out] if start else []
    if not all(map(old.has, [*heads, *trees])):
        return False
    commits.create(like=heads[0])
    _, base = old.base(commits.mirror.repo)
    known = commits.mirror.known_base()
    try:
        wrapped = [old.commit(tree, heads[-1:], "Checked out\n") for tree in trees]
        revisions = [*heads, *wrapped, *([f"^{known}"] if known and old.has(known) else [])]
        old.git("pack-objects", "-q", "--revs", str(commits.objects / "pack" / "pack"), stdin=git.lines(revisions))
        own = git.word(old.git("rev-list", "-F", f"--grep={TRAILER}: {record.id}", *heads, "--")).split()
        commits.note("made", *own)
        if base:
            commits.note("base", *git.word(old.git("merge-base", base, heads[0], check=False)).split())
        if commit:
            commits.pin(record.code.base, commit)
    except git.GitError:
        return False
    return True


def _carry_over_workspace(root: Path, commits: TicketCommits, record: Record, start: Start) -> None:
    """Its checkout borrowed everything from the old mirror."""
    if record.revision not in ("", start.parents[0], start.after):
        return  # left from an earlier round
    if (root / "objects").is_symlink():
        wrapped = commits.commit(start.checked_out, start.parents[:1], "Checked out\n")
        commits.export([wrapped], root / checkout.OWN)
        (root / "objects").unlink()
        checkout.link_objects(root, commits.mirror)
        alternates = root / "repo/.git/objects/info/alternates"
        if alternates.parent.is_dir() and alternates.resolve() == alternates:  # the agent may have left a link there
            fs.replace(alternates, checkout.ALTERNATES)
    kind = "merged" if len(start.parents) > 1 else ""
    start = msgspec.structs.replace(start, after=record.revision, kind=kind)
    fs.replace(root / START, msgspec.json.encode(start))
