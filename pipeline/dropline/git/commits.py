"""A ticket's own bare repository: its commits, and the work that it has not finished.

It borrows the remote's history from the mirror, and keeps a copy of both sides of every change. So a change can be
read and applied again when the mirror is gone and the remote no longer has what it was built on.
"""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from dropline import git
from dropline.git import repository, signing
from dropline.git.mirror import Mirror
from dropline.git.repository import Repository
from dropline.git.signing import CannotSign as CannotSign
from dropline.home import Home
from dropline.programs import Finished
from dropline.scope import SUBMODULE
from dropline.task.change import Task
from dropline.task.document import digest
from dropline.task.record import Outcome
from dropline.task.review import LeftOut
from dropline.util import fs

Role = Literal[
    "made",  # a commit of the ticket's own history
    "base",  # a tip of the base that it was built on
    "seen",  # a commit of this task that was found on the remote, and that a person has been told of
    "approved",  # one that has been on its way out, and so is never squashed
    "refused",  # one that the remote would not take
    "unmergeable",  # one whose merge it would not take, for being a merge
]
_UNFINISHED = "unfinished.json"
_HISTORY = "history"


class Patch(Struct, frozen=True):
    """The difference between two trees, each named by itself or by a commit."""

    old: str
    new: str


class Aside(Struct, frozen=True):
    """Something that was left out of a commit, with its content."""

    what: LeftOut
    patch: Patch


class Recheck(Struct, frozen=True):
    """The agent has finished, so the next round only runs the checks. Anything new that is said ends this."""

    result: Outcome
    request: str  # a digest of the request
    inputs_read: int  # how many of the record's inputs the result answers


class Submitted(Struct, frozen=True):
    """A person's own commits, which no round has got through the checks yet."""

    onto: str  # the ticket's checked commit at the time
    base: str
    head: str
    commits: tuple[str, ...]  # a line for each
    result: Outcome  # in place of an agent's


class Unfinished(Struct, frozen=True, omit_defaults=True):
    """What the next round continues."""

    draft: Patch | None = None  # a change that is in no checked commit
    asides: tuple[Aside, ...] = ()
    recheck: Recheck | None = None
    caution: str = ""  # why a person must read the next review
    submitted: Submitted | None = None

    def submitted_on(self, commit: str) -> Submitted | None:
        return self.submitted if self.submitted and self.submitted.onto == commit else None


class TicketCommits(Repository):
    def __init__(self, home: Home, task_id: str, mirror: Mirror) -> None:
        super().__init__(home.commits / f"{task_id}.git", {"GIT_SHALLOW_FILE": str(mirror.path / "shallow")})
        self.mirror = mirror

    def create(self, like: str) -> None:
        """`like` is any id of the repository, which tells its hash. An existing one is pointed at the mirror."""
        if not (self.path / "HEAD").exists():
            if self.path.exists():
                self.set_aside()
            repository.create(self.path, is_sha256=len(like) == 64)
        # Relative, so that the home can move.
        lenders = (os.path.relpath(folder, self.objects) for folder in (self.mirror.objects, self.mirror.removed))
        wanted = os.fsencode("".join(f"{lender}\n" for lender in lenders))
        alternates = self.objects / "info" / "alternates"
        if not alternates.exists() or alternates.read_bytes() != wanted:
            fs.replace(alternates, wanted, durable=False)

    def set_aside(self) -> None:
        """It is damaged. What is left of it stays for as long as the ticket's other files."""
        self.path.rename(self.path.with_suffix(f".damaged-{os.urandom(3).hex()}"))

    def can_show(self, old: str, new: str) -> bool:
        return self.path.exists() and self.git("diff-tree", "-r", "--numstat", old, new, check=False).ok

    def receive(self, pack: IO[bytes]) -> Finished:
        """`--strict` refuses trees that would be dangerous to check out, such as one that holds `.git`."""
        pack.flush()
        os.lseek(pack.fileno(), 0, os.SEEK_SET)
        received = self.git("index-pack", "--stdin", "--strict", stdin=pack.fileno(), check=False)
        if not received.ok:
            for leftover in self.objects.glob("pack/tmp_*"):
                leftover.unlink()
        return received

    def keep(self, old: str, new: str) -> None:
        """Copy in all that it takes to show the difference, so that nothing of it is only borrowed."""
        raw = self.git("diff-tree", "-r", "-t", "--raw", "-z", "--no-renames", old, new).stdout
        names = [old, new, f"{old}^{{tree}}", f"{new}^{{tree}}"]
        ids = git.word(self.git("rev-parse", *names)).split()
        for entry in raw.split(b"\0")[0:-1:2]:
            old_mode, new_mode, old_id, new_id, _ = entry[1:].decode().split()
            sides = ((old_mode, old_id), (new_mode, new_id))
            ids += [name for mode, name in sides if int(mode) and mode != SUBMODULE]
        self.git("pack-objects", "-q", "--window=0", str(self.objects / "pack" / "pack"), stdin=git.lines(ids))

    def export(self, commits: Sequence[str], objects: Path) -> None:
        """Put into another object folder what these commits have beyond the remote's branches, and nothing else."""
        refs = self.mirror.known()
        self._pack_beyond(refs.tips if refs else [], commits, objects)

    def _pack_beyond(self, tips: Sequence[str], commits: Sequence[str], objects: Path, *, check: bool = True) -> None:
        if wanted := [commit for commit in commits if commit not in tips]:
            if not self.path.exists():
                self.create(like=wanted[0])
            (objects / "pack").mkdir(parents=True, exist_ok=True)
            revisions = git.lines([*wanted, *(f"^{tip}" for tip in tips)])
            options = ("-q", "--revs", "--window=0", "--non-empty")
            self.git("pack-objects", *options, str(objects / "pack" / "pack"), stdin=revisions, check=check)

    def adopt(self, parent: "TicketCommits", commit: str) -> bool:
        """Copy a parent's commit, with the bases that it was built on. False if it is not whole."""
        self.note("base", *parent.noted("base"))
        try:
            if not self.has(commit):
                parent.create(like=commit)
                parent.export([commit], self.objects)
        except git.GitError:
            if self.mirror.heal():
                raise
            return False
        return True

    def note(self, role: Role, *commits: str) -> None:
        known = self.noted(role)
        if rows := [f"{role} {commit}" for commit in commits if commit not in known]:
            fs.append_lines(self.path / _HISTORY, git.lines(rows))

    def noted(self, role: Role) -> set[str]:
        try:
            rows = (self.path / _HISTORY).read_text(errors="replace").split("\n")
        except (FileNotFoundError, NotADirectoryError):
            return set()
        return {row.removeprefix(f"{role} ") for row in rows if row.startswith(f"{role} ")}

    def make(self, tree: str, parents: Sequence[str], message: str, author: str) -> str:
        """A commit of the ticket's own history, which a push may therefore add to the remote."""
        return self._make(tree, parents, message, author, {})

    def _make(self, tree: str, parents: Sequence[str], message: str, author: str, who: Mapping[str, str]) -> str:
        repo, env = self.mirror.repo, {**self.env, **git.identity(author), **who}
        if repo.signoff and _signoff(author) not in message.split("\n"):
            has_trailers = re.search(r"\n\n(?:[\w-]+: .*\n)+\Z", message)
            message = "\n".join([message.rstrip("\n"), *([] if has_trailers else [""]), _signoff(author), ""])
        arguments = ["commit-tree", f"{tree}^{{tree}}", *(word for parent in parents for word in ("-p", parent))]
        data = message.encode(errors="surrogateescape")
        if repo.sign:
            made = signing.Signer(self.path, repo.url).commit(arguments, data, env)
        else:
            made = self.git(*arguments, stdin=data, env=env)
        self.note("made", git.word(made))
        return git.word(made)

    def flaw_of(self, commit: str, author: str) -> str:
        """How it falls short of `sign` and `signoff`, if it does."""
        repo = self.mirror.repo
        if not repo.sign and not repo.signoff:
            return ""
        header, message = self._read(commit)
        if repo.sign and not re.search(r"(?m)^gpgsig", header):
            return "is not signed"
        return "has no sign-off" if repo.signoff and _signoff(author) not in message.split("\n") else ""

    def _read(self, commit: str) -> tuple[str, str]:
        header, _, message = (
            self.git("cat-file", "commit", commit).stdout.decode(errors="surrogateescape").partition("\n\n")
        )
        return header, message

    def take_over(self, theirs: Sequence[str], replaced: Mapping[str, str], author: str) -> list[str]:
        """Make a person's commits, given newest first, the ticket's own. Returns them, oldest first.

        One is made anew, under its author's name, only if its parent has been `replaced` or it has a flaw.
        """
        new = dict(replaced)
        for commit in reversed(theirs):
            header, message = self._read(commit)
            old_parents = re.findall(r"(?m)^parent (\w+)", header)
            parents = [new.get(parent, parent) for parent in old_parents]
            written = re.search(r"(?m)^author (.*) <(.*)> (.*)", header)
            if written and (parents != old_parents or self.flaw_of(commit, author)):
                who = dict(
                    zip(("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_DATE"), written.groups(), strict=True)
                )
                new[commit] = self._make(commit, parents, message, author, who)
            else:
                new[commit] = commit
                self.note("made", commit)
        return [new[commit] for commit in reversed(theirs)]

    def pin(self, base: str, commit: str) -> None:
        """Make a checked commit durable."""
        self.keep(base, commit)
        self._keep_history(base)
        self._name({"main": commit})
        fs.sync([self.path / name for name in (_HISTORY, "HEAD", "config", "objects/pack", ".", "..")])

    def _keep_history(self, base: str) -> None:
        """A parent's branch, or its own, is deleted when it is squashed. The mirror then drops those commits."""
        if tip := self.mirror.known_base():
            self._pack_beyond([tip], [base], self.objects, check=False)  # it may have been purged

    def unfinished(self) -> Unfinished:
        return fs.load_json(self.path / _UNFINISHED, Unfinished, ignoring=OSError) or Unfinished()

    def save(self, unfinished: Unfinished) -> None:
        before = self.unfinished()
        if unfinished == before:
            return
        patches = _by_branch(unfinished)
        for patch in set(patches.values()) - set(_by_branch(before).values()):
            self.keep(patch.old, patch.new)
        fs.replace(self.path / _UNFINISHED, msgspec.json.encode(unfinished))
        for branch in _by_branch(before):
            (self.path / "refs" / "heads" / branch).unlink(missing_ok=True)
        self._name({branch: patch.new for branch, patch in patches.items()})

    def spare_agent(self, task: Task, subject: str = "") -> None:
        """Its next round is a merge. A clean one needs only the checks, unless someone has said something."""
        record = task.record
        if all(each.kind == "agent" for each in record.unread_inputs):
            said = [each.text for each in record.inputs if each.kind == "agent"]  # format 1 kept no history
            summaries = record.code.summaries or [each.summary for each in record.code.history] or said
            result = Outcome("done", summaries[-1] if summaries else "", subject=subject)
            self.save(replace(self.unfinished(), recheck=Recheck(result, digest(task.words), len(record.inputs))))

    def _name(self, branches: Mapping[str, str]) -> None:
        """For a person who looks. Written directly, so that no kill can leave a lock behind."""
        for branch, commit in branches.items():
            fs.replace(self.path / "refs" / "heads" / branch, f"{commit}\n".encode(), durable=False)

    def push(self, commit: str, branch: str, tip: str | None) -> Finished:
        """Add to the branch, but only if it is still at `tip`. One that was rewound would get its old commits back."""
        if tip and not self.contains(commit, tip):
            raise AssertionError("a push never takes a commit away")
        lease = f"--force-with-lease=refs/heads/{branch}:{tip or ''}"
        options = ("--porcelain", "--progress", "--no-follow-tags", "--no-signed", lease)
        target = (self.mirror.repo.url, f"{commit}:refs/heads/{branch}")
        # Patient, since a local remote's git is our child. Killed with the push, it would leave its branch locked.
        return git.remote(
            self.path, "push", *options, "--", *target, silence=self.mirror.silence, patient=True, env=self.env
        )


def _signoff(author: str) -> str:
    return f"Signed-off-by: {author}"


def _by_branch(unfinished: Unfinished) -> dict[str, Patch]:
    patches = {aside.what.kept_as: aside.patch for aside in unfinished.asides}
    if unfinished.draft:
        patches["draft"] = unfinished.draft
    if unfinished.submitted:
        patches["submitted"] = Patch(unfinished.submitted.base, unfinished.submitted.head)
    return patches
