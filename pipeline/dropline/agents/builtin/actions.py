"""The tools that the model may call: their arguments, and the schemas that describe them to a server."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, get_args

import msgspec
from msgspec import Meta, Struct

from dropline.agents.plans import Criterion, Mistake
from dropline.models.replies import Call, Message, load_json
from dropline.models.schemas import closed
from dropline.task.outcome import Status
from dropline_prompts import Prompts

Positive = Annotated[int, Meta(ge=1)]
Words = Annotated[str, Meta(min_length=1)]
JOB_SECONDS = 30 * 60
# Linux takes no argument over 128 KiB, and a character can be four bytes.
_ARGUMENT_CHARACTERS = 30_000


class Action(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Read(Action, frozen=True):
    path: str
    line: Positive = 1
    column: Positive = 1


class Search(Action, frozen=True):
    pattern: str
    path: str = "."


class Shell(Action, frozen=True):
    command: str
    seconds: Positive = JOB_SECONDS


class Wait(Action, frozen=True):
    pass


class Stop(Action, frozen=True):
    job: int


class Delegate(Action, frozen=True):
    brief: Words


class Propose(Action, frozen=True):
    title: Words
    text: Words


class Recall(Action, frozen=True):
    id: str = ""
    search: str = ""
    start: Annotated[int, Meta(ge=0)] = 0


class Plan(Action, frozen=True):
    criteria: Annotated[list[Criterion], Meta(min_length=1)]
    approach: str = ""


class Edit(Action, frozen=True):
    path: str
    old: Annotated[str, Meta(min_length=1)]
    new: str


class Create(Action, frozen=True):
    path: str
    content: str


class Finish(Action, frozen=True):
    status: Status
    summary: Words
    subject: str = ""


TOOLS: Mapping[str, type[Action]] = {
    kind.__name__.lower(): kind
    for kind in (Read, Search, Shell, Wait, Stop, Recall, Delegate, Plan, Edit, Create, Propose, Finish)
}
STATUSES: tuple[Status, ...] = get_args(Status)


def parse(call: Call, offered: Sequence[str]) -> Action:
    if call.name not in offered:
        raise Mistake("unknown_tool", names=offered)
    try:
        arguments = load_json(call.arguments)
        if isinstance(arguments, dict):  # models write null for an argument that they mean to leave out
            arguments = {name: value for name, value in arguments.items() if value is not None}
        action = msgspec.convert(arguments, TOOLS[call.name], strict=False)
    except (ValueError, msgspec.ValidationError) as error:
        raise Mistake("bad_arguments", problem=str(error)[:300]) from None
    for name in ("path", "pattern", "command"):
        value = getattr(action, name, "")
        if "\0" in value or len(value) > _ARGUMENT_CHARACTERS:
            raise Mistake("unpassable", argument=name, most=_ARGUMENT_CHARACTERS)
    for name in ("brief", "title", "text", "summary"):
        if getattr(action, name, "").isspace():
            raise Mistake("blank", argument=name)
    return action


def describe_tools(prompts: Prompts, names: Iterable[str]) -> dict[str, str]:
    return {name: prompts.render("worker/tools", tool=name) for name in names}


def native_tools(prompts: Prompts, names: Iterable[str]) -> list[Message]:
    return [
        {"type": "function", "function": {"name": name, "description": text, "parameters": _parameters(name)}}
        for name, text in describe_tools(prompts, names).items()
    ]


def reply_schema(names: Iterable[str], statuses: Iterable[Status], quotes: Sequence[str]) -> dict[str, Any]:
    """One call as a JSON reply, for a server without native tool calls."""
    choices = []
    for name in names:
        arguments = _parameters(name)
        if name == "finish":
            arguments["properties"]["status"] = {"type": "string", "enum": list(statuses)}
        if name == "plan" and quotes:
            criteria = arguments["properties"]["criteria"]
            criteria["items"]["properties"]["quote"]["enum"] = list(quotes)
            criteria["maxItems"] = len(quotes)  # or a weak model repeats one until it is cut off
        choices.append(closed({"tool": {"type": "string", "enum": [name]}, "arguments": arguments}))
    return {"anyOf": choices}


@functools.cache
def _components(name: str) -> tuple[tuple[dict[str, Any], ...], dict[str, Any]]:
    return msgspec.json.schema_components([TOOLS[name]], ref_template="{name}")


def _parameters(name: str) -> dict[str, Any]:
    """Written out in full and with every type named, because many servers follow no `$ref`."""
    (root,), definitions = _components(name)

    def plain(node: dict[str, Any]) -> dict[str, Any]:
        node = definitions[node["$ref"]] if "$ref" in node else node
        node = {"type": "string"} | {key: value for key, value in node.items() if key not in ("title", "default")}
        if "items" in node:
            node["items"] = plain(node["items"])
        if "properties" in node:
            node["properties"] = {key: plain(value) for key, value in node["properties"].items()}
            node["additionalProperties"] = False
        return node

    return plain(root)
