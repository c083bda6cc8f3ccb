"""Which model an agent calls, and how another is put in its place."""

from msgspec.structs import replace

from dropline.config import Config
from dropline.models.keys import read_key
from dropline.models.settings import ModelSettings


def models_in(config: Config) -> dict[str, ModelSettings]:
    """With each subscription as a model of unknown price, so that budgets and quotas pause it like any other."""
    kinds = (agent.kind for agent in config.agents.values() if agent.has_login)
    return {_login(kind): ModelSettings("", kind) for kind in kinds} | config.models


def model_of(config: Config, agent: str) -> str | None:
    """Its name among `models_in`. None for an agent that calls no model."""
    settings = config.agents[agent]
    return _login(settings.kind) if settings.has_login else settings.model or None


def with_model(config: Config, agent: str, model: str | None) -> Config:
    if model is None or model == model_of(config, agent):
        return config
    return replace(config, agents={**config.agents, agent: replace(config.agents[agent], model=model)})


def check(config: Config) -> None:
    """A fallback that cannot run is named now, and not during the outage."""
    for agent in config.agents.values():
        if (model := config.models.get(agent.model)) and model.fallback:
            read_key(model.fallback, config.models[model.fallback])


def _login(kind: str) -> str:
    return f"{kind} login"
