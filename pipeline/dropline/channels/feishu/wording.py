"""Between the `content` of a Feishu message and plain text."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dropline.text import fenced


@dataclass
class Content:
    words: str = ""
    files: list[tuple[str, str, str]] = field(default_factory=list)  # name, key, and "image" or "file"
    unreadable: str = ""  # its kind, if that cannot be put into words


def content_for(text: str) -> str:
    """A rich text's `text` element is shown as it is. A text message would have <at> and other tags obeyed."""
    return json.dumps({"zh_cn": {"content": [[{"tag": "text", "text": text}]]}}, ensure_ascii=False)


def read(kind: str, content: str, names: Mapping[str, str]) -> Content:
    """`names` says what to write for each mention's key, such as @_user_1."""
    found = Content()
    try:
        body = json.loads(content)
        if kind == "text":
            found.words = re.sub(r"@_(?:user_\d+|all)", lambda key: _mention(key[0], names), body["text"])
        elif kind in ("post", "interactive"):
            body = next((each for each in body.values() if isinstance(each, dict) and "content" in each), body)
            rows = body.get("content") or body.get("elements") or []
            lines = ["".join(_element(each, names, found) for each in row) for row in rows]
            found.words = "\n".join([body.get("title") or "", *lines])
        elif kind in ("image", "file", "media", "audio"):
            _element(body | {"tag": "img" if kind == "image" else "media"}, names, found)
        elif kind not in ("sticker", "system"):
            found.unreadable = kind or "unknown"
    except (ValueError, LookupError, TypeError, AttributeError):
        found.unreadable = kind or "unknown"
    found.words = found.words.strip()
    return found


def _element(element: dict[str, Any], names: Mapping[str, str], found: Content) -> str:
    text = str(element.get("text") or "")
    match element.get("tag"):
        case "at":
            return _mention(element.get("user_id", ""), names)
        case "a" if (target := element.get("href", "")) and re.sub("^https?://", "", target) != text != target:
            return f"{text} ({target})"
        case "code_block":
            return f"\n{fenced(text, '')}"
        case "emotion":
            return f":{element.get('emoji_type', '').lower()}:"
        case "img":
            found.files.append(("image.png", element["image_key"], "image"))
        case "media":
            found.files.append((element.get("file_name") or "", element["file_key"], "file"))
    return text


def _mention(key: str, names: Mapping[str, str]) -> str:
    return f"@{names[key]}" if key in names else "@all" if key in ("@_all", "all") else key
