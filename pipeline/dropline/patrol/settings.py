"""The `patrol` section of dropline.yaml."""

from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

from dropline.clock import Duration
from dropline.errors import Problems, suggest

if TYPE_CHECKING:
    from dropline.config import Config


class PatrolSettings(Struct, frozen=True):
    every: Duration = Duration(60)
    restarts: Annotated[int, Meta(ge=0)] = 3  # of one process in an hour
    disk_mb: Annotated[int, Meta(ge=0)] = 200
    model: str | None = None  # None: the model that triages
    judge: bool = True
    judge_every: Duration = Duration(600)

    def model_in(self, config: "Config") -> str | None:
        return self.model or config.desk_model

    def problems(self, config: "Config") -> Problems:
        if self.model is not None and self.model not in config.models:
            fix = suggest(self.model, config.models) if config.models else "Add it under `models`."
            yield ("model",), f'no model "{self.model}". {fix}'
        if not 1 <= self.every <= 3600:
            yield ("every",), "write a duration from 1s to 1h."
