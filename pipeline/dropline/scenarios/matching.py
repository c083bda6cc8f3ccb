"""Whether an issue is one that was found before. The newcomer is told of none, so its words differ each time."""

import math
import re
from collections.abc import Mapping, Sequence

from dropline.scenarios.report import Issue

SURE, LIKELY, POSSIBLE = 0.75, 0.45, 0.15
_WEIGHTS = {"title": 0.3, "reproduction": 0.25, "expected": 0.15, "actual": 0.3}
_FILLER = frozenset(
    re.findall(
        r"\w+",
        "a an and are as at be but by do does for from has have i if in is it its no not of on or run should so that "
        "the then there this to was when which with",
    )
)
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # scripts that put no space between words


def likeness(one: Issue, other: Issue) -> float:
    """From 0 to 1: the words that each part shares with the other's. The same title is at least `SURE`."""
    parts = [(weight, _words(getattr(one, key)), _words(getattr(other, key))) for key, weight in _WEIGHTS.items()]
    parts = [(weight, ours, theirs) for weight, ours, theirs in parts if ours or theirs]
    shared = sum(weight * len(a & b) / math.sqrt(len(a) * len(b)) for weight, a, b in parts if a and b)
    score = shared / sum(weight for weight, _, _ in parts) if parts else 0
    return SURE + (1 - SURE) * score if _folded(one.title) == _folded(other.title) else score


def is_repeat(one: Issue, other: Issue) -> bool:
    """Within one report. Anything less alike was meant as two issues."""
    return all(_folded(getattr(one, key)) == _folded(getattr(other, key)) for key in ("title", "reproduction"))


def scores(issues: Mapping[int, Issue], known: Mapping[str, Sequence[Issue]]) -> dict[tuple[int, str], float]:
    """Each issue against each finding, by the nearest of the wordings that the finding has had."""
    return {
        (number, finding): max(likeness(issue, each) for each in wordings)
        for number, issue in issues.items()
        for finding, wordings in known.items()
    }


def pair(scored: Mapping[tuple[int, str], float], least: float) -> dict[int, str]:
    """The nearest first, and each issue and each finding at most once."""
    pairs: dict[int, str] = {}
    for (number, finding), score in sorted(scored.items(), key=lambda item: -item[1]):
        if score >= least and number not in pairs and finding not in pairs.values():
            pairs[number] = finding
    return pairs


def _folded(text: str) -> str:
    return " ".join(text.casefold().split()).rstrip(".")


def _words(text: str) -> set[str]:
    text = text[:2000].casefold()
    words = {word for word in re.findall(rf"[^\W_{_UNSPACED}]+", text) if word not in _FILLER}
    stems = {re.sub(r"(?<=\w{3})(?:ing|ed|es|e|s)$", "", word) for word in words}
    return stems | set(re.findall(rf"(?=([{_UNSPACED}]{{2}}))", text))
