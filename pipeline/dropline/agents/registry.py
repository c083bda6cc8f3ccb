"""From an entry under `agents` to something that can run or be checked, whatever its kind."""

import os
import shutil

from dropline import scope
from dropline.agents.protocol import Agent, Job
from dropline.config import Config
from dropline.errors import ConfigError
from dropline.models.keys import read_key
from dropline.money.purse import Purse
from dropline.task.outcome import Outcome


def check(config: Config, name: str) -> None:
    """Raise `ConfigError` if the agent cannot run."""
    settings = config.agents[name]
    if settings.command_line:
        # A relative path, or a program that `setup` installs, is found in the workspace and not here.
        # Nor need this machine have the agent of a repository that is worked on elsewhere.
        program = settings.command_line[0]
        is_from_workspace = "/" in program and not os.path.isabs(program)
        is_far = any(config.machine_for(repo) and config.agent_for(repo) == name for repo in config.repos)
        if not is_from_workspace and not is_far and not shutil.which(program):
            how = settings.HOW_TO_INSTALL and f" (`{settings.HOW_TO_INSTALL}`)"
            raise ConfigError(
                f'dropline.yaml: agents.{name}.run: no program "{program}". Install it{how}, or give its path.'
            )
    settings.read_login(name)
    if settings.model in config.models:
        read_key(settings.model, config.models[settings.model])
    elif settings.model:
        raise ConfigError(
            f'dropline.yaml: the agent "{name}" has no model. Add `models: {{{settings.model}: {{base_url: URL, '
            f"model: NAME, api_key_env: VARIABLE}}}}`, or {settings.WITHOUT_A_MODEL}."
        )


def warm_up(config: Config) -> None:
    """Do once what each worker forked afterwards would have to."""
    for repo in config.repos.values():
        scope.matches("path", repo.tests)  # which compiles them
    for settings in config.agents.values():
        settings.warm_up()


def describe(config: Config, name: str) -> str:
    settings = config.agents[name]
    model = config.models[settings.model].model if settings.model else "own login" * settings.has_login
    return f"{name} ({', '.join(filter(None, [settings.kind_in_words, model]))})"


def build(config: Config, name: str) -> Agent:
    return config.agents[name].build(config, name)


def run(config: Config, name: str, job: Job, purse: Purse) -> Outcome:
    """Where a budget or a provider cut the agent off, that is raised in place of its own failure."""
    with purse.explaining():
        claim = build(config, name).run(job)
    if claim.status == "failed":
        purse.raise_if_cut_off()
    return claim
