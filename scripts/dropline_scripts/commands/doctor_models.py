"""The checks of `dropline doctor` for agents, models and budgets."""

import asyncio
import shutil
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from dropline.agents.base import check_agent, describe_agent
from dropline.agents.external import ExternalAgent
from dropline.config import Config
from dropline.config.models import ModelSettings, Period
from dropline.home import Home
from dropline.llm import catalog
from dropline.llm.api import ApiName
from dropline.llm.breaker import record_result
from dropline.llm.replies import NoSuchApi, Refused, WantsResponses, WrongEffort
from dropline.sandbox.selection import open_sandbox
from dropline.sandbox.workspace import OWN_PARTS
from dropline.util import clock
from dropline.util.errors import DroplineError
from dropline.util.text import ends_of, one_line, readable
from dropline.work.codebase import Codebase
from dropline_prompts import Prompts

if TYPE_CHECKING:
    from dropline.llm.client import Model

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
    login = settings.read_login(name)
    if not login or not isinstance(settings, ExternalAgent):
        return described
    login = settings.subscription(name).fresh()
    has_open_network = any(repo.network is True for repo in config.repos.values())
    if settings.is_proxied(login, has_open_network=has_open_network):
        return f"{described}\nThe login in {login.sources()} stays on this machine. The proxy adds it to each call."
    hosts = ", ".join(settings.login_hosts) or "what `network` allows, which must include its servers"
    raise Caveat(
        f"{described}\nThe login in {login.sources()} is put into the sandbox, without its refresh token. The agent "
        "and every command that it runs can read it, act as your account, and send it to any host that they reach.\n"
        f"It reaches {hosts}. Its calls are not seen, so budgets count its own figures, between turns."
    )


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
    # These load the SDKs, which every other command would pay for.
    from dropline.llm.client import Model
    from dropline.llm.relay import Upstream

    settings = config.models[name]
    model = Model(name, settings, Prompts(home.prompts), lambda _: None)
    started = time.monotonic()
    # A server need speak only the APIs of the agents that use it.
    users = {name, *(other for other, each in config.models.items() if each.fallback == name)}
    agents = [agent for agent in config.agents.values() if agent.model in users]
    fixed = {agent.API for agent in agents}
    apis: list[ApiName] = [api for api in fixed if api]
    greeting = model.prompts.render("common/probe")
    makes_calls = True
    try:
        for api in apis:
            asyncio.run(Upstream(name, settings).probe(api, greeting, _PROBE_SECONDS, settings.effort))
        if not fixed or None in fixed or (name == config.triage_model and config.channels):
            makes_calls = _try_tools(model, started + 2 * _PROBE_SECONDS)
            apis.append(model.api_name)
    except NoSuchApi as error:
        raise DroplineError(f"{error}\n{_other_api(name, settings, greeting)}") from None
    record_result(home, config, settings, None)  # it works, so tickets that wait for it may go on
    answered = f"{settings.model} answered in {clock.span(time.monotonic() - started)}"
    details = f"api: {', '.join(sorted(set(apis)))}; context: {model.context:,}; price: {_price_source(settings)}"
    if not makes_calls and any(agent.kind == "builtin" for agent in agents):
        if settings.tools == "native":
            raise DroplineError(f"{answered}, but made no tool call. Enable tools on the server, or set `tools: auto`.")
        if model.api_name != "chat" and settings.tools == "auto":
            raise Caveat(f"{answered}, but made no tool call. If tickets fail, set `tools: schema`.\n{details}")
        details += "\nIt made no tool call, so the built-in agent will ask it for JSON replies."
    return f"{answered}\n{details}"


def _try_tools(model: "Model", deadline: float) -> bool:
    """Whether it makes a tool call. Raises unless it answers at least a plain request."""
    if model.settings.tools != "schema":
        try:
            return model.probe(deadline)
        except (WrongEffort, WantsResponses):
            raise
        except Refused:
            if model.settings.tools == "native" or model.api_name != "chat":
                raise
    model.chat([{"role": "user", "content": model.prompts.render("common/probe")}], (), deadline)
    return False


def _other_api(name: str, settings: ModelSettings, greeting: str) -> str:
    from dropline.llm.relay import Upstream

    for api in reversed(get_args(ApiName)):  # chat completions last, since they can do the least
        try:
            asyncio.run(Upstream(name, settings).probe(api, greeting, _PROBE_SECONDS))
        except DroplineError:
            continue
        return f"It answers with `api: {api}`."
    return "It answers in none of the three APIs at this address."


def _price_source(settings: ModelSettings) -> str:
    if settings.price:
        return "yours"
    listed = catalog.listed_as(settings)
    return f"as listed for {listed}, in US dollars" if listed else "unknown"


def check_budget(config: Config) -> str:
    unpriced = [name for name, model in config.models.items() if not model.price and not catalog.listed_as(model)]
    if unpriced:
        tokens = {period: config.budget.caps(period)[1] for period in get_args(Period)}
        caps = ", ".join(f"{count:,.0f} a {period}" for period, count in tokens.items() if count)
        raise Caveat(f"{', '.join(unpriced)} has no `price`, so its calls are capped by tokens: {caps}.")
    return "every model has a price. `dropline status` shows what is spent"
