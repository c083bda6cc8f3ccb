"""A report's links to files under state/. They are relative, so they depend on how deep the task's file lies."""

import re

from dropline.folders import ARCHIVE
from dropline.home import Place

QUEUE_DEPTH = 2  # a record holds its report as it reads in queues/FOLDER/

_FENCE_OR_LINK = re.compile(r"^(`{3,})\w*\r?\n.*?^\1\r?$|\]\((?:\.\./)+state/", re.MULTILINE | re.DOTALL)


def link(label: str, path_from_home: str) -> str:
    return f"[{label}]({'../' * QUEUE_DEPTH}{path_from_home})"


def depth_of(place: Place) -> int:
    return 1 + place.name.count("/") if place.folder is ARCHIVE else QUEUE_DEPTH


def at_depth(report: str, depth: int = QUEUE_DEPTH) -> str:
    """What is fenced is foreign text, and stays as it is."""
    if "](../" not in report:
        return report
    return _FENCE_OR_LINK.sub(lambda found: found[0] if found[1] else f"]({'../' * depth}state/", report)
