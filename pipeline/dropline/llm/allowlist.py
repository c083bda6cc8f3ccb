"""Which requests from the sandbox may go on to a model.

A tool that the provider runs is a way to the internet, or to a bill that tokens do not show. So only the kinds that
are known to run in the sandbox pass.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

_LOCAL_TOOL = re.compile(
    r"function|custom|namespace|local_shell|apply_patch|computer(_use_preview)?|(bash|text_editor|memory|computer)_\d{8}"
)
_PLAIN_CHOICES = ("auto", "any", "none", "tool", "allowed_tools")
_REFERENCES = ("tool_reference", "tool_definition")
# These bring in tools, other models or stored settings without naming a tool.
_HOSTED_OPTIONS = (
    *("mcp_servers", "web_search_options", "search_parameters", "enable_search", "data_sources", "plugins"),
    *("container", "prompt", "preset", "models", "fallbacks", "background"),
)
# What is below these is the agent's own data, where "tools" may be any word.
_SCHEMAS = ("parameters", "input_schema", "output_schema", "schema")
_CALLS = {"tool_use": "input", "tool_search_call": "arguments"}


def validated_request(body: bytes, model: str | None) -> dict[str, Any]:
    """The request, which must be for `model` if one is given. Raises ValueError with the reason if it may not pass."""
    try:
        request = json.loads(body)
    except (ValueError, RecursionError):
        request = None
    if not isinstance(request, dict):
        raise ValueError("the request is not a JSON object")
    # Some servers read a key whatever its case.
    named = [value for key, value in request.items() if key.casefold() == "model"] or [None]
    # Claude Code takes the suffix as a setting of its own.
    if model and any(name not in (model, model.removesuffix("[1m]")) for name in named):
        raise ValueError(f'only the model "{model}" may be called')
    for key, value in request.items():
        if value and key.casefold() in _HOSTED_OPTIONS:
            raise ValueError(f'"{key}" would run at the provider, and only plain model calls pass')
    for tool in _tools_in(request):
        if not _runs_in_sandbox(tool):
            kind = tool.get("type", next(iter(tool), "")) if isinstance(tool, dict) else tool
            raise ValueError(
                f'the tool "{str(kind)[:60]}" is not known to run in the sandbox, so it would run at the provider'
            )
    return request


def _tools_in(value: object) -> Iterator[object]:
    """Every tool that is defined or chosen, at any depth."""
    if isinstance(value, list):
        for item in value:
            yield from _tools_in(item)
    if not isinstance(value, dict):
        return
    kind = str(value.get("type"))
    for written, inner in value.items():
        key = written.casefold()
        if inner is None or key in _SCHEMAS or key == _CALLS.get(kind):
            continue
        is_choice = key == "tool_choice" and isinstance(inner, dict) and inner.get("type") not in _PLAIN_CHOICES
        if key == "tools":
            yield from inner if isinstance(inner, list) else [inner]
        elif is_choice or (kind, key) in (("tool_addition", "tool"), ("tool_definition", "definition")):
            yield inner
        yield from _tools_in(inner)


def _runs_in_sandbox(tool: object) -> bool:
    if not isinstance(tool, dict) or any(key != "type" and key.casefold() == "type" for key in tool):
        return False
    kind = tool.get("type")
    if kind is None:
        return "name" in tool and "input_schema" in tool  # how Anthropic's API writes a function
    if kind == "tool_search":
        return tool.get("execution") == "client"
    if kind == "shell":
        environment = tool.get("environment")
        return isinstance(environment, dict) and environment.get("type") == "local"
    return kind in _REFERENCES or bool(_LOCAL_TOOL.fullmatch(str(kind)))
