"""Strangers' messages refused a second by a running line, against rewriting and moving the same files bare."""

import os
import time
from itertools import count
from statistics import median

from chat import Chat
from dropline.util import fs
from dropline_scripts.gate import Gate
from figures import Figure, number
from homes import until

MESSAGES = 5_000
_events = count()


def measure(rig):
    home = rig.home()
    chat = Chat(home)
    home.start()
    home.wait_for(chat.say("mallory", "Hello."), "archive")
    line, floor = [], []
    for _ in range(3):
        floor.append(_bare(flood(rig, "mallory", MESSAGES), rig.folder()))
        paths = flood(rig, "mallory", MESSAGES)
        began = time.monotonic()
        let_in(home, paths)
        until(lambda: _is_empty(home.queue("1-inbox")), "the inbox to empty", timeout=120)
        line.append(MESSAGES / (time.monotonic() - began))
        until(lambda: _is_empty(home.root / "state" / "swap"), "the line to tidy up", timeout=120)
    assert sum(event["note"].startswith("refused") for event in home.journal()) == 3 * MESSAGES + 1
    bare = f"{number(median(floor))} a second"
    yield Figure("Refusals", median(line), " a second", floor=bare)


def flood(rig, sender, messages):
    """The files of many messages, on the disk and ready to be renamed in."""
    folder, paths = rig.folder(), []
    for _ in range(messages):
        event = f"flood-{next(_events)}"
        header = f"source: chat\nevent: {event}\nthread: {event}\nsender: {sender}\n"
        paths.append(folder / f"{event}.md")
        paths[-1].write_text(f"---\n{header}---\n@bot Please have a look at the build.\n")
    os.sync()
    return paths


def let_in(home, paths):
    inbox = home.queue("1-inbox")
    for path in paths:
        os.rename(path, f"{inbox}/{path.name}")


def _is_empty(folder):
    with os.scandir(folder) as entries:
        return not any(entries)


def _bare(paths, archive):
    began = time.monotonic()
    for first in range(0, len(paths), Gate.batch):
        batch = paths[first : first + Gate.batch]
        for path in batch:
            (archive / path.name).write_bytes(path.read_bytes() + b"refused\n")
        fs.sync([archive / path.name for path in batch])
        for path in batch:
            path.unlink()
    return len(paths) / (time.monotonic() - began)
