"""A repository as a place to work: its mirror, the cells made from it, and its checks."""

import os
import shlex
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from dropline import fs, limits
from dropline.agents import login
from dropline.agents.settings import AgentSettings
from dropline.config import Config, tree
from dropline.errors import Transient
from dropline.home import Home
from dropline.leaks import Leaks
from dropline.text import ends_of, one_line, readable
from dropline.workspace import checkout, git, toolchain
from dropline.workspace.cell import Cell
from dropline.workspace.mirror import Mirror
from dropline.workspace.sandbox import Sandbox

Log = Callable[[str], None]
_MOST_REFUSALS = 10


@dataclass(frozen=True)
class Check:
    label: str  # setup, verify, or the task's verify
    command: str
    passed: bool
    ending: str
    seconds: float
    output: str

    def __str__(self) -> str:
        return f"{self.label} `{one_line(self.command)}` {self.ending}\n{self.output}".rstrip()


class Site:
    def __init__(self, home: Home, config: Config, name: str, sandbox: Sandbox, hold: tuple[int, ...] = ()) -> None:
        self.home = home
        self.config = config
        self.repo = config.repos[name]
        self.mirror = Mirror(home, name, self.repo)
        self.leaks = Leaks.of(config)
        self.remarks: list[str] = []  # for the task's log, such as a refused host; any thread may append
        self._sandbox = sandbox
        self._hold = hold
        self._name = name
        self._refused: set[str] = set()

    def cell(self, root: Path, agent: AgentSettings | None = None) -> Cell:
        run: list[str] = agent.run if agent and agent.run else []
        is_shell = run[:2] == ["/bin/sh", "-c"]
        commands = (self.repo.setup, self.repo.verify, *(run[2:3] if is_shell else ()))
        words = [_words(command) for command in commands if command] + ([] if is_shell or not run else [run])
        read = [
            *toolchain.own_python(),
            *toolchain.needed_by([git.program(), *(argv[0] for argv in words if argv)]),
            *(path for argv in words if argv for path in _node_package(argv[0])),
            *(Path(word) for argv in words for word in argv[1:] if _is_script(word, argv)),
            *map(Path, (*self.repo.read, *(agent.read if agent else ()))),
        ]
        key_files = [Path(path).resolve() for path in tree.secret_files(self.config)]
        return Cell(
            self._sandbox,
            root,
            objects=self.mirror.objects,
            read=tuple(dict.fromkeys(read)),
            hidden=(self.home.root, *key_files),
            network=self.repo.network is True,
            limits=self.config.limits,
            env={name: os.environ[name] for name in self.repo.env if name in os.environ},
            hold=self._hold,
            hosts=(*_listed(self.repo.network), *(login.hosts_of(agent) if agent else ())),
            on_refusal=partial(self._note_refusal, "network"),
        )

    def set_up(self, cell: Cell, log: Log) -> Check | None:
        if not self.repo.setup:
            return None
        cell = replace(
            cell,
            network=self.repo.setup_network is True or cell.network,
            hosts=(*_listed(self.repo.network), *_listed(self.repo.setup_network)),
            on_refusal=partial(self._note_refusal, "setup_network"),
        )
        return self._run(cell, "setup", self.repo.setup, log)

    def check(self, commit: str, root: Path, log: Log, task_verify: str = "") -> list[Check]:
        """Run the checks on a clean checkout with a clean HOME, up to the first that fails. Empty if there are none."""
        commands = {"verify": self.repo.verify, "the task's verify": task_verify}
        if not any(commands.values()):
            return []
        fs.remove_tree(root)
        try:
            checkout.fill(root, self.mirror, commit)
            cell = self.cell(root)
            checks = list(filter(None, [self.set_up(cell, log)]))
            for label, command in commands.items():
                if command and all(check.passed for check in checks):
                    checks.append(self._run(cell, label, command, log))
            return checks
        finally:
            fs.remove_tree(root)

    def _run(self, cell: Cell, label: str, command: str, log: Log) -> Check:
        log(f"\n== {label}: {command}\n")
        # With -e, a command of several lines fails when any of them does.
        argv = ["/bin/sh", "-ec", command]
        finished = cell.run(argv, timeout=self.config.timeout, on_stdout=lambda chunk: log(readable(chunk)))
        log(f"== {label} {finished.ending}\n")
        if finished.was_killed:  # that says nothing about the change, so it must not use up a repair
            raise Transient(f"{label} was killed from outside, perhaps for lack of memory")
        output = ends_of(self.leaks.blocked(finished.output), limits.SHOWN_OUTPUT_CHARACTERS)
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


def _node_package(program: str) -> list[Path]:
    """A program from npm needs node, and the packages that were installed with it, which may lie beside its own."""
    found = shutil.which(program) if os.path.isabs(program) or "/" not in program else None
    before, modules, _ = os.path.realpath(found).partition("/node_modules/") if found else ("", "", "")
    return [Path(before + modules), *toolchain.needed_by(["node"])] if modules else []


def _words(command: str) -> list[str]:
    with suppress(ValueError):
        return shlex.split(command)
    return []


def _is_script(word: str, argv: Sequence[str]) -> bool:
    """The file that an interpreter is told to run, as in `[python3, /opt/agent.py]`. No other argument is shown."""
    is_interpreter = os.path.basename(argv[0]).rstrip("0123456789.") in ("sh", "bash", "python", "node", "ruby", "perl")
    first_operand = next((argument for argument in argv[1:] if not argument.startswith("-")), None)
    return is_interpreter and word == first_operand and os.path.isabs(word) and os.path.isfile(word)
