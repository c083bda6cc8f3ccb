"""A configured repository as a place to work: its mirror, a ticket's commits, and the workspaces made from them."""

import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from dropline.config import Config, tree
from dropline.config.core import AgentSettings
from dropline.git import checkout
from dropline.git.commits import TicketCommits
from dropline.git.mirror import Mirror
from dropline.home import Home
from dropline.leaks import Leaks
from dropline.sandbox.base import Sandbox
from dropline.sandbox.workspace import Needs, Workspace
from dropline.task.review import Check
from dropline.util import fs, limits
from dropline.util.errors import DroplineError, Transient
from dropline.util.text import ends_of, readable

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
        self._refused: set[str] = set()

    def workspace(self, root: Path, agent: AgentSettings | None = None) -> Workspace:
        run = list(agent.command_line if agent else ())
        is_shell = run[:2] == ["/bin/sh", "-c"]
        commands = (self.repo.setup, self.repo.verify, *(run[2:3] if is_shell else ()))
        words = [_words(command) for command in commands if command] + ([] if is_shell or not run else [run])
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
            hosts=(*_listed(self.repo.network), *(agent.login_hosts if agent else ())),
            on_refusal=partial(self._note_refusal, "network"),
        )

    def close(self) -> None:
        """Whatever still runs on another machine ends."""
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
        self, workspace: Workspace, head: str, *, tree: str = "", also: Sequence[str] = (), for_agent: bool = False
    ) -> None:
        """A checkout that has the remote's history, `head`, `tree` and the commits `also`, and no other object."""
        wanted = [head, *also]
        if tree not in ("", head):
            wanted.append(self.commits.commit(tree, [head], "Checked out\n"))
        fs.remove_tree(workspace.root / checkout.OWN)
        self.commits.export(wanted, workspace.root / checkout.OWN)
        workspace.fill(self.mirror, head, tree=tree, for_agent=for_agent)

    def set_up(self, workspace: Workspace, log: Log) -> Check | None:
        if not self.repo.setup:
            return None
        workspace = replace(
            workspace,
            network=self.repo.setup_network is True or workspace.network,
            hosts=(*_listed(self.repo.network), *_listed(self.repo.setup_network)),
            on_refusal=partial(self._note_refusal, "setup_network"),
        )
        return self.run_command(workspace, "setup", self.repo.setup, log)

    def run_command(self, workspace: Workspace, label: str, command: str, log: Log) -> Check:
        log(f"\n== {label}: {command}\n")
        # With -e, a command of several lines fails when any of them does.
        argv = ["/bin/sh", "-ec", command]
        finished = workspace.run(argv, timeout=self.config.timeout, on_stdout=lambda chunk: log(readable(chunk)))
        log(f"== {label} {finished.ending}\n")
        if finished.was_killed:  # that says nothing about the change, so it must not use up a repair
            raise Transient(f"{label} was killed from outside, perhaps for lack of memory")
        most = limits.SHOWN_PASSING_CHARACTERS if finished.ok else limits.SHOWN_OUTPUT_CHARACTERS
        output = ends_of(self.leaks.blocked(finished.output), most)
        return Check(label, command, finished.ok, finished.ending, finished.seconds, output)

    def _note_refusal(self, setting: str, host: str) -> None:
        if host in self._refused or len(self._refused) > _MOST_REFUSALS:
            return
        self._refused.add(host)
        remark = f"refused a connection to {host}; to allow it, add it to repos.{self._name}.{setting}"
        is_one_too_many = len(self._refused) > _MOST_REFUSALS
        self.remarks.append(
            "refused more hosts, which are not named" if is_one_too_many else self.leaks.blocked(remark)
        )


def _listed(network: bool | tuple[str, ...]) -> tuple[str, ...]:
    return network if isinstance(network, tuple) else ()


def _words(command: str) -> list[str]:
    with suppress(ValueError):
        return shlex.split(command)
    return []
