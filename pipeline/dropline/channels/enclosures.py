"""Save the files that came with a message, within the channel's limits and under names that are only names."""

import re
import time
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from dropline import fs
from dropline.channels.settings import ChannelSettings
from dropline.errors import DroplineError, Transient
from dropline.limits import MIB
from dropline.text import one_line

_NAME_BYTES = 100
_PATIENCE = 300  # seconds after which a message goes on without a file that cannot be downloaded


@dataclass(frozen=True)
class Attachment:
    """`content` may be a download, which is told the limit and need read no more than one byte past it."""

    name: str
    content: bytes | Callable[[int], bytes]
    size: int = 0  # as announced, so that a large file is not even asked for


def safe_name(name: str, taken: Sequence[str] = ()) -> str:
    """No folder, no hidden file, nothing that a shell or an option parser reads, and none of `taken` in any case."""
    last = re.split(r"[/\\]", unicodedata.normalize("NFC", name[-1000:]))[-1]
    plain = re.sub(r"[^\w.-]+", "_", last).strip("._-") or "file"
    stem, dot, ending = plain.rpartition(".") if re.search(r"\.\w{1,10}$", plain) else (plain, "", "")
    stem = stem.encode()[:_NAME_BYTES].decode(errors="ignore")
    used = {each.casefold() for each in taken}
    numbered = (f"{stem}{f'-{number}' * (number > 1)}{dot}{ending}" for number in range(1, len(used) + 2))
    return next(each for each in numbered if each.casefold() not in used)


def save(
    folder: Path, attachments: Sequence[Attachment], settings: ChannelSettings, said_at: float
) -> tuple[list[str], list[str]]:
    """The names saved, and those left out and why. Raises `Transient` while a download is worth another try."""
    saved: list[str] = []
    left_out: list[str] = []
    for attachment in attachments:
        try:
            if len(saved) >= settings.attachments:
                raise DroplineError(f"at most {settings.attachments} are kept")
            data = _content_of(attachment, settings.attachment_mb)
        except DroplineError as error:
            if isinstance(error, Transient) and time.time() < said_at + _PATIENCE:
                raise
            left_out.append(f"{safe_name(attachment.name)} ({one_line(str(error), 200).rstrip('.')})")
        else:
            saved.append(safe_name(attachment.name, saved))
            fs.write(folder / saved[-1], data)
    if saved:
        fs.sync([*(folder / name for name in saved), folder, folder.parent, folder.parent.parent])
    return saved, left_out


def _content_of(attachment: Attachment, most_mb: int) -> bytes:
    if attachment.size <= (most := most_mb * MIB):
        data = attachment.content if isinstance(attachment.content, bytes) else attachment.content(most)
        if len(data) <= most:
            return data
    raise DroplineError(f"larger than {most_mb} MB")
