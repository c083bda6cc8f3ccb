"""Every word that a model is told, as Markdown templates in a folder for each of `roles`.

A file at the same path in the home's `prompts/` folder replaces the packaged one.
"""

import functools
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jinja2 import Template


Notes = Callable[..., str]  # from the name of a note and its values


class PromptError(Exception):
    """A template cannot be used."""


class Prompts:
    def __init__(self, overrides: Path | None = None) -> None:
        self.overrides = overrides

    def render(self, name: str, /, **values: object) -> str:
        """Fill in `ROLE/NAME.md`. A variable that the template uses and `values` lacks is an error."""
        try:
            return self.load(name).render(**values).strip()
        except Exception as error:  # an override's own code may fail in any way
            raise PromptError(f"prompts/{name}.md: {error}. Fix the file, or delete it to use the default.") from None

    def notes(self, name: str) -> Notes:
        """For a template of many short texts, of which `note` picks one."""
        return lambda note, **values: self.render(name, note=note, **values)

    def load(self, name: str) -> "Template":
        return _compiled(self.source(name))

    def source(self, name: str) -> str:
        if self.overrides and (own := self.overrides / f"{name}.md").is_file():
            return own.read_text(encoding="utf-8-sig", errors="replace")
        return packaged(name)


def names() -> list[str]:
    """Of the packaged templates, as in "triage/score"."""
    folders = (each for each in resources.files(__name__).iterdir() if each.is_dir())
    paths = (f"{folder.name}/{file.name}" for folder in folders for file in folder.iterdir())
    return sorted(path.removesuffix(".md") for path in paths if path.endswith(".md"))


@functools.cache
def packaged(name: str) -> str:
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
