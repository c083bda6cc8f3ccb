"""A task's header, read one key at a time so that a value YAML would refuse spoils nothing else.

The person's lines are kept as written. Only the keys that Dropline reads are ever parsed.
"""

import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass

import yaml
from frontmatter.default_handlers import YAMLHandler

from dropline import limits, yamlish
from dropline.errors import BadText
from dropline.text import lines_of, unix

OPERATOR_KEYS = ("title", "repo", "agent", "scope", "verify", "priority", "after", "machine", "auto_approve")
CHANNEL_KEYS = ("source", "event", "thread", "sender", "addressed", "url")
_READ = (*OPERATOR_KEYS, *CHANNEL_KEYS)

_HANDLER = YAMLHandler()
_KEY = re.compile(r"""([ \t]*)["']?(\w[\w.-]{0,80}|(?i:auto approve))["']?[ \t]*:(?=\s|$)""")
_CRAMPED_KEY = re.compile(rf"()({'|'.join(_READ)})[ \t]*[:：]", re.IGNORECASE)
_KEY_WITHOUT_COLON = re.compile(r"(repo|agent|scope|verify)(\s*=|\s+\S+\s*$|\s+[\[\"'])", re.IGNORECASE)
_SIMPLY_QUOTED = re.compile(r'"([^"\\]*)"')

Value = str | int | list[str]


@dataclass(slots=True)
class Entry:
    key: str  # in lower case; empty for a comment or a line that has no key
    written: str
    value_from: int
    line: int

    @property
    def value(self) -> str:
        return unix(self.written[self.value_from :]).rstrip()


@dataclass(frozen=True, slots=True)
class Header:
    entries: tuple[Entry, ...] = ()

    def has(self, key: str) -> bool:
        return any(entry.key == key for entry in self.entries)

    def line(self, key: str) -> int | None:
        return next((entry.line for entry in self.entries if entry.key == key), None)

    def first(self, key: str) -> str:
        """A key's text, for showing or recording. It never fails, whatever was written."""
        for entry in self.entries:
            if entry.key == key:
                try:
                    return _as_text(entry.value).replace("\0", "")
                except (ValueError, BadText):
                    return entry.value.strip()
        return ""

    def text(self, key: str) -> str:
        """Text in which `#` is no comment, as in `title: Fix #12`."""
        entry = self._only(key)
        try:
            text = _as_text(entry.value) if entry else ""
            if "\0" in text:
                raise ValueError("the value holds a NUL character. Remove it")
        except (ValueError, BadText) as error:
            raise self.problem(key, error) from None
        return text

    def word(self, key: str) -> str:
        return yamlish.without_comment(self.text(key))

    def items(self, key: str) -> list[str] | None:
        """None where the key is absent or has no value."""
        entry = self._only(key)
        try:
            return _as_items(entry.value) if entry else None
        except (ValueError, BadText) as error:
            raise self.problem(key, error) from None

    def problem(self, key: str, what: object) -> BadText:
        return BadText(f"{key}: {str(what).removesuffix('.')}.", self.line(key))

    def check_colons(self) -> None:
        for entry in self.entries:
            if not entry.key and (meant := _KEY_WITHOUT_COLON.match(entry.written)):
                raise BadText(f'"{meant[1]}" has no colon after it. Write `{meant[1]}: value`.', entry.line)

    def _only(self, key: str) -> Entry | None:
        found = [entry for entry in self.entries if entry.key == key]
        for other in found[1:]:
            if other.value.strip() != found[0].value.strip():
                raise BadText(f'"{key}" is given twice, first on line {found[0].line}. Keep one.', other.line)
        return found[0] if found else None

    def render(self, owned: Mapping[str, Value], *, disown: bool = False) -> str:
        """The person's lines, then the line's own keys that have a value.

        With `disown`, keys of the line's that were already there came from a person, and are kept as comments.
        """
        kept = []
        for entry in self.entries:
            if entry.key not in owned:
                kept.append(entry.written)
            elif disown:
                kept += [f"# ignored, as Dropline sets this key: {line}" for line in lines_of(entry.written)]
        own = [f"{key}: {yamlish.scalar(value)}\n" for key, value in owned.items() if value]
        return "".join(["---\n", *kept, *own, "---\n"])


def split(text: str, first_line: int = 1) -> tuple[Header, str]:
    """The header and the rest. A leading block with no `key: value` line, or with no end, is part of the rest."""
    lines, opening = _opening(text)
    if opening is None:
        return Header(), text
    for closing in range(opening + 1, min(len(lines), opening + limits.HEADER_LINES)):
        if _is_rule(lines[closing]) or lines[closing].rstrip() == "...":
            entries = _entries(lines[opening + 1 : closing], first_line + opening + 1)
            if any(entry.key for entry in entries):
                return Header(tuple(entries)), "".join(lines[closing + 1 :])
            break
    return Header(), text


def unclosed(text: str) -> Header | None:
    """The keys of a header that opens and never ends. Taking it for prose would drop its `scope` or `source`."""
    lines, opening = _opening(text)
    if opening is None:
        return None
    block = []
    for line in lines[opening + 1 :]:
        if _is_rule(line):
            break
        block.append(line)
    header = Header(tuple(_entries(block, opening + 2)))
    return header if any(entry.key in _READ for entry in header.entries) else None


def _opening(text: str) -> tuple[list[str], int | None]:
    if not text.lstrip().startswith("---"):
        return [], None
    lines = lines_of(text)
    opening = next(number for number, line in enumerate(lines) if line.strip())
    return lines, opening if _is_rule(lines[opening].lstrip()) else None


def _is_rule(line: str) -> bool:
    return line.startswith("---") and bool(_HANDLER.detect(line))


def _entries(lines: list[str], first_line: int) -> list[Entry]:
    entries: list[Entry] = []
    indent = 0
    for number, line in enumerate(lines, first_line):
        last = entries[-1] if entries and entries[-1].key else None
        key = _KEY.match(line) or _CRAMPED_KEY.match(line)
        if key and (not last or len(key[1]) <= indent):
            indent = len(key[1])
            entries.append(Entry(re.sub("[- ]", "_", key[2].lower()), line, key.end(), number))
        elif last and _continues(last, line):
            last.written += line
        else:
            entries.append(Entry("", line, 0, number))
    return entries


def _continues(entry: Entry, line: str) -> bool:
    opened = entry.written[entry.value_from :].lstrip()
    is_list = not yamlish.without_comment(opened.partition("\n")[0]) or opened.startswith("-")
    if line[0] in " \t\r\n" or (is_list and line[0] in "-#"):
        return True
    return opened.startswith("[") and "]" not in opened


def _node(value: str) -> yaml.Node | None:
    """What YAML makes of one value, or None if it refuses it."""
    try:
        document = yamlish.compose(f"key: {value}\n")
    except yaml.YAMLError:
        return None
    node: yaml.Node | None = document.value[0][1] if document and len(document.value) == 1 else None
    return node


def _as_text(value: str) -> str:
    bare = value.strip()
    if simple := _SIMPLY_QUOTED.fullmatch(bare):
        return simple[1]
    if bare.startswith(("'", '"', "|", ">")) and isinstance(node := _node(value), yaml.ScalarNode):
        return str(node.value).strip()
    if "\n" not in value:
        return "" if bare in ("~", "null") else bare
    if re.match(r"\s*\n\s*(- |[\w-]+:(\s|$))", value):
        raise ValueError("expected one value, not a list or a mapping")
    return " ".join(line.strip() for line in bare.split("\n") if line.strip())


def _as_items(value: str) -> list[str] | None:
    lines = [line.strip() for line in textwrap.dedent(value).split("\n") if yamlish.without_comment(line)]
    if not lines or lines in (["~"], ["null"]):
        return None
    if all(line.startswith("- ") for line in lines):
        return [yamlish.without_comment(_as_text(line[2:])) for line in lines]
    node = None if "!" in value else _node(value)  # YAML would take a leading ! for a tag
    if isinstance(node, yaml.SequenceNode) and all(isinstance(item, yaml.ScalarNode) for item in node.value):
        return [str(item.value) for item in node.value]
    if isinstance(node, yaml.CollectionNode):
        raise ValueError('expected a plain list, such as ["src/**", "tests/**"]')
    if node and lines[0].startswith(("|", ">")):
        lines = lines[1:]
    return yamlish.as_list("\n".join(map(yamlish.without_comment, lines)))
