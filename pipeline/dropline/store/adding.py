"""Make a task's file from a request, and put it in a folder, whole and in one step."""

import os
from collections.abc import Mapping
from contextlib import suppress

from dropline import fs, limits, names
from dropline.config import Config
from dropline.errors import BadText
from dropline.folders import QUEUES, Folder
from dropline.home import Home, Place
from dropline.task import document as documents
from dropline.task import header as headers
from dropline.task.header import Value
from dropline.task.record import FORMAT, Record, new_id
from dropline.task.request import options_of, origin_of, title_of

_NAME_BYTES = 48


def task_file(request: str, keys: Mapping[str, Value], config: Config) -> tuple[str, bytes]:
    """The file's name and content. Raises `BadText` for a task that the gate would fail."""
    content = with_keys(request, keys)
    if len(data := content.encode()) > limits.REQUEST_BYTES:
        raise BadText(f"the request is larger than {limits.REQUEST_BYTES // limits.MIB} MiB. Shorten it.")
    document = documents.parse(content)
    record = Record(new_id(), FORMAT, 0, origin=origin_of(document))
    options_of(document, record, config)
    return name_for(title_of(document, record)), data


def with_keys(request: str, keys: Mapping[str, Value]) -> str:
    """The request with these keys in its header, where they replace any that it had."""
    if not (given := {key: value for key, value in keys.items() if value}):
        return request
    header, body = headers.split(request)
    if not header.entries and headers.unclosed(request):
        raise BadText("the header never ends. Add a line `---` after its last key.")
    return header.render(given) + body


def name_for(title: str) -> str:
    stem = names.slug(title.lower().replace("_", " "), _NAME_BYTES, most_words=8)
    return f"{stem.rstrip('-') or 'task'}.md"


def drop(home: Home, folder: Folder, name: str, data: bytes) -> Place:
    """The file gets a name that no open task has, so that the name alone finds it from then on."""
    home.create()
    draft = home.state / f".drop-{os.getpid()}.tmp"
    try:
        fs.write(draft, data)
        fs.sync([draft])
        for free in names.with_suffixes(name, "new"):
            if not any(os.path.lexists(home.path(Place(queue, free))) for queue in QUEUES):
                with suppress(FileExistsError):
                    fs.rename_new(draft, home.path(place := Place(folder, free)))
                    fs.sync([home.folders[folder]])
                    return place
        raise AssertionError("the names never run out")
    finally:
        draft.unlink(missing_ok=True)
