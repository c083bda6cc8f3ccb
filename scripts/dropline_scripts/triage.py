"""Judge candidates: triggers that were admitted although nobody asked. An operator's file is never one.

Moves: none while no channel can admit a candidate.
"""

from dropline.folders import GATED
from dropline.running.script import Script


class Triage(Script):
    name = "triage"
    folders = (GATED,)
    unhurried = True
