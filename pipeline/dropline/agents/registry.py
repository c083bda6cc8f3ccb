"""From an entry under `agents` to something that can run."""

import importlib
import os
import shutil

from dropline import scope
from dropline.agents.command import CommandAgent
from dropline.agents.protocol import Agent
from dropline.agents.settings import GUESTS
from dropline.config import Config, login
from dropline.errors import ConfigError
from dropline.models.keys import read_key
from dropline_prompts import Prompts

_PACKAGES = {"codex": "@openai/codex", "claude": "@anthropic-ai/claude-code", "opencode": "opencode-ai"}


def check(config: Config, name: str) -> None:
    """Raise `ConfigError` if the agent cannot run."""
    settings = config.agents[name]
    if settings.run:
        # A relative path, or a program that `setup` installs, is found in the workspace and not here.
        # Nor need this machine have the agent of a repository that is worked on elsewhere.
        program = settings.run[0]
        is_from_workspace = "/" in program and not os.path.isabs(program)
        is_far = any(config.machine_for(repo) and config.agent_for(repo) == name for repo in config.repos)
        if not is_from_workspace and not is_far and not shutil.which(program):
            how = f" (`npm install -g {_PACKAGES[settings.kind]}`)" if settings.kind in _PACKAGES else ""
            raise ConfigError(
                f'dropline.yaml: agents.{name}.run: no program "{program}". Install it{how}, or give its path.'
            )
    if settings.login:
        login.read(name, settings)
    elif settings.model in config.models:
        read_key(settings.model, config.models[settings.model])
    elif settings.model:
        otherwise = "make it a command: `agents: {default: {kind: command, run: [...]}}`"
        raise ConfigError(
            f'dropline.yaml: the agent "{name}" has no model. Add `models: {{{settings.model}: {{base_url: URL, '
            "model: NAME, api_key_env: VARIABLE}}`, or "
            f"{'set `login` to use your subscription' if settings.kind in GUESTS else otherwise}."
        )


def warm_up(config: Config) -> None:
    """Import what the agents need once, so that no worker forked afterwards pays for it."""
    for repo in config.repos.values():
        scope.matches("path", repo.tests)  # which compiles them
    for settings in config.agents.values():
        if settings.kind == "builtin":
            for module in ("dropline.agents.builtin.loop", "dropline.models.client"):
                importlib.import_module(module)
            importlib.import_module("dropline.models.transport").warm_up()
            for prompt in ("agent_system", "agent_opening", "agent_tools", "agent_notes"):
                Prompts().load(prompt)
            actions = importlib.import_module("dropline.agents.builtin.actions")
            actions.native_tools(Prompts(), actions.TOOLS)
        elif settings.kind in GUESTS:
            importlib.import_module("dropline.agents.guests.agent")


def describe(config: Config, name: str) -> str:
    settings = config.agents[name]
    facts: list[str] = [settings.kind]
    if settings.kind in ("command", "acp") and settings.run:
        facts = [f"{settings.kind} {os.path.basename(settings.run[0])}"]
    if settings.model or settings.login:
        facts.append(config.models[settings.model].model if settings.model else "own login")
    return f"{name} ({', '.join(facts)})"


def build(config: Config, name: str) -> Agent:
    settings = config.agents[name]
    model = config.models[settings.model] if settings.model else None
    if settings.kind in GUESTS:
        from dropline.agents.guests.agent import GuestAgent

        return GuestAgent(name, settings, model)
    if settings.run:
        return CommandAgent(settings.run, settings.model, model)
    from dropline.agents.builtin import BuiltinAgent

    return BuiltinAgent(settings.model, config.models[settings.model], settings.steps)
