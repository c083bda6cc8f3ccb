"""A record's report, taken apart for display. Code wrote its headings and prose, and all foreign text is fenced."""

import functools
from dataclasses import dataclass, field

from markdown_it import MarkdownIt
from markupsafe import Markup

# With no rule for HTML, links or images, nothing that is rendered can load or run anything.
_MARKDOWN = MarkdownIt("zero").enable(["heading", "fence", "list", "backticks", "emphasis"])


@dataclass(frozen=True)
class Block:
    language: str  # of a fence; empty for prose, whose text is markup
    text: str


@dataclass(frozen=True)
class Section:
    heading: str
    blocks: list[Block] = field(default_factory=list)

    def fenced(self, language: str = "text") -> str:
        return next((block.text for block in self.blocks if block.language == language), "")


@functools.lru_cache(maxsize=256)
def sections(report: str) -> tuple[Section, ...]:
    found = [Section("")]
    tokens = _MARKDOWN.parse(report)
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type == "fence":
            found[-1].blocks.append(Block(token.info or "text", token.content.removesuffix("\n")))
        elif token.type == "inline" and before and before.type == "heading_open":
            found.append(Section(token.content))
        elif token.type == "inline":
            found[-1].blocks.append(Block("", Markup(_MARKDOWN.renderInline(token.content))))
    return tuple(section for section in found if section.heading or section.blocks)


def section(report: str, heading: str) -> Section:
    """An empty one, if the report has none."""
    return next((each for each in sections(report) if each.heading == heading), Section(heading))


def cause(trouble: str) -> str:
    """The question, or what went wrong, in full."""
    return next(filter(None, (each.fenced() for each in sections(trouble))), "")
