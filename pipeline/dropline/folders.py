"""The folders of a home. task/states.py says how a task moves through them."""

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
