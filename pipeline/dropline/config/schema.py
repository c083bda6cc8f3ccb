"""The JSON Schema of dropline.yaml, for editors.

Each settings Struct is mirrored by one that has its keys as people write them, short forms included, and msgspec makes
the schema of those. It knows keys and types. Whether the values fit each other is judged when the file is loaded.
"""

import functools
import operator
import types
import typing
from collections.abc import Iterable, Iterator
from importlib.resources import files
from typing import Annotated, Any, Literal, Union

import msgspec
import yaml
from msgspec import Meta

from dropline.config import plugins
from dropline.config.core import Command, Config
from dropline.config.values import HomePath
from dropline.util.clock import Duration

FILE_NAME = "dropline.schema.json"

_DRAFT = "http://json-schema.org/draft-07/schema#"  # the newest that every YAML editor knows
_TEXT = str | float  # as in `base: 2.0`, which needs no quotes
_WRITTEN: dict[type, Any] = {
    str: _TEXT,
    HomePath: _TEXT,
    Command: list[_TEXT] | str,
    Duration: Annotated[str, Meta(pattern="^[0-9.][0-9. a-zA-Z]*$")] | Annotated[float, Meta(ge=0)],
}


def as_json() -> bytes:
    _, sections = msgspec.json.schema_components([_mirror(Config)], ref_template="#/definitions/{name}")
    for section in sections.values():
        del section["title"]  # a class's name, which editors would show
        if kind := section["properties"].get("kind"):  # a tag, which msgspec always requires and never describes
            kind["description"] = "Which kind this is. Its other keys depend on that."
            if kind["enum"] == ["builtin"]:
                section["required"].remove("kind")
    whole = {"$schema": _DRAFT, **sections.pop("Config"), "title": "dropline.yaml", "definitions": sections}
    return msgspec.json.format(msgspec.json.encode(whole), indent=2) + b"\n"


def _as_written(annotation: Any) -> Any:
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (Union, types.UnionType):
        return _any_of(map(_as_written, inner))
    if origin is Annotated:
        return Annotated[_as_written(inner[0]), *inner[1:]]
    if origin is dict:
        return dict[str, _as_written(inner[1])]  # type: ignore[misc]
    if origin is tuple:
        return list[_TEXT] | _TEXT  # a list of one needs no brackets
    if plugins.is_family(annotation):
        mirrors = dict(_kinds_of(annotation))
        return _any_of([Literal[*mirrors], *mirrors.values()])
    if getattr(annotation, "__struct_fields__", ()):
        mirror = _mirror(annotation)
        has_short_form = sum(field.required for field in msgspec.structs.fields(annotation)) == 1  # `app: URL`
        return mirror | str if has_short_form else mirror
    return _WRITTEN.get(annotation, annotation)


def _kinds_of(family: Any) -> Iterator[tuple[str, Any]]:
    for name in plugins.names(family):
        try:
            settings: Any = plugins.load(family, name)
        except ValueError:
            continue  # a broken package is reported to those whose configuration names it
        yield name, _mirror(settings, name)


def _any_of(choices: Iterable[Any]) -> Any:
    return functools.reduce(operator.or_, choices)


@functools.cache
def _mirror(struct: Any, kind: str | None = None) -> Any:
    meanings = {key: text for base in struct.mro()[::-1] for key, text in _meanings().get(base.__name__, {}).items()}
    fields = [
        (
            field.name,
            Annotated[
                _as_written(field.type), Meta(description=meanings.get(field.name), extra_json_schema=_hint(field))
            ],
            msgspec.NODEFAULT if field.required else msgspec.UNSET,
        )
        for field in msgspec.structs.fields(struct)
        if not (kind and field.name == "kind")
    ]
    tag_field = "kind" if kind else None
    return msgspec.defstruct(
        struct.__name__,
        fields,
        module=struct.__module__,
        kw_only=True,
        forbid_unknown_fields=True,
        tag=kind,
        tag_field=tag_field,
    )


def _hint(field: msgspec.structs.FieldInfo) -> dict[str, Any]:
    """Its default, if that is worth showing. A duration's is in seconds."""
    default = field.default
    if isinstance(default, Duration):
        return {"default": f"{default:.10g}s"}
    is_plain = isinstance(default, (int, float, str, tuple)) and default not in ("", ())
    return {"default": str(default) if isinstance(default, str) else default} if is_plain else {}


@functools.cache
def _meanings() -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = yaml.safe_load(files(__package__).joinpath("meanings.yaml").read_bytes())
    return found
