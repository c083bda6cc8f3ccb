"""A configured repository as a place to work: its mirror, a ticket's commits, and the workspaces made from them."""

import math
import re
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import dropwhile
from pathlib import Path

from filelock import FileLock

from dropline import git
from dropline.config import Config, tree
from dropline.config.core import AgentSettings
from dropline.git import checkout
from dropline.git.checkout import Externals
from dropline.git.commits import TicketCommits
from dropline.git.externals import Fetcher
from dropline.git.mirror import Mirror
from dropline.git.repository import Repository
from dropline.home import Home
from dropline.leaks import Leaks
from dropline.sandbox import services
from dropline.sandbox.base import Sandbox
from dropline.sandbox.namespaces import Namespaces
from dropline.sandbox.services import ServiceFailed
from dropline.sandbox.workspace import Needs, Workspace
from dropline.task.review import Check
from dropline.util import fs, limits
from dropline.util.errors import DroplineError
from dropline.util.text import ends_of, one_line, readable
from dropline.work import environment
from dropline.work.environment import Installer

Log = Callable[[str], None]
_MOST_REFUSALS = 10


class Codebase:
    def __init__(
        self,
        home: Home,
        config: Config,
        name: str,
        sandbox: Sandbox,
        hold: tuple[int, ...] = (),
        *,
        machine: str = "",
        claim: str = "",
    ) -> None:
        """Without a `machine`, the work is done here, in `sandbox`. `claim` names a ticket's workspace."""
        self.home = home
        self.config = config
        self.repo = config.repos[name]
        self.mirror = Mirror(home, name, self.repo, config.stall)
        self.commits = TicketCommits(home, claim.partition(".")[0] or f"scratch-{self.mirror.path.stem}", self.mirror)
        self.leaks = Leaks.of(config)
        self.remarks: list[str] = []  # for the task's log, such as a refused host; any thread may append
        self.unfetched: set[str] = set()  # the submodules and LFS files that its checkouts lack
        self.machine = machine
        self._sandbox = sandbox
        self._hold = hold
        self._remote = None
        if machine:
            from dropline.machines.client import Remote  # here, so that local work never loads it

            self._remote = Remote(home, config, machine, claim)
        logins = [path for agent in config.agents.values() for path in agent.login_files]
        self._hidden = (str(home.root), *tree.secret_files(config), *logins, *map(str, self.repo.hide))
        self._name = name
        self._refused: list[str] = []
        self._shared = Namespaces()
        self._filled: dict[Path, str] = {}  # the commit that each workspace was last filled with

    def workspace(self, root: Path, agent: AgentSettings | None = None) -> Workspace:
        run = list(agent.command_line if agent else ())
        is_shell = run[:2] == ["/bin/sh", "-c"]
        repo = self.repo
        commands = [repo.setup, repo.verify, repo.verify_files, repo.formatter, *(run[2:3] if is_shell else ())]
        commands += [command for service in repo.services.values() for command in (service.run, service.ready)]
        words = [argv for command in commands if command for argv in programs_in(command)]
        if run and not is_shell:
            words.append(run)
        read = (*self.repo.read, *(agent.read if agent else ()))
        needs = Needs(tuple(tuple(argv) for argv in words if argv), read, self._hidden, self.repo.env)
        if self._remote:
            workspace = self._remote.workspace(root, needs)
        else:
            workspace = Workspace.here(self._sandbox, root, needs, self._hold)
        return replace(
            workspace,
            network=self.repo.network is True,
            limits=self.config.limits,
            hosts=(*environment.listed(self.repo.network), *(agent.login_hosts if agent else ())),
            on_refusal=partial(self._note_refusal, "network"),
            state=self.home.state,
            shared=self._shared,
        )

    def close(self) -> None:
        """Whatever still runs on another machine ends."""
        self._shared.close()
        if self._remote:
            self._remote.close()

    def admit(self, name: str) -> None:
        """Raises `DroplineError` if the agent may not run on its machine."""
        machine = self.machine
        if machine and self.config.agents[name].has_login and not self.config.machines[machine].logins:
            raise DroplineError(
                f'the agent "{name}" would take your login to the machine {machine}. '
                f"Give it a `model` instead, or allow that with `logins: true` under machines.{machine}."
            )

    def fill(
        self,
        workspace: Workspace,
        head: str,
        *,
        tree: str = "",
        merged: Sequence[str] = (),
        also: Sequence[str] = (),
        for_agent: bool = False,
    ) -> None:
        """A checkout that has the remote's history, `head`, `tree` and the commits `also`, and no other object.

        `merged` are the commits that `tree` has taken in. With a newer base among them, that base's install serves it.
        """
        wanted = [head, *also]
        if tree not in ("", head):
            wanted.append(self.commits.commit(tree, [head, *merged], "Checked out\n"))
        fs.remove_tree(workspace.root / checkout.OWN)
        self.commits.export(wanted, workspace.root / checkout.OWN)
        commit = wanted[-1] if tree not in ("", head) else head
        externals = self._externals(commit, workspace.root / checkout.OWN)
        workspace.fill(self.mirror, head, tree=tree, for_agent=for_agent)
        if externals != Externals():
            workspace.add_externals(externals)
        self._filled[workspace.root] = commit

    def _externals(self, commit: str, objects: Path) -> Externals:
        """What cannot be fetched is left out and named, since most of a project's work does not need it."""
        fetcher = Fetcher(self.mirror, self.home.locks / f"externals-{self.mirror.path.stem}.lock")
        externals = fetcher.find(self._objects, commit, partial(self.base_under, commit))
        fetcher.link_into(objects)
        for path, why in list(fetcher.missing.items())[:_MOST_REFUSALS]:
            if path not in self.unfetched:
                self.remarks.append(self.leaks.blocked(f"{one_line(path)} was not fetched: {why}"))
        self.unfetched |= fetcher.missing.keys()
        return externals

    @property
    def _objects(self) -> Repository:
        """The ticket's commits, once it has any, and the remote's."""
        return self.commits if self.commits.path.exists() else self.mirror

    def set_up(
        self, workspace: Workspace, log: Log, *, from_nothing: bool = False, made_from: str = ""
    ) -> Check | None:
        """Install a workspace that has just been filled: from the cache, if `setup` would give the same.

        `made_from` is the commit of which this one is a copy with the base's tests.
        """
        if not self.repo.setup:
            return None
        installer = self._installer(workspace, self._filled[workspace.root], log)
        return replace(installer, made_from=made_from).set_up(from_nothing=from_nothing)

    def set_up_release(self, workspace: Workspace, log: Log) -> Check | None:
        """In an empty workspace, where only the operator's own command runs."""
        if not self.repo.setup:
            return None
        is_open = self.repo.setup_network is True
        workspace = environment.for_setup(workspace, self.repo, self._note_refusal, is_open=is_open)
        return self._run("setup", self.repo.setup, log, workspace, environment.shell(self.repo.setup))

    def base_under(self, commit: str) -> str:
        """The newest commit of the remote's base that this one contains, or else the base's tip."""
        tip = self.mirror.known_base() or self.mirror.fetch_base()
        if commit == tip:
            return tip
        return git.word(self._objects.git("merge-base", tip, commit, check=False)) or tip

    def _installer(self, workspace: Workspace, commit: str, log: Log) -> Installer:
        def check_out(root: Path, base: str) -> Workspace:
            room = self.workspace(root)
            room.clear()
            self.fill(room, base)
            return room

        run = partial(self._run, "setup", self.repo.setup or "", log)
        base = self.base_under(commit)
        return Installer(
            self.home,
            self.config,
            self._name,
            self.machine,
            self.mirror,
            self._objects,
            workspace,
            commit,
            base,
            check_out,
            run,
            self._note_refusal,
            log,
            tuple(sorted(self.unfetched)),
        )

    def run_command(self, workspace: Workspace, label: str, command: str, log: Log, timeout: float = math.inf) -> Check:
        """With the repository's services beside it. `timeout` can only shorten the setting."""
        started = time.monotonic()
        try:
            with self.serving(workspace) as served:
                return self._run(label, command, log, served, environment.shell(command), timeout)
        except ServiceFailed as error:
            ending, _, output = str(error).partition("\n")
            log(f"\n== {label}: {error}\n")
            return Check(label, command, False, f"could not run, as {ending}", time.monotonic() - started, output)

    @contextmanager
    def serving(self, workspace: Workspace) -> Iterator[Workspace]:
        """Raises `ServiceFailed`."""
        with ExitStack() as stack:
            if self.repo.services and not workspace.has_own_paths:  # the ports are the machine's, so take turns
                stack.enter_context(FileLock(self.home.locks / f"services-{self.machine}.lock"))
            try:
                served = stack.enter_context(services.serving(workspace, self.repo.services))
            except ServiceFailed as error:
                raise ServiceFailed(self.leaks.blocked(str(error))) from None
            yield served

    @contextmanager
    def hosting_agent(
        self, workspace: Workspace, head: str, log: Log, *, services_may_fail: bool = False
    ) -> Iterator[Workspace]:
        """With the services and `dropline-setup`. `head` is the commit that the agent builds on.

        Raises `ServiceFailed`, unless `services_may_fail`: the agent's own work may be the cause, for it to fix.
        """

        def set_up_again() -> tuple[bool, str]:
            refused_before = len(self._refused)
            marked = replace(workspace, env={**workspace.env, "DROPLINE_SETUP": "1"})
            check = self._installer(marked, head, log).run_again()
            advice = [f"Dropline refused a connection to {host}." for host in self._refused[refused_before:]]
            return check.passed, "\n".join([check.output, *advice])

        with ExitStack() as stack:
            if self.repo.setup:
                stack.enter_context(services.offering_setup(workspace, set_up_again))
            served = workspace
            try:
                served = stack.enter_context(self.serving(workspace))
            except ServiceFailed as error:
                if not services_may_fail:
                    raise
                log(f"\n== {error}\n")
            yield served

    def _run(
        self, label: str, command: str, log: Log, workspace: Workspace, argv: Sequence[str], timeout: float = math.inf
    ) -> Check:
        log(f"\n== {label}: {command}\n")
        finished = workspace.run(
            argv, timeout=min(timeout, self.config.timeout), on_stdout=lambda chunk: log(readable(chunk))
        )
        log(f"== {label} {finished.ending}, in {finished.seconds:.1f} s\n")
        finished.raise_if_killed(label)  # so that it uses up no repair
        most = limits.SHOWN_PASSING_CHARACTERS if finished.ok else limits.SHOWN_OUTPUT_CHARACTERS
        output = ends_of(self.leaks.blocked(finished.output), most)
        return Check(label, command, finished.ok, finished.ending, finished.seconds, output)

    def _note_refusal(self, setting: str, host: str) -> None:
        if host in self._refused or len(self._refused) > _MOST_REFUSALS:
            return
        self._refused.append(host)
        remark = f"refused a connection to {host}; to allow it, add it to repos.{self._name}.{setting}"
        is_one_too_many = len(self._refused) > _MOST_REFUSALS
        self.remarks.append(
            "refused more hosts, which are not named" if is_one_too_many else self.leaks.blocked(remark)
        )


def programs_in(command: str) -> list[list[str]]:
    """Each simple command of a shell script, without the variables that are set before it."""
    found = []
    for part in re.split(r"&&|\|\||[;|\n]", command):
        try:
            words = shlex.split(part)
        except ValueError:  # a quotation that goes on in the next part
            words = part.split()[:1]
        found.append(list(dropwhile(lambda word: re.match(r"\w+=|exec$|env$", word), words)))
    return [argv for argv in found if argv]
