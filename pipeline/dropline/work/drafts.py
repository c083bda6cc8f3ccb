"""Follow-up tasks that an agent proposes. Each waits in 0-held for a person, with no more than its parent's grant."""

import os
import re
from contextlib import suppress

from dropline import fs, names
from dropline.folders import HELD
from dropline.home import Place
from dropline.line import Line
from dropline.store import records
from dropline.task.header import Header
from dropline.task.record import Record, new_id
from dropline.text import one_line, visible

SOURCE = "agent"
MOST_A_ROUND = 5


def propose(line: Line, parent: Record, title: str, text: str) -> str:
    """The draft's id, or nothing once the round has had its share. A repeat, as after a crash, makes no second one."""
    title = one_line(title, 120)
    for number in range(MOST_A_ROUND):
        task_id = new_id(f"{SOURCE}\0{parent.id}\0{parent.round}\0{number}")
        if not (taken := records.load(line.home, task_id)):
            return _hold(line, parent, task_id, title, f"{title}\n\n{visible(text).strip()}\n")
        if taken.origin and taken.origin.event == f"{parent.id}: {title}":
            return task_id
    return ""


def _hold(line: Line, parent: Record, task_id: str, title: str, words: str) -> str:
    header = Header().render({"source": SOURCE, "event": f"{parent.id}: {title}", "sender": parent.id})
    name = "-".join(re.findall(r"\w+", title.lower())[:8])[:60] or "draft"
    with line.ledger.lock():
        fs.write(draft := line.home.swap / f".{os.getpid()}.draft", (header + words).encode())
        for place in (Place(HELD, each) for each in names.with_suffixes(f"{name}.md", task_id)):
            with suppress(FileExistsError):
                fs.rename_new(draft, line.home.path(place))
                break
        advice = "Move this file to 1-inbox to have it worked on, or delete it."
        reason = f"proposed by the agent of task {parent.id}"
        facts = {"id": task_id, "inherits": parent.grant, "asked_by": f"the agent of {parent.id}"}
        line.ledger.apply(line.ledger.read(place).hold("draft", reason, advice, **facts))
    return task_id
