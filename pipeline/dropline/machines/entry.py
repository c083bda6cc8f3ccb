"""Write a new machine into the text of dropline.yaml, and leave the rest of that text as it is."""

import json
import re
from collections.abc import Mapping

from dropline.home import Home
from dropline.util import fs
from dropline.util.errors import ConfigError
from dropline.util.text import lines_of

_SECTION = re.compile(r"[\"']?machines[\"']?\s*:\s*(?P<value>[^#]*?)\s*(?P<comment>#[^\r\n]*)?\s*", re.IGNORECASE)
_INDENTED = re.compile(r"([ \t]+)[^\s#]")


def with_entry(text: str, name: str, keys: Mapping[str, object]) -> str:
    pairs = ", ".join(f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items())
    entry, ending = f"{name}: {{{pairs}}}", "\r\n" if "\r\n" in text else "\n"
    lines = lines_of(text if text.endswith(("\n", "\r")) else text + ending)
    found = next(((at, match) for at, line in enumerate(lines) if (match := _SECTION.fullmatch(line))), None)
    if not found:
        at = max((n + 1 for n, line in enumerate(lines) if line.strip() not in ("", "---", "...", "```")), default=0)
        lines.insert(at, f"machines:{ending}")
    elif found[1]["value"] in ("", "{}", "~", "null"):
        at = found[0]
        if found[1]["value"]:
            lines[at] = f"machines: {found[1]['comment'] or ''}".rstrip() + ending
    else:
        raise ConfigError(f"dropline.yaml, line {found[0] + 1}: add `{entry}` there, then run this command again.")
    indents = (match[1] for line in (*lines[at:], *lines) if (match := _INDENTED.match(line)))
    lines.insert(at + 1, f"{next(indents, '  ')}{entry}{ending}")
    return "".join(lines)


def save_config(home: Home, text: str) -> None:
    """Through a link, if dropline.yaml is one, and with the mode and owner that it had."""
    target = home.config.resolve()
    fs.replace(target, text.encode(), like=target.stat())
