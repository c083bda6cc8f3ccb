"""Pieces of the JSON schemas that a model's replies must fit."""

from typing import Any


def closed(properties: dict[str, Any]) -> dict[str, Any]:
    """An object with all of these properties and no other."""
    return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}
