"""Times and durations as people read and write them."""

import re
import time

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_UNIT = r"ms|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?|rs?)?|d(?:ays?)?|w(?:eeks?)?"
_PART = re.compile(rf"(\d+(?:\.\d+)?|\.\d+)\s*({_UNIT}|)\s*")
_LONGEST = 36500 * _SECONDS["d"]  # the system's timers overflow not far beyond


class Duration(float):
    """Seconds, written as `90`, `500ms`, `30m`, `1h30m` or `7d`."""

    @classmethod
    def parse(cls, text: str) -> "Duration":
        text = text.strip().lower()
        parts = _PART.findall(text) if len(text) <= 30 else []
        if not parts or _PART.sub("", text) or (len(parts) > 1 and not all(unit for _, unit in parts)):
            raise ValueError("write a duration such as 500ms, 90s, 30m, 2h or 7d")
        seconds = sum(float(number) * _SECONDS["ms" if unit == "ms" else unit[:1] or "s"] for number, unit in parts)
        if seconds > _LONGEST:
            raise ValueError("write a duration of at most 36500d")
        return cls(seconds)


def stamp(moment: float | None = None) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


def span(seconds: float) -> str:
    """A duration, rounded to what a person wants to know."""
    for unit in "dhm":
        if seconds >= 2 * _SECONDS[unit]:
            return f"{seconds / _SECONDS[unit]:.0f}{unit}"
    return f"{seconds:.0f}s" if seconds >= 10 else f"{round(max(seconds, 0), 1):g}s"
