"""Turn the text of dropline.yaml into typed settings, or name the line that stands in the way."""

import functools
import json
import re
import types
import typing
from typing import Annotated, Any, Literal, TypeVar, Union

import msgspec
import yaml

from dropline.config import plugins
from dropline.config.core import Command
from dropline.config.values import HomePath, Key
from dropline.util import lenient_yaml, limits
from dropline.util.clock import Duration
from dropline.util.errors import BadText, suggest
from dropline.util.text import one_line, unix

Settings = TypeVar("Settings")
_VALUE = re.compile(r"(\s*+(?:[\w.-]++:|-)[ \t]++)(\S.*)")
_LEAD = re.compile(r"^[^\S\n]*+(?:[\w.-]++:|-)?[^\S\n]*+", re.MULTILINE)
_CRAMPED = re.compile(r"\s*+[\w-]++(?::[^\s/]|:/(?!/)|\s*+=)")
_UNREADABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")
_MOST_FIXES = 500
_KINDS = {int: "a whole number", float: "a number", str: "text"}


def read(text: str, kind: type[Settings]) -> tuple[Settings, dict[Key, int]]:
    """The settings, and the line of each key."""
    source, node = _compose(_tidied(unix(text)))
    parser = _Parser(source)
    return parser.value(node or yaml.MappingNode("", []), kind, ()), parser.lines


def _tidied(source: str) -> str:
    """With plain spaces where a web page left non-breaking ones, or an editor indented with tabs alone."""
    source = source.replace("\xa0", " ").removesuffix("\x1a")  # the end-of-file mark of old Windows tools
    source = re.sub(r"(?m)^```\w*+ *+$", "", source)  # copied with the fence around an example
    if odd := _UNREADABLE.search(source):
        line = source.count("\n", 0, odd.start()) + 1
        raise BadText(f"YAML does not allow the character U+{ord(odd[0]):04X}. Remove it.", line)
    odd_space = r"[^ \t]" if re.search(r"^ ++[^\s#]", source, re.MULTILINE) else r"[^ ]"
    source = _LEAD.sub(lambda lead: re.sub(rf"(?=\s){odd_space}", " ", lead[0]), source)
    source = re.sub(r"(?m)^[ \t]++(?=#|$)", lambda blank: " " * len(blank[0]), source)
    return source.rstrip().removesuffix("\n---") + "\n"  # closed like a task's header


def _compose(source: str) -> tuple[list[str], yaml.Node | None]:
    """A value that YAML refuses, such as `*.md` or `echo a: b`, is quoted and so kept as text."""
    lines = source.split("\n")
    fixes_left = min(_MOST_FIXES, 2 * limits.CONFIG_BYTES // len(source))  # each costs a reading of the whole file
    while True:
        try:
            return lines, lenient_yaml.compose("\n".join(lines))
        except yaml.MarkedYAMLError as error:
            marks = [min(mark.line, len(lines) - 1) for mark in (error.problem_mark, error.context_mark) if mark]
            if not fixes_left or not any(_quote(lines, number) for number in marks):
                raise _syntax_error(error, lines, marks or [0]) from None
            fixes_left -= 1


def _syntax_error(error: yaml.MarkedYAMLError, lines: list[str], marks: list[int]) -> BadText:
    # What was left open is noticed only further down.
    at = marks[-1] if re.search("quoted|flow|simple key", error.context or "") else marks[0]
    for number in (at, max(at - 1, 0)):
        if _CRAMPED.match(lines[number]):
            return BadText("this is not YAML. Write `key: value`, with a space after the colon.", number + 1)
    fix = "Indent with spaces." if re.match(r" *\t", lines[at]) else "Check the indentation and the quotes."
    return BadText(f"this is not YAML ({error.problem}). {fix}", at + 1)


def _quote(lines: list[str], number: int) -> bool:
    match = _VALUE.fullmatch(lines[number])
    if not match:
        return False
    try:
        lenient_yaml.compose(f"key: {match[2]}")
    except yaml.YAMLError:
        if match[2].startswith("{") or (match[2][0] in "\"'" and match[2].count(match[2][0]) == 1):
            return False
        lines[number] = match[1] + json.dumps(lenient_yaml.without_comment(match[2]), ensure_ascii=False)
        return True
    return False


@functools.cache
def fields_of(kind: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(kind, include_extras=True)
    return {name: hints[name] for name in kind.__struct_fields__}


def _is_empty(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value.lower() in ("", "~", "null")


class _Parser:
    def __init__(self, source: list[str]) -> None:
        self.source = source
        self.lines: dict[Key, int] = {}

    def value(self, node: yaml.Node, kind: Any, key: Key) -> Any:
        if typing.get_origin(kind) is Annotated and typing.get_args(kind)[0] not in (int, float):
            kind = typing.get_args(kind)[0]  # it has a description, for the schema
        if typing.get_origin(kind) in (Union, types.UnionType):
            kind, other, *_ = typing.get_args(kind)
            # Where a list may stand for true or false, one word such as "ture" is a slip and not a list of one.
            if typing.get_origin(other) is tuple and (
                not isinstance(node.value, str) or re.search("[.:/]", node.value)
            ):
                kind = other
        try:
            if plugins.is_family(kind):
                return self._kinded(node, kind, key)
            if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
                return self._struct(node, kind, key)
            if typing.get_origin(kind) is dict:
                item = typing.get_args(kind)[1]
                return {name: self.value(value, item, (*key, name)) for name, value in self._pairs(node, key).items()}
            if kind is Command and isinstance(node, yaml.ScalarNode):
                text = self._text(node)
                is_list = re.fullmatch(r"\[[^\s[].*\]", text)  # one that YAML refused, such as [codespell, *.md]
                return Command(lenient_yaml.as_list(text) if is_list else ["/bin/sh", "-c", text])
            if kind is Command:
                return Command(self._items(node))
            if typing.get_origin(kind) is tuple:
                return tuple(_scalar(item, typing.get_args(kind)[0]) for item in self._items(node))
            return _scalar(self._text(node), kind)
        except ValueError as error:
            raise BadText(
                f"{'.'.join(key) or 'the file'}: {error}{'' if str(error).endswith('?') else '.'}",
                self.lines.get(key, 1),
            ) from None

    def _kinded(self, node: yaml.Node, family: Any, key: Key) -> Any:
        """Its `kind` says which keys it has."""
        if isinstance(node, yaml.ScalarNode) and not _is_empty(node):  # `chat: files` is short for `{kind: files}`
            name = yaml.ScalarNode("", "kind", node.start_mark, node.start_mark)
            node = yaml.MappingNode("", [(name, node)], node.start_mark, node.end_mark)
        pairs = self._pairs(node, key, fold=True)
        if "kind" in pairs and not _is_empty(pairs["kind"]):
            kind = self.value(pairs["kind"], str, (*key, "kind")).lower()
        else:
            kind = msgspec.structs.fields(family)[0].default
        if kind is msgspec.NODEFAULT:
            raise ValueError(f'"kind" is missing. Add one of: {", ".join(plugins.names(family))}')
        try:
            settings = plugins.load(family, kind)
        except ValueError as error:
            raise BadText(f"{'.'.join(key)}.kind: {error}", self.lines[*key, "kind"]) from None
        for stray in (each for each in pairs if each not in settings.__struct_fields__):
            if others := [other for other, each in plugins.every(family).items() if stray in each.__struct_fields__]:
                problem = f"only these kinds have it: {', '.join(others)}. Remove it, or correct `kind`."
                raise BadText(f'unknown key "{stray}" under {".".join(key)}: {problem}', self.lines[*key, stray])
        return msgspec.structs.replace(self._struct(node, settings, key), kind=kind)

    def _struct(self, node: yaml.Node, kind: Any, key: Key) -> Any:
        fields = fields_of(kind)
        required = [field.name for field in msgspec.structs.fields(kind) if field.required]
        if isinstance(node, yaml.ScalarNode) and len(required) == 1 and key and not _is_empty(node):
            cramped = re.match(r"(\w++)\s*+[:=]", node.value)
            if cramped and cramped[1].lower() in fields:
                raise BadText(f"write `{cramped[1]}: value`, with a space after the colon.", node.start_mark.line + 1)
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
        for name_node, value in node.value:
            name = self._text(name_node)
            name = re.sub("[- ]", "_", name.lower()) if fold else name
            line = name_node.start_mark.line + 1
            if name in own:
                raise BadText(f'"{name}" is given twice, first on line {self.lines[*key, name]}. Keep one.', line)
            own[name], self.lines[*key, name] = value, line
        shared = own.pop("<<", None)
        if shared is None:
            return own
        # Only what ends above can be merged, so that a mapping never includes itself.
        if not isinstance(shared, yaml.MappingNode) or shared.end_mark.index > node.start_mark.index:
            raise BadText("`<<` takes one alias of a mapping above it, as in `<<: *common`.", self.lines[*key, "<<"])
        own_lines = {(*key, name): self.lines[*key, name] for name in own}
        merged = self._pairs(shared, key, fold=fold)
        self.lines |= own_lines
        return merged | own

    def _items(self, node: yaml.Node) -> list[str]:
        if isinstance(node, yaml.SequenceNode):
            return [self._text(item) for item in node.value]
        return lenient_yaml.as_list(self._text(node))

    def _text(self, node: yaml.Node) -> str:
        """YAML takes `! grep x` for a tag and `[ -f x ]` for a list. Where text belongs, both are text."""
        start, end = node.start_mark, node.end_mark
        line = self.source[start.line] if start.line == end.line < len(self.source) else ""
        written = line[start.column : end.column]
        if isinstance(node, yaml.ScalarNode):
            if "\0" in node.value:
                raise ValueError("the value holds a NUL character. Remove it")
            if not node.style and line.startswith(" #", end.column) and not written.startswith("&"):
                return lenient_yaml.unquoted(lenient_yaml.without_comment(line[start.column :]))  # as in: grep "a #1" b
            if written.startswith("!"):
                return written
            return str(node.value) if node.style else lenient_yaml.unquoted(node.value.strip())
        if written.startswith("[ ") and len(node.value) == 1:
            return written
        raise ValueError("expected one value, not a list or a mapping")


def _scalar(text: str, kind: Any) -> Any:
    if kind is bool:
        return lenient_yaml.as_truth(text)
    if kind is HomePath:
        return HomePath(text)
    if kind is Duration:
        return Duration.parse(text)
    if typing.get_origin(kind) is Literal:
        choices = typing.get_args(kind)
        if text.lower() not in choices:
            raise ValueError(f'"{one_line(text, 60)}" is not a choice. {suggest(text, choices)}'.removesuffix("."))
        return text.lower()
    try:
        return text if kind is str else msgspec.convert(text.replace("_", ""), kind, strict=False)
    except msgspec.ValidationError:
        plain, *bounds = typing.get_args(kind) if typing.get_origin(kind) is Annotated else (kind,)
        least = f", at least {bounds[0].ge}" if bounds and bounds[0].ge is not None else ""
        raise ValueError(f'"{one_line(text, 60)}" will not do. Write {_KINDS[plain]}{least}') from None
