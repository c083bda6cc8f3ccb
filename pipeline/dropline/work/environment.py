"""Install a repository once, and give each workspace a view of that install for as long as it would come out the same.

Only `setup` on a commit of the remote's base is trusted. It alone has an open network, and it alone makes a layer.
A commit that differs in anything that the install used is installed from nothing, in its own workspace.
"""

import hashlib
import json
import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.resources import files
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout
from msgspec import Struct, structs

from dropline import git
from dropline.config import Config, Repo
from dropline.git.repository import Repository
from dropline.home import Home
from dropline.sandbox import layers
from dropline.sandbox.base import ANY_HOST
from dropline.sandbox.layers import Made, Retention
from dropline.sandbox.workspace import Workspace
from dropline.scope import LINK, SUBMODULE, Touched
from dropline.task.review import CACHED, Check
from dropline.util import fs, limits
from dropline.util.errors import Transient
from dropline.util.text import one_line

# Such words only raise the question of whether a failure will pass.
OUTAGE = re.compile(
    r"No space left|quota exceeded|ENOSPC|EAI_AGAIN|ENOTFOUND|ECONNRE(FUSED|SET)|ETIMEDOUT|Network is unreachable"
    r"|[Cc]ould not resolve host|name resolution|Connection (refused|reset|timed out)|Max retries exceeded"
    r"|dial tcp|[Ff]ailed to (download|fetch)|Bad Gateway|Service Unavailable|Gateway Time-?out|Too Many Requests"
    r"|\b(E|error |status |HTTP )50[234]\b"
)
_REPORT = "setup.json"
_MOST_REPORT_BYTES = 64 * limits.MIB
_SIGN_OF_LIFE_SECONDS = 10
_MOST_TRIED = 8  # of the latest installs


class Inputs(Struct, frozen=True, omit_defaults=True):
    """What `setup` used of the checkout. The top folder is the empty path."""

    read: frozenset[str] = frozenset()
    listed: frozenset[str] = frozenset()
    looked: frozenset[str] = frozenset()  # whether they exist, and as what; with each folder on the way to any path
    names: bool = False  # the list of all files
    tags: bool = False  # the history, which is where many projects take their version from
    everything: bool = False

    def are_touched_by(self, change: Touched) -> bool:
        """A folder that comes or goes is a change too."""
        path = change.path
        if self.everything or path in self.read or os.path.basename(path) == ".gitattributes":
            return True
        if change.old_mode == change.new_mode:
            return change.new_mode in (LINK, SUBMODULE) and path in self.looked
        return self.names or path in self.looked or os.path.dirname(path) in self.listed


class Install(Struct, frozen=True, omit_defaults=True):
    """The home's record of one run of `setup` on the base. Its layer lies on the machine where it ran."""

    id: str  # starts with a digest of all that shapes an install, apart from the commit
    repo: str
    machine: str
    commit: str
    made: float
    hosts: tuple[str, ...] = ()  # that it reached
    failure: Check | None = None
    inputs: Inputs = Inputs(everything=True)
    tag: str = ""  # the nearest to the commit
    size: int | None = None  # of its layer, if it has one
    is_traced: bool = False


class _Report(Struct):
    inputs: Inputs
    made: Made
    is_traced: bool
    is_movable: bool


def installs_in(home: Home, prefix: str = "") -> list[Install]:
    """Newest first."""
    found = (_load(path) for path in (home.state / layers.FOLDER).glob(f"{prefix}*.json"))
    return sorted(filter(None, found), key=lambda install: -install.made)


def _load(path: Path) -> Install | None:
    try:  # through `json`, since a file's name need not be UTF-8
        return msgspec.convert(json.loads(path.read_bytes()), Install)
    except (OSError, ValueError, msgspec.ValidationError):
        return None


def retention_of(config: Config) -> Retention:
    return Retention(float(config.keep.layers), config.keep.layers_mb * limits.MIB)


def free_space(home: Home, config: Config) -> None:
    folder = home.state / layers.FOLDER
    layers.evict(folder, retention_of(config))
    for install in installs_in(home):
        is_evicted = install.size is not None and not install.machine and not (folder / install.id).exists()
        if is_evicted or time.time() - install.made >= config.keep.layers:
            (folder / f"{install.id}.json").unlink(missing_ok=True)


@dataclass(frozen=True)
class Installer:
    """For one workspace, which holds `commit`."""

    home: Home
    config: Config
    name: str  # of the repository
    machine: str
    mirror: Repository
    commits: Repository  # has `commit` too
    workspace: Workspace
    commit: str
    base: str  # the newest commit of the remote's base under it
    check_out: Callable[[Path, str], Workspace]
    run: Callable[[Workspace, Sequence[str]], Check]  # runs a program, and reports it as `setup`
    on_refusal: Callable[[str, str], None]  # with the setting that would allow the host
    log: Callable[[str], None]
    unfetched: tuple[str, ...] = ()  # submodules and LFS files that the checkout lacks

    def set_up(self, *, from_nothing: bool = False) -> Check:
        """For a fresh checkout. Only an install `from_nothing` shows whether the index is up."""
        is_base = not self._changes(self.base, self.commit)
        if from_nothing or not self._repo.cache:
            return self._install_base_here() if is_base else self.run_again()
        cached = self._from_cache()
        if cached:
            return cached
        of_base = self._of_base()
        cached = self._from_cache()
        if cached:
            return cached
        if is_base:
            return of_base.failure or self._install_base_here()
        used = [each.path for each in self._changes(self.base, self.commit) if of_base.inputs.are_touched_by(each)]
        cause = f"`setup` reads, lists or looks for {one_line(', '.join(used))}" if used else "no layer fits the change"
        self.log(f"\n== {cause}, so it is installed from nothing\n")
        if of_base.size is not None:
            self.workspace.attach(of_base.id, only_downloads=True)
        return self.run(self._restricted(of_base.hosts), self._argv)

    def run_again(self) -> Check:
        """On whatever the workspace holds now."""
        return self.run(self._restricted(self._of_base().hosts if self._records_hosts else ()), self._argv)

    @property
    def _repo(self) -> Repo:
        return self.config.repos[self.name]

    @property
    def _argv(self) -> list[str]:
        return shell(self._repo.setup or "")

    @property
    def _records_hosts(self) -> bool:
        return self._repo.setup_network is True and self.workspace.is_confined and not self.workspace.network

    def _restricted(self, recorded: Sequence[str]) -> Workspace:
        repo = self._repo
        return replace(
            self.workspace,
            network=self.workspace.network or (repo.setup_network is True and not self._records_hosts),
            hosts=(*listed(repo.network), *listed(repo.setup_network), *recorded),
            is_setup=bool(repo.setup_network),
            on_refusal=partial(self.on_refusal, "network" if repo.setup_network is True else "setup_network"),
        )

    def _trusted(self, workspace: Workspace, reached: set[str]) -> Workspace:
        if not self._records_hosts:
            return replace(self, workspace=workspace)._restricted(())
        return replace(workspace, network=True, hosts=(ANY_HOST,), is_setup=True, on_connection=reached.add)

    @cached_property
    def _recipe(self) -> str:
        repo = self._repo
        values = [os.environ.get(name) for name in repo.env]
        settings = (repo.setup, repo.cache, repo.network, repo.setup_network, repo.env, values, repo.read, repo.hide)
        whole = (self.name, settings, self.unfetched, self.workspace.host)
        return hashlib.sha256(ascii(whole).encode()).hexdigest()[:12]

    @property
    def _folder(self) -> Path:
        return self.home.state / layers.FOLDER

    def _recent(self) -> list[Install]:
        since = time.time() - self.config.keep.layers
        return [each for each in installs_in(self.home, self._recipe) if each.made > since][:_MOST_TRIED]

    def _changes(self, old: str, new: str) -> list[Touched]:
        return self.commits.touched(old, new, with_folders=True)

    @cached_property
    def _tag(self) -> str:
        return git.word(self.mirror.git("describe", "--tags", "--abbrev=0", self.base, check=False))

    def _fits(self, install: Install, commit: str) -> bool:
        """Whether `setup` on that commit would give the same."""
        if install.failure or (install.inputs.tags and install.tag != self._tag):
            return False
        try:
            return not any(map(install.inputs.are_touched_by, self._changes(install.commit, commit)))
        except git.GitError:
            return False  # its commit went with a rewritten history

    def _from_cache(self) -> Check | None:
        started = time.monotonic()
        for install in self._recent():
            if install.size is None or not self._fits(install, self.commit):
                continue
            if self.workspace.attach(install.id):
                self.log(f"\n== setup {CACHED}, as installed on {install.commit[:12]}\n")
                return Check("setup", self._repo.setup or "", True, CACHED, time.monotonic() - started, "")
            self.log("\n== the cached install is gone, damaged or older than its tools, and is made again\n")
            (self._folder / f"{install.id}.json").unlink(missing_ok=True)
            layers.discard(self._folder / install.id)
        return None

    def _of_base(self) -> Install:
        """Tickets that start together share one install, and its failure too."""
        asked_at = time.time()
        with self._alone():
            for install in self._recent():
                has_just_failed = install.failure and install.commit == self.base and install.made >= asked_at
                if has_just_failed or self._fits(install, self.base):
                    return install
            return self._install_base()

    def _alone(self) -> AbstractContextManager[object]:
        lock = FileLock(self.home.locks / f"install-{self._recipe}.lock")
        while True:
            try:
                return lock.acquire(timeout=_SIGN_OF_LIFE_SECONDS, poll_interval=0.02)
            except Timeout:  # the patrol takes a silent log for a stall
                self.log("== waiting for another ticket's install\n")

    def _install_base(self) -> Install:
        reached: set[str] = set()
        self.log(f"\n== installing the base, {self.base[:12]}, for this ticket and later ones\n")
        workspace = self.check_out(self.workspace.root / "install", self.base)
        try:
            if not self._repo.cache:
                return self._record(self.run(self._trusted(workspace, reached), self._argv), reached)
            source = files("dropline.sandbox").joinpath("trace_child.py").read_text()
            order = [f"{workspace.inside('out')}/{_REPORT}", self._argv[-1], "yes" if workspace.has_own_paths else ""]
            check = self.run(self._trusted(workspace, reached), [workspace.python, "-I", "-S", "-c", source, *order])
            if not check.passed:
                return self._record(check, reached)
            report = _report_in(workspace)
            layer = self._new_id()
            size = workspace.seal(layer, report.made, retention_of(self.config)) if report.is_movable else None
            tag = self._tag if report.inputs.tags else ""
            return self._record(
                check, reached, id=layer, size=size, inputs=report.inputs, tag=tag, is_traced=report.is_traced
            )
        finally:
            workspace.clear()

    def _install_base_here(self) -> Check:
        reached: set[str] = set()
        check = self.run(self._trusted(self.workspace, reached), self._argv)
        if check.passed and self._records_hosts and not any(self._fits(each, self.base) for each in self._recent()):
            self._record(check, reached)
        return check

    def _new_id(self) -> str:
        return f"{self._recipe}-{os.urandom(4).hex()}"

    def _record(self, check: Check, reached: set[str], **more: object) -> Install:
        failure = None if check.passed else check
        # Each failure takes the place of the one before.
        name = f"{self._recipe}-failed" if failure else self._new_id()
        install = Install(name, self.name, self.machine, self.base, time.time(), tuple(sorted(reached)), failure)
        install = structs.replace(install, **more)
        fs.replace(
            self._folder / f"{install.id}.json", json.dumps(msgspec.to_builtins(install)).encode(), durable=False
        )
        return install


def _report_in(workspace: Workspace) -> _Report:
    try:
        return msgspec.convert(json.loads(workspace.take(_REPORT, _MOST_REPORT_BYTES) or b""), _Report)
    except (ValueError, msgspec.ValidationError):
        raise Transient("`setup` passed, but its report is missing. It must leave the folder `out` alone.") from None


def shell(command: str) -> list[str]:
    """With -e, a command of several lines fails when any of them does."""
    return ["/bin/sh", "-ec", command]


def listed(network: bool | tuple[str, ...]) -> tuple[str, ...]:
    return network if isinstance(network, tuple) else ()
