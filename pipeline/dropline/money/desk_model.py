"""The model that triages and routes, with each call charged to the messages that it was about."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dropline.errors import DroplineError
from dropline.line import Line
from dropline.models.settings import ModelSettings
from dropline.money import pauses
from dropline.money.pauses import Pause, Paused
from dropline.money.purse import Purse
from dropline.store.logbook import Logbook
from dropline_prompts.roles import ROLES

if TYPE_CHECKING:
    from dropline.models.client import Model


class DeskModel:
    def __init__(self, line: Line, name: str | None = None) -> None:
        self.line = line
        self.name = name  # in place of the usual one
        self._model: Model | None = None

    def ask(
        self, prompt: str, values: Mapping[str, object], schema: dict[str, Any], about: Sequence[str], deadline: float
    ) -> object:
        """The system prompt never varies, so that a server can cache it. Raises `Paused` if no model may be called."""
        config = self.line.config
        if not (name := self.name or config.desk_model):
            raise DroplineError("no model is configured. Add `models.router` or `models.worker`.")
        if (excess := self.excess(prompt, values, schema)) > 0:
            raise DroplineError(
                f"prompts/{prompt}.md comes to {excess:,} characters more than its limit. "
                "Shorten the triage rules or the home's own prompts that it holds."
            )
        messages = self._messages(prompt, values)
        tried: list[str] = []
        while not isinstance(choice := pauses.choose(self.line.home, config, name, tried), Pause):
            purse = Purse(self.line, config.models[choice], about, capped=False)
            try:
                with purse.explaining():
                    return self._client(choice, config.models[choice], purse).ask_json(messages, schema, deadline)
            except Paused:
                if choice in tried:
                    raise
                tried.append(choice)
        raise Paused(choice)

    def excess(self, prompt: str, values: Mapping[str, object], schema: dict[str, Any]) -> int:
        """The characters by which a call would be over its role's limit."""
        wish = self.line.prompts.render("common/json", schema=json.dumps(schema, ensure_ascii=False))
        size = sum(len(message["content"]) for message in self._messages(prompt, values)) + len(f"\n\n{wish}")
        return size - ROLES[prompt.partition("/")[0]].prompt

    def _messages(self, prompt: str, values: Mapping[str, object]) -> list[dict[str, str]]:
        system, user = self.line.prompts.render(f"{prompt}_system"), self.line.prompts.render(prompt, **values)
        return [{"role": "system", "content": system}, {"role": "user", "content": user}]

    def _client(self, name: str, settings: ModelSettings, purse: Purse) -> "Model":
        """It is kept for what it has learnt about the server."""
        from dropline.models.client import Model

        if not self._model or self._model.settings != settings:
            self._model = Model(name, settings, self.line.prompts, purse.meter)
        self._model.meter, self._model.permit, self._model.report = purse.meter, purse.permit, purse.report
        return self._model

    def spending(self, task_id: str) -> dict[str, object]:
        book = Logbook(self.line.home, task_id)
        return book.spending() if book.calls() else {}
