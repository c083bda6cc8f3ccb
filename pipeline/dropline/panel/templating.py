"""The templates. Every value is escaped, and its invisible characters are spelled out."""

import re
import time
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup, escape

from dropline.panel import diffs
from dropline.util import clock
from dropline.util.text import counted, ends_of, visible


def environment() -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.PackageLoader("dropline.panel"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: visible(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    made.filters |= {
        "age": _age,
        "brief": lambda text: re.sub(r"\n\s*\n", "\n", text[:600]),  # a card has three lines, and none to spare
        "counted": counted,
        "ends": ends_of,
        "local": lambda moment: time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment)),
        "number": lambda value: f"{value:,.0f}" if value >= 100 else f"{value:.3g}",
        "patch": diffs.parse,
        "query": lambda values: "?" + urlencode({key: value for key, value in values.items() if value}),
        "short": _short,
        "stamp": clock.stamp,
        "with_code": _with_code,
    }
    made.tests["web"] = lambda url: bool(re.match(r"https?://", url))
    return made


def _age(moment: float) -> str:
    seconds = time.time() - moment
    return "just now" if seconds < 60 else f"{'1m' if seconds < 120 else clock.span(seconds)} ago"


def _short(value: float) -> str:
    size, unit = next((each for each in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if value >= each[0]), (1, ""))
    return f"{value / size:g}{unit}"


def _with_code(sentence: str) -> Markup:
    """Dropline's messages put commands between backticks."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(visible(sentence)))))
