"""The checks of `dropline doctor` for agents, models and budgets."""

import asyncio
import shutil
import tempfile
import time
from pathlib import Path
from typing import get_args

from dropline.agents.base import check_agent, describe_agent
from dropline.agents.external import ExternalAgent
from dropline.config import Config
from dropline.config.models import Period
from dropline.home import Home
from dropline.sandbox.selection import open_sandbox
from dropline.sandbox.workspace import OWN_PARTS
from dropline.util import clock
from dropline.util.errors import DroplineError
from dropline.util.text import ends_of, one_line, readable
from dropline.work.codebase import Codebase
from dropline_prompts import Prompts

_PROBE_SECONDS = 60
_SHOWN_CHARACTERS = 1500


class Caveat(Exception):
    """The line will run, with a limit that the operator should know."""


def check_agent_runs(home: Home, config: Config, name: str, *, has_sandbox: bool) -> str:
    check_agent(config, name)
    settings = config.agents[name]
    described = describe_agent(config, name).removeprefix(f"{name} (").removesuffix(")")
    if has_sandbox and isinstance(settings, ExternalAgent) and settings.PROGRAM:
        described += f", version {_version(home, config, name)}"
    if login := settings.read_login(name):
        hosts = ", ".join(settings.login_hosts) or "only what `network` allows, so list its servers there"
        raise Caveat(
            f"{described}\nThe login in {login.sources()} is put into the sandbox. The agent and "
            "every command that it runs can read it, act as your account, and send it to any host that they reach.\n"
            f"It reaches {hosts}. Its calls are not seen, so budgets count its own figures, between turns."
        )
    return described


def _version(home: Home, config: Config, name: str) -> str:
    """Asked in the sandbox, where the program may miss something that it finds on the host."""
    settings = config.agents[name]
    codebase = Codebase(home, config, config.default_repo, open_sandbox(config.sandbox))
    if not shutil.which(program := settings.command_line[0]):
        return "unknown, since the program is in the workspace"
    with tempfile.TemporaryDirectory(dir=home.state) as root:
        for part in OWN_PARTS:
            Path(root, part).mkdir()
        workspace = codebase.workspace(Path(root), settings)
        asked = workspace.run([program, "--version"], timeout=_PROBE_SECONDS, apart=True)
    if not asked.ok:
        raise DroplineError(
            f"in the sandbox, `{program} --version` {asked.ending}\n"
            f"{ends_of(asked.output, _SHOWN_CHARACTERS)}\nAdd the folders that it needs to `read`."
        )
    return one_line(readable(asked.stdout), 60)


def check_model(home: Home, config: Config, name: str) -> str:
    from dropline.llm.client import Model
    from dropline.llm.relay import Upstream

    model = Model(name, config.models[name], Prompts(home.prompts), lambda _: None)
    started = time.monotonic()
    # A server need speak only the APIs of the agents that use it.
    agents = [agent for agent in config.agents.values() if agent.model == name]
    wires = {agent.API_PATH if isinstance(agent, ExternalAgent) else None for agent in agents}
    for wire in filter(None, wires):
        asyncio.run(Upstream(name, model.settings).probe(wire, model.prompts.render("common/probe"), _PROBE_SECONDS))
    if not wires or None in wires or (name == config.triage_model and config.channels):
        model.probe(started + _PROBE_SECONDS)
    return f"{model.settings.model} answered in {clock.span(time.monotonic() - started)}"


def check_budget(config: Config) -> str:
    if unpriced := [name for name, model in config.models.items() if not model.price]:
        caps = (f"{tokens:,.0f} a {period}" for period in get_args(Period) if (tokens := config.budget.caps(period)[1]))
        raise Caveat(f"{', '.join(unpriced)} has no `price`, so its calls are capped by tokens: {', '.join(caps)}.")
    return "every model has a price. `dropline status` shows what is spent"
