"""What `fetch` remembers of a channel, in state/channels/. It is saved only once the trigger files are on disk."""

from contextlib import suppress

import msgspec

from dropline import fs, jsonfiles
from dropline.channels.health import folder_of
from dropline.home import Home


class Page(msgspec.Struct, frozen=True):
    etag: str
    next: str = ""
    newest: float = 0
    gist: str = ""  # what is needed of an answer even when it has not changed


class Memory(msgspec.Struct):
    slug: str
    start: float  # nothing older is taken unasked; these times are on GitHub's clock
    cursors: dict[str, float] = {}
    pages: dict[str, Page] = {}  # by URL
    seen: dict[str, float] = {}  # the events that an overlapping window may list again, with their times


def load(home: Home, name: str, slug: str) -> Memory | None:
    if memory := jsonfiles.load(folder_of(home) / f"{name}.json", Memory):
        return memory if memory.slug == slug else None
    # The start alone is enough to lose nothing: all since then is listed again, and the records tell what is new.
    with suppress(OSError, ValueError):
        of, start = (folder_of(home) / f"{name}.start").read_text().split()
        return Memory(slug, float(start)) if of == slug else None
    return None


def save(home: Home, name: str, memory: Memory) -> None:
    for suffix, data in (("start", f"{memory.slug} {memory.start}\n".encode()), ("json", msgspec.json.encode(memory))):
        path = folder_of(home) / f"{name}.{suffix}"
        if not path.exists() or path.read_bytes() != data:
            fs.replace(path, data)
