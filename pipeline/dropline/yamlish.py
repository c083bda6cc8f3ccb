"""YAML as people write it: every scalar stays text until its key says what it is."""

import json
import re

import yaml

from dropline import limits
from dropline.errors import BadText

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_PLAIN = re.compile(r"[A-Za-z][\w ./@()+,;'=-]*(?<! )", re.ASCII)
_SPECIAL_WORDS = {"y", "n", "yes", "no", "true", "false", "on", "off", "null"}
_TRUTH = {"true": True, "yes": True, "y": True, "on": True, "1": True}
_TRUTH |= {"false": False, "no": False, "n": False, "off": False, "0": False}
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")
# A comma inside quotes or a glob's braces does not end an item.
_ITEM = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|((?:\{[^{}]*\}|[^,\n])+))""")


def compose(source: str) -> yaml.Node | None:
    """The node tree of `source`. Raises `yaml.YAMLError` if YAML refuses it, and `BadText` past a limit."""
    depth = aliases = 0
    for event in yaml.parse(source, _LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        aliases += isinstance(event, yaml.AliasEvent)
        line = event.start_mark.line + 1 if event.start_mark else None
        if depth > limits.YAML_DEPTH:
            raise BadText(f"values are nested more than {limits.YAML_DEPTH} deep. Flatten them.", line)
        if aliases > limits.YAML_ALIASES:
            raise BadText(f"there are more than {limits.YAML_ALIASES} aliases. Write the values out.", line)
    node: yaml.Node | None = yaml.compose(source, _LOADER)
    return node


def without_comment(value: str) -> str:
    return re.split(r"(?:^|\s)#", value, maxsplit=1)[0].strip()


def as_list(value: str) -> list[str]:
    """A list that was written as one string, or in brackets that YAML refuses, such as `[*.md, src/**]`."""
    value = without_comment(value)
    if value.startswith("[") and "]" not in value:
        raise ValueError('the "[" is never closed. Add "]"')
    if value.startswith("[") and value.endswith("]"):
        value = value[1:-1]
    items = ("".join(groups).strip() for groups in _ITEM.findall(value))
    return [item for item in items if item]


def as_truth(value: str) -> bool:
    try:
        return _TRUTH[value.strip().lower()]
    except KeyError:
        raise ValueError("write true or false") from None


def scalar(value: str | int | list[str]) -> str:
    """`value` on one line, in a form that every YAML reader takes back unchanged."""
    if isinstance(value, str) and _PLAIN.fullmatch(value) and value.lower() not in _SPECIAL_WORDS:
        return value
    if isinstance(value, str) and re.fullmatch(r"[0-9a-f]{40,64}", value) and re.search("[acdf]", value):
        return value
    return _UNPRINTABLE.sub(_escaped, json.dumps(value, ensure_ascii=False))


def _escaped(match: re.Match[str]) -> str:
    code = ord(match[0])
    return "\\ufffd" if 0xD800 <= code <= 0xDFFF else f"\\u{code:04x}"
