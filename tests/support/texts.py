"""Hypothesis strategies for text that is hard on the parsers, and the means to read a task without a home."""

from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from dropline import config
from dropline.task import document, render, request
from dropline.task.record import FORMAT, Input, Record
from planting import changed

ID = "abcd2345"
LOG_LINE = "- 2026-01-02T03:04:05Z gate: 1-inbox -> 2-gated"
CONFIG_TEXT = "repos:\n  app: /app\n  lib: /lib\nagents:\n  default: {kind: command, run: [sh]}\n"
CONFIG = config.parse(CONFIG_TEXT, Path("/home"))

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


def record_for(parsed, **facts):
    return changed(Record(ID, FORMAT, 0), **({"origin": request.origin_of(parsed), "asked_by": "operator"} | facts))


def wishes_in(text):
    parsed = document.parse(text)
    return request.options_of(parsed, record_for(parsed), CONFIG)


def stamped(text, record=None, before=None, notes=None):
    """The text after one step of the line."""
    parsed = document.parse(text)
    record = record or record_for(parsed)
    return render.stamp(parsed, before or record, record, [LOG_LINE], notes)


def said(text, kind="person"):
    return Input(kind, "alice", text, 0)


_LINES = [
    *("", "---", "---", "...", "----", " ---", "+++", "{", "```", "````", "~~~", "```text", "    code", "\t", "-->"),
    *("scope: [a]", "scope:", "- a", "  - b", "verify: |", "source: web", "repo: lib", "auto_approve: true"),
    *("Note: this", "scop: x", "format: 1", f"id: {ID}", "commit: 0", "asked_by: me", "#auto-approve", "# Title"),
    *("## Notes", "## Log", "## Conversation", document.NOTES_HINT, LOG_LINE, "<!--", "Plain words."),
    *(f"<!-- dropline {ID}: {name} -->" for name in ("conversation 1", "report", "notes", "log")),
]
_PIECES = [
    *"-:#[]{},\"'“”|>&*!?%@`\\~= \t\n\r\u00a0\u2028\x85\x1b\ufeff",
    "\n  ",
    ": ",
    "- ",
    "&a ",
    "*a",
    "<<: ",
    "a",
    "1",
]
_KEYS = ["repos", "app", "url", "scope", "verify", "protected", "agents", "run", "kind", "workers", "timeout", "title"]
_KEYS += ["repo", "priority", "after", "source", "auto_approve", "models", "price", "keep", "<<", "tags"]

_savable = st.characters(codec="utf-8", exclude_characters="\0")
_endings = st.sampled_from(["\n", "\n", "\n", "\r\n", "\r", ""])


def _joined(parts, most):
    return st.lists(parts, max_size=most).map("".join)


def _lines(choices, characters):
    return _joined(st.tuples(st.sampled_from(choices) | st.text(characters, max_size=12), _endings).map("".join), 12)


values = _joined(st.sampled_from(_PIECES) | st.text(_savable, max_size=3), 8)
# What an agent or a sender may write: anything, and they know the task's id.
foreign = _lines([*_LINES, "\0", "\udcff"], st.characters())
# What a person writes before the task has an id.
own = _lines([line for line in _LINES if ID not in line], _savable)
files = st.tuples(st.sampled_from(["", "---\n", "\n---\r\n", "---\ntags: a\n---\n"]), own).map("".join)
_pairs = st.tuples(st.sampled_from(["", "", "  ", "    ", "\t"]), st.sampled_from(_KEYS), values)
mappings = _joined(_pairs.map(lambda pair: "{}{}: {}\n".format(*pair)), 5)
configs = st.tuples(st.sampled_from(["", CONFIG_TEXT, "repos:\n  app:\n    url: /a\n"]), mappings).map("".join)
tasks = files | foreign.map(lambda text: f"---\nformat: 1\nid: {ID}\n{text}") | mappings.map("---\n{}---\nDo.\n".format)
