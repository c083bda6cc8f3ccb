"""Turn the text of dropline.yaml into typed settings, or name the line that stands in the way."""

import functools
import json
import re
import types
import typing
from typing import Annotated, Any, Literal, TypeVar, Union

import msgspec
import yaml

from dropline import yamlish
from dropline.agents.settings import Command
from dropline.clock import Duration
from dropline.errors import BadText, suggest
from dropline.text import one_line, unix

Settings = TypeVar("Settings")
Key = tuple[str, ...]
_VALUE = re.compile(r"(\s*(?:[\w.-]+:|-)[ \t]+)(\S.*)")
_MOST_MENDS = 50
_KINDS = {int: "a whole number", float: "a number", str: "text"}


def read(text: str, kind: type[Settings]) -> tuple[Settings, dict[Key, int]]:
    """The settings, and the line of each key."""
    source, node = _compose(unix(text))
    reader = _Reader(source)
    return reader.value(node or yaml.MappingNode("", []), kind, ()), reader.lines


def _compose(source: str) -> tuple[list[str], yaml.Node | None]:
    """A value that YAML refuses, such as `*.md` or `echo a: b`, is quoted and so kept as text."""
    lines = source.split("\n")
    first: BadText | None = None
    for _ in range(_MOST_MENDS):
        try:
            return lines, yamlish.compose("\n".join(lines))
        except yaml.MarkedYAMLError as error:
            marks = [mark.line for mark in (error.problem_mark, error.context_mark) if mark and mark.line < len(lines)]
            at = marks[0] if marks else len(lines) - 1
            fix = "Indent with spaces." if re.match(r" *\t", lines[at]) else "Check the indentation and the quotes."
            first = first or BadText(f"this is not YAML ({error.problem}). {fix}", at + 1)
            if not any(_quote(lines, number) for number in marks):
                break
        except yaml.YAMLError as error:
            raise BadText(f"this is not YAML ({one_line(str(error))}). Remove that character.") from None
    raise first or BadText("this is not YAML.")


def _quote(lines: list[str], number: int) -> bool:
    if not (match := _VALUE.fullmatch(lines[number])):
        return False
    try:
        yamlish.compose(f"key: {match[2]}")
    except yaml.YAMLError:
        if match[2].startswith("{") or (match[2][0] in "\"'" and match[2].count(match[2][0]) == 1):
            return False
        lines[number] = match[1] + json.dumps(match[2].strip(), ensure_ascii=False)
        return True
    return False


@functools.cache
def fields_of(kind: Any) -> dict[str, Any]:
    return typing.get_type_hints(kind, include_extras=True)


def _is_empty(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value.lower() in ("", "~", "null")


class _Reader:
    def __init__(self, source: list[str]) -> None:
        self.source = source
        self.lines: dict[Key, int] = {}

    def value(self, node: yaml.Node, kind: Any, key: Key) -> Any:
        if typing.get_origin(kind) in (Union, types.UnionType):
            kind = typing.get_args(kind)[0]
        try:
            if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
                return self._struct(node, kind, key)
            if typing.get_origin(kind) is dict:
                item = typing.get_args(kind)[1]
                return {name: self.value(value, item, (*key, name)) for name, value in self._pairs(node, key).items()}
            if kind is Command and isinstance(node, yaml.ScalarNode):
                return Command(["/bin/sh", "-c", self._text(node)])
            if kind is Command or typing.get_origin(kind) is tuple:
                return (Command if kind is Command else tuple)(self._items(node))
            return _scalar(self._text(node), kind)
        except ValueError as error:
            raise BadText(f"{'.'.join(key) or 'the file'}: {error}.", self.lines.get(key, 1)) from None

    def _struct(self, node: yaml.Node, kind: Any, key: Key) -> Any:
        fields = fields_of(kind)
        required = [field.name for field in msgspec.structs.fields(kind) if field.required]
        if isinstance(node, yaml.ScalarNode) and len(required) == 1 and key and not _is_empty(node):
            return kind(self.value(node, fields[required[0]], key))  # `app: URL` is short for `app: {url: URL}`
        values = {}
        for name, value in self._pairs(node, key, fold=True).items():
            if name not in fields:
                place = f" under {'.'.join(key)}" if key else ""
                fix = suggest(name, fields)
                if f"{name}_env" in fields:
                    fix = f'Secrets are named, never written: use "{name}_env".'
                raise BadText(f'unknown key "{one_line(name, 60)}"{place}. {fix}', self.lines[*key, name])
            if not _is_empty(value):
                values[name] = self.value(value, fields[name], (*key, name))
        if missing := [name for name in required if name not in values]:
            raise ValueError(f'"{missing[0]}" is missing. Add it')
        return kind(**values)

    def _pairs(self, node: yaml.Node, key: Key, *, fold: bool = False) -> dict[str, yaml.Node]:
        if _is_empty(node):
            return {}
        if not isinstance(node, yaml.MappingNode):
            raise ValueError("expected `key: value` lines here")
        own: dict[str, yaml.Node] = {}
        merged: dict[str, yaml.Node] = {}
        for name_node, value in node.value:
            name = self._text(name_node)
            name = name.lower().replace("-", "_") if fold else name
            line = name_node.start_mark.line + 1
            if name == "<<" and value.start_mark.index < node.start_mark.index and value.end_mark.line < line:
                merged = self._pairs(value, key, fold=fold)
            elif name in own:
                raise BadText(f'"{name}" is given twice, first on line {self.lines[*key, name]}. Keep one.', line)
            else:
                own[name], self.lines[*key, name] = value, line
        return merged | own

    def _items(self, node: yaml.Node) -> list[str]:
        if isinstance(node, yaml.SequenceNode):
            return [self._text(item) for item in node.value]
        return yamlish.as_list(self._text(node))

    def _text(self, node: yaml.Node) -> str:
        """YAML takes `! grep x` for a tag and `[ -f x ]` for a list. Where text belongs, both are text."""
        start, end = node.start_mark, node.end_mark
        written = self.source[start.line][start.column : end.column] if start.line == end.line else ""
        if isinstance(node, yaml.ScalarNode):
            return written if written.startswith("!") else str(node.value)
        if written.startswith("[ ") and len(node.value) == 1:
            return written
        raise ValueError("expected one value, not a list or a mapping")


def _scalar(text: str, kind: Any) -> Any:
    if "\0" in text:
        raise ValueError("the value holds a NUL character. Remove it")
    if kind is bool:
        return yamlish.as_truth(text)
    if kind is Duration:
        return Duration.parse(text)
    if typing.get_origin(kind) is Literal:
        if text.lower() not in (choices := typing.get_args(kind)):
            raise ValueError(f'"{one_line(text, 60)}" is not a choice. {suggest(text, choices)}'.removesuffix("."))
        return text.lower()
    try:
        return text if kind is str else msgspec.convert(text.replace("_", ""), kind, strict=False)
    except msgspec.ValidationError:
        plain, *bounds = typing.get_args(kind) if typing.get_origin(kind) is Annotated else (kind,)
        least = f", at least {bounds[0].ge}" if bounds else ""
        raise ValueError(f'"{one_line(text, 60)}" will not do. Write {_KINDS[plain]}{least}') from None
