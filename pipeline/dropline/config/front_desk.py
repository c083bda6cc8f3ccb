"""The settings for triage and for the router."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from dropline.clock import Duration

Level = Literal["low", "medium", "high"]


class Rule(Struct, frozen=True):
    text: str
    enabled: bool = True
    silent: bool = False
    agent: str | None = None
    scope: tuple[str, ...] | None = None


class Threshold(Struct, frozen=True):
    relevance: Level = "high"  # at least
    risk: Level = "low"  # at most


class TriageSettings(Struct, frozen=True):
    mode: Literal["off", "observe", "auto"] = "observe"
    rules: dict[str, Rule] = {}
    threshold: Threshold = Threshold()
    silent_lines: Annotated[int, Meta(ge=1)] = 200

    @property
    def enabled_rules(self) -> dict[str, Rule]:
        return {name: rule for name, rule in self.rules.items() if rule.enabled}


class RouterSettings(Struct, frozen=True):
    batch: Annotated[int, Meta(ge=1)] = 8
    timeout: Duration = Duration(20)
