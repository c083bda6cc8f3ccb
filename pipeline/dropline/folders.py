"""The folders, and the one table of the moves that scripts may make between them."""

from enum import StrEnum


class Folder(StrEnum):
    HELD = "0-held"
    INBOX = "1-inbox"
    GATED = "2-gated"
    ROUTED = "3-routed"
    WORKING = "4-working"
    DONE = "5-done"
    APPROVED = "6-approved"
    PUSHED = "7-pushed"
    ERROR = "8-error"
    ARCHIVE = "archive"


HELD, INBOX, GATED, ROUTED, WORKING, DONE, APPROVED, PUSHED, ERROR, ARCHIVE = Folder
QUEUES = tuple(folder for folder in Folder if folder is not ARCHIVE)

# A person may make any move, and `notice` answers it. Any script may also rewrite a file where it is, or move
# it to 0-held or 8-error.
MOVES: dict[str, dict[Folder, tuple[Folder, ...]]] = {
    "fetch": {**dict.fromkeys(QUEUES, (ARCHIVE,)), ARCHIVE: (DONE, PUSHED)},
    "gate": {INBOX: (GATED, APPROVED, ARCHIVE)},
    "triage": {GATED: (ARCHIVE,), HELD: (GATED,)},
    "route": {
        GATED: (ROUTED, DONE, PUSHED, ARCHIVE),
        HELD: (ROUTED,),
        DONE: (ROUTED,),
        APPROVED: (ROUTED, DONE),
        PUSHED: (ROUTED,),
        ERROR: (ROUTED,),
        ARCHIVE: (ROUTED, GATED),
    },
    "work": {
        ROUTED: (WORKING, INBOX),
        WORKING: (DONE, APPROVED, PUSHED, ROUTED, GATED, ARCHIVE),
        # What follows from a parent's fate.
        HELD: (ROUTED, DONE, PUSHED),
        **dict.fromkeys((DONE, APPROVED, PUSHED), (ROUTED,)),
    },
    "push": {APPROVED: (PUSHED, ROUTED)},
    "patrol": {WORKING: (ROUTED, ARCHIVE)},
    "archive": {PUSHED: (ARCHIVE,)},
}


def is_legal(script: str, source: Folder, target: Folder) -> bool:
    return target in (source, HELD, ERROR) or target in MOVES.get(script, {}).get(source, ())
