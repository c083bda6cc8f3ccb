"""Triage: a model scores a candidate, and this decides."""

import hashlib
from collections.abc import Mapping
from typing import Any, Literal, get_args

import msgspec

from dropline.config.features import Level, Rule, Threshold, TriageSettings
from dropline.llm.replies import closed_object
from dropline.task.record import Verdict
from dropline.util.text import one_line

LEVELS: tuple[Level, ...] = get_args(Level)
_SHORTEST_QUOTE = 8  # characters, unless the whole message is shorter


class Flawed(ValueError):
    """`note` names its wording in prompts/triage/flaws.md."""

    def __init__(self, note: str, detail: object = "") -> None:
        super().__init__(note, detail)
        self.note, self.detail = note, one_line(str(detail))


class _Scores(msgspec.Struct):
    relevance: Level
    risk: Level
    rules: dict[str, bool]
    quote: str


def schema(rules: Mapping[str, Rule]) -> dict[str, Any]:
    level = {"type": "string", "enum": [*LEVELS]}
    verdicts = closed_object({name: {"type": "boolean"} for name in rules})
    return closed_object(
        {"quote": {"type": "string", "maxLength": 200}, "relevance": level, "risk": level, "rules": verdicts}
    )


def read_verdict(answer: object, message: str, settings: TriageSettings) -> Verdict:
    """Raises `Flawed` unless the answer is complete and its quote is real."""
    try:
        scores = msgspec.convert(answer, _Scores)
    except msgspec.ValidationError as error:
        raise Flawed("off_schema", error) from None
    rules = settings.enabled_rules
    missing = [name for name in rules if name not in scores.rules]
    if missing:
        raise Flawed("verdict_missing", missing[0])
    quote, whole = _normalised(scores.quote), _normalised(message)
    if quote not in whole or len(quote.encode(errors="replace")) < min(_SHORTEST_QUOTE, len(whole)):
        raise Flawed("false_quote")
    matched = tuple(name for name in rules if scores.rules[name])
    ruling = rule_on(scores.relevance, scores.risk, matched, settings.threshold)
    return Verdict(scores.relevance, scores.risk, matched, quote[:400], ruling, terms_of_all(rules))


def rule_on(
    relevance: Level, risk: Level, matched: tuple[str, ...], limit: Threshold
) -> Literal["accept", "doubt", "noise"]:
    is_relevant = LEVELS.index(relevance) >= LEVELS.index(limit.relevance)
    if matched and is_relevant and LEVELS.index(risk) <= LEVELS.index(limit.risk):
        return "accept"
    return "noise" if relevance == "low" else "doubt"


def terms_of(rule: Rule) -> str:
    return hashlib.sha256(msgspec.json.encode([_normalised(rule.text), rule.silent, rule.scope])).hexdigest()[:12]


def terms_of_all(rules: Mapping[str, Rule]) -> dict[str, str]:
    return {name: terms_of(rule) for name, rule in rules.items()}


def _normalised(text: str) -> str:
    return " ".join(text.split())
