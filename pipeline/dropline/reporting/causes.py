"""What failures have in common, once the words that are one ticket's own are taken out. Pure."""

import re

_LEAD = re.compile(r"^(gave up after \d+ attempts?: |(\d-\w+/)?[^/:`]*\.(?i:md|markdown|txt)(, line \d+)?: )+")
_KINDS = {
    r"^the agent gave up\b": "the agent gave up",
    r" is outside the scope \(": "the change went outside its scope",
    r" is protected$": "the change touched a protected path",
    r" holds a secret\b": "the change holds a secret, or something shaped like a token",
    r" still has conflict markers$": "the change still has conflict markers",
    r"^the task's verify `": "the task's own verify failed",
}
# Commits, times, durations and quoted words. Plain numbers stay, since HTTP 401 and HTTP 500 are different causes.
_OWN = re.compile(
    r"\b(?=[a-f]*\d)[0-9a-f]{7,64}\b|\b\d{4}-\d\d-\d\dT[\d:]+Z|\b\d+(\.\d+)?(ms|s|m|h|d)\b|\b\d{5,}\b|\"[^\"]*\""
)
# A server's error body, which may have been cut off, and the fields in which servers explain it, the best first.
_BODY = re.compile(r"(?<=answered \d{3} \()\[?\s*\{.*?(?:[}\]]|\.\.\.)(?=\)\.|$)")
_FIELDS = [rf'"{name}":\s*"((?:[^"\\]|\\.)+)' for name in ("message", "detail", "error", "code", "type")]


def cause_of(reason: str, task_id: str = "") -> str:
    reason = _BODY.sub(_gist, _LEAD.sub("", reason))
    for pattern, kind in _KINDS.items():
        if re.search(pattern, reason):
            return kind
    return _OWN.sub("...", reason.replace(task_id, "...") if task_id else reason) or "no reason is on record"


def _gist(body: re.Match[str]) -> str:
    """The server's own words. Those with a digit are counts, waits and request ids, which differ from call to call."""
    said = next((found[1] for field in _FIELDS if (found := re.search(field, body[0]))), "...")
    return re.sub(r"\b[\w.-]*\d[\w-]*", "...", said.replace('\\"', '"').replace("\\n", " "))
