"""The model that triages and routes, with each call charged to the messages that it was about."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from dropline.errors import DroplineError
from dropline.line import Line
from dropline.models.usage import Usage
from dropline.work.logbook import Logbook

if TYPE_CHECKING:
    from dropline.models.client import Model


class DeskModel:
    def __init__(self, line: Line) -> None:
        self.line = line
        self._model: Model | None = None
        self._about: Sequence[str] = ()

    def ask(
        self, role: str, values: Mapping[str, object], schema: dict[str, Any], about: Sequence[str], deadline: float
    ) -> object:
        """The system prompt never varies, so that a server can cache it."""
        config, prompts = self.line.config, self.line.prompts
        if not (name := config.desk_model):
            raise DroplineError("no model is configured. Add `models.router` or `models.worker`.")
        if not self._model or self._model.settings != config.models[name]:
            from dropline.models.client import Model

            self._model = Model(name, config.models[name], prompts, self._meter)
        self._about = about
        system, user = prompts.render(f"{role}_system"), prompts.render(role, **values)
        messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
        return self._model.ask_json(messages, schema, deadline)

    def spending(self, task_id: str) -> dict[str, object]:
        book = Logbook(self.line.home, task_id)
        return book.spending() if book.calls() else {}

    def _meter(self, usage: Usage) -> None:
        shares = len(self._about)
        for number, task_id in enumerate(self._about):
            tokens = {key: (getattr(usage, key) + number) // shares for key in ("input", "cached", "output")}
            Logbook(self.line.home, task_id).meter(replace(usage, cost=usage.cost and usage.cost / shares, **tokens))
