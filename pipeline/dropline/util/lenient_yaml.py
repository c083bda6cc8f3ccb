"""YAML as people write it: every scalar stays text until its key says what it is."""

import json
import re
from collections.abc import Iterator

import yaml

from dropline.util import limits
from dropline.util.errors import BadText

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_AS_JSON = json.JSONEncoder(ensure_ascii=False).encode
_PLAIN = re.compile(r"[A-Za-z][\w ./@()+,;'=-]*(?<! )", re.ASCII)
_OBJECT_ID = re.compile(r"(?=.*[acdf])[0-9a-f]{40,64}")  # one that no reader takes for a number
_SPECIAL_WORDS = {"y", "n", "yes", "no", "true", "false", "on", "off", "null"}
_TRUTH = {"true": True, "yes": True, "y": True, "on": True, "1": True}
_TRUTH |= {"false": False, "no": False, "n": False, "off": False, "0": False}
_UNPRINTABLE = re.compile("[\x7f-\xa0\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")
# Word processors and phones curl the quotes that a person types.
_QUOTED = r""""[^"\n]*+"|'[^'\n]*+'|[“”„][^“”„\n]*+[“”]|[‘’][^‘’\n]*+[‘’]"""
_WHOLLY_QUOTED = re.compile(_QUOTED)
_QUOTE_OR_COMMENT = re.compile(rf"(?<!\w)(?:{_QUOTED})|(?<!\S)(#)")
# A comma inside quotes or a glob's braces does not end an item.
_ITEM = re.compile(rf"(?:{_QUOTED})(?=\s*+(?:,|$))|(?=[^\s,])(?:\{{[^{{}}]*+\}}|[^,])++")
_RUN_TOGETHER = re.compile(r"[*/][\s;]|\s!|;\s")
_TOO_DEEP = f"values are nested more than {limits.YAML_DEPTH} deep. Flatten them."
_MOST_EXPANDED = 4 * limits.CONFIG_BYTES


def compose(source: str) -> yaml.Node | None:
    """The node tree of `source`. Raises `yaml.YAMLError` if YAML refuses it, and `BadText` past a limit."""
    aliases = size = 0
    sizes: dict[str | None, int] = {}  # of what each anchor stands for
    opened: list[tuple[str | None, int]] = []
    for event in _events(source):
        if isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) + 1
            size += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = size - start
        elif isinstance(event, yaml.AliasEvent):
            aliases, size = aliases + 1, size + sizes.get(event.anchor, 0)
        line = event.start_mark.line + 1 if event.start_mark else None
        if len(opened) > limits.YAML_DEPTH:
            raise BadText(_TOO_DEEP, line)
        if aliases > limits.YAML_ALIASES:
            raise BadText(f"there are more than {limits.YAML_ALIASES} aliases. Write the values out.", line)
        if aliases and size > _MOST_EXPANDED:
            raise BadText(f"the aliases stand for more than {_MOST_EXPANDED // limits.MIB} MiB. Use fewer.", line)
    node: yaml.Node | None = yaml.compose(source, _LOADER)
    return node


def _events(source: str) -> Iterator[yaml.Event]:
    try:
        yield from yaml.parse(source, _LOADER)
    except yaml.MarkedYAMLError as error:
        if "nesting" in (error.problem or "") and error.problem_mark:  # libyaml looks ahead, and may stop first
            raise BadText(_TOO_DEEP, error.problem_mark.line + 1) from None
        raise


def without_comment(value: str) -> str:
    """Up to the first `#` that follows a space and is not in quotes."""
    if "#" not in value:
        return value.strip()
    comments = (found.start() for found in _QUOTE_OR_COMMENT.finditer(value) if found[1])
    return value[: next(comments, None)].strip()


def unquoted(value: str) -> str:
    return value[1:-1] if _WHOLLY_QUOTED.fullmatch(value) else value


def as_list(value: str) -> list[str]:
    """A list that was written as one string, or in brackets that YAML refuses, such as `[*.md, src/**]`."""
    value = "\n".join(map(without_comment, value.split("\n"))).strip()
    if value.startswith("[") and value.endswith("]"):
        value = value[1:-1]
    elif value.startswith("[") and ("]" not in value or "," in value):  # `[ab]*.py` is a glob
        raise ValueError('the "[" is not closed at the end of the list. Add "]"')
    items = [item.strip() for line in value.split("\n") for item in _ITEM.findall(line)]
    for item in items:
        if item == unquoted(item) and (item[0] in "\"'“”„‘’" or _RUN_TOGETHER.search(item)):
            raise ValueError("it is unclear where an item ends. Put each in quotes, with commas between them")
    return list(filter(None, map(unquoted, items)))


def as_truth(value: str) -> bool:
    try:
        return _TRUTH[value.strip().lower()]
    except KeyError:
        raise ValueError("write true or false") from None


def scalar(value: str | int | list[str]) -> str:
    """`value` on one line, in a form that every YAML reader takes back unchanged."""
    if isinstance(value, int):
        return json.dumps(value) if isinstance(value, bool) else str(value)
    if isinstance(value, str) and _PLAIN.fullmatch(value) and value.lower() not in _SPECIAL_WORDS:
        return value
    if isinstance(value, str) and _OBJECT_ID.fullmatch(value):
        return value
    return _UNPRINTABLE.sub(_escaped, _AS_JSON(value))


def _escaped(match: re.Match[str]) -> str:
    code = ord(match[0])
    return "\\ufffd" if 0xD800 <= code <= 0xDFFF else f"\\u{code:04x}"
