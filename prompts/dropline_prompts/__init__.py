"""Every word that a model is told, as Markdown templates.

A file of the same name in the home's `prompts/` folder replaces the packaged one.
"""

import functools
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jinja2 import Template


class PromptError(Exception):
    """A template cannot be used."""


class Prompts:
    def __init__(self, overrides: Path | None = None) -> None:
        self.overrides = overrides

    def render(self, name: str, /, **values: object) -> str:
        """Fill in `NAME.md`. A variable that the template uses and `values` lacks is an error."""
        from jinja2 import TemplateError

        try:
            return self.load(name).render(**values).strip()
        except TemplateError as error:
            raise PromptError(f"prompts/{name}.md: {error}. Fix the file, or delete it to use the default.") from None

    def load(self, name: str) -> "Template":
        if self.overrides and (own := self.overrides / f"{name}.md").is_file():
            return _compiled(own.read_text(encoding="utf-8-sig", errors="replace"))
        return _compiled(_packaged(name))


@functools.cache
def _packaged(name: str) -> str:
    return resources.files(__name__).joinpath(f"{name}.md").read_text(encoding="utf-8")


@functools.cache
def _compiled(source: str) -> "Template":
    from jinja2 import Environment, StrictUndefined

    environment = Environment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, autoescape=False)
    environment.filters["fenced"] = _fenced
    return environment.from_string(source)


def _fenced(text: str) -> str:
    """Set a text between marks that it does not contain, so that it cannot pose as another speaker."""
    fence = "~~~~"
    while fence in text:
        fence += fence
    return f"{fence}\n{text.strip(chr(10))}\n{fence}"
