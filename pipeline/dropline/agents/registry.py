"""From an entry under `agents` to something that can run."""

import importlib
import os
import shutil

from dropline.agents.command import CommandAgent
from dropline.agents.protocol import Agent
from dropline.config import Config
from dropline.errors import ConfigError
from dropline.models.keys import read_key


def check(config: Config, name: str) -> None:
    """Raise `ConfigError` if the agent cannot run."""
    settings = config.agents[name]
    if settings.run:
        # A relative path, or a program that `setup` installs, is found in the workspace and not here.
        program = settings.run[0]
        is_from_workspace = "/" in program and not os.path.isabs(program)
        if not is_from_workspace and not shutil.which(program):
            raise ConfigError(
                f'dropline.yaml: agents.{name}.run: no program "{program}". Install it, or give its path.'
            )
    elif settings.model not in config.models:
        raise ConfigError(
            f'dropline.yaml: the agent "{name}" has no model. Add `models: {{{settings.model}: {{base_url: URL, '
            "model: NAME, api_key_env: VARIABLE}}`, or make it a command: "
            "`agents: {default: {kind: command, run: [...]}}`."
        )
    else:
        read_key(settings.model, config.models[settings.model])


def warm_up(config: Config) -> None:
    """Import the model client once, so that no worker forked afterwards pays a second for it."""
    if any(settings.kind == "builtin" for settings in config.agents.values()):
        importlib.import_module("dropline.agents.builtin")


def describe(config: Config, name: str) -> str:
    settings = config.agents[name]
    if settings.run:
        return f"{name} (command {os.path.basename(settings.run[0])})"
    return f"{name} ({settings.kind}, {config.models[settings.model].model})"


def build(config: Config, name: str) -> Agent:
    settings = config.agents[name]
    if settings.run:
        return CommandAgent(settings.run)
    from dropline.agents.builtin import BuiltinAgent

    return BuiltinAgent(settings.model, config.models[settings.model], settings.steps)
