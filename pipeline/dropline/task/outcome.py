"""How an agent says that its run ended."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["done", "answer", "question", "nothing", "handback", "failed"]


@dataclass(frozen=True)
class Outcome:
    """A claim. Code decides from the diff and the checks whether it holds."""

    status: Status
    summary: str
    plan: str = ""
    subject: str = ""  # a proposed first line for the commit message
