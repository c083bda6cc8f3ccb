"""A home as one tar file, and back again."""

import os
import re
import shutil
import tarfile
import zlib
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from dropline import fs
from dropline.config import Config, tree
from dropline.errors import ConfigError, DroplineError
from dropline.formats import FORMAT, NewerFormat
from dropline.home import CONFIG_NAME, Home
from dropline.store import journal
from dropline.store.outbox import Outbox, Receipt
from dropline.text import one_line
from dropline.upkeep.snapshot import Snapshot

_FORMAT_KEY = "DROPLINE.format"
_STAGE = "backing-up"
# What is made again, or belongs to the processes of one host; and earlier backups, and a checkout's hidden folders.
_LEFT_OUT = re.compile(
    rf"state/(indexes|locks|mirrors|swap|workspaces|trash|intent\.json|lease\.json|service\.env|{_STAGE})|\.[^/]*|[^/]*\.(tar\.gz|tgz)(\.part)?"
)


def write(home: Home, config: Config, target: Path) -> list[str]:
    """Returns what a person may expect in it and is not: secrets' files, and links."""
    secrets = {os.path.relpath(os.path.realpath(path), home.root) for path in tree.secret_files(config)}
    own = os.path.relpath(target.resolve(), home.root)
    stage, draft = home.state / _STAGE, target.with_name(f"{target.name}.part")
    snapshot = Snapshot(home, stage, lambda path: not (_LEFT_OUT.fullmatch(path) or path in secrets or path == own))
    home.create()
    with FileLock(home.locks / "backup.lock"):
        try:
            fs.remove_tree(stage)
            snapshot.take()
            draft.unlink(missing_ok=True)
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                options = {"pax_headers": {_FORMAT_KEY: str(FORMAT)}, "dereference": True, "compresslevel": 3}
                with tarfile.open(fileobj=file, mode="w:gz", **options) as tar:  # type: ignore[call-overload]
                    for path in sorted(stage.iterdir()):
                        tar.add(path, path.name)
            fs.sync([draft])
            os.replace(draft, target)
            fs.sync([target.parent])
        finally:
            draft.unlink(missing_ok=True)
            fs.remove_tree(stage)
    return sorted({*(path for path in secrets if not path.startswith("../")), *snapshot.not_plain})


def restore(source: Path, folder: Path) -> Home:
    """Only into an empty folder, which becomes a home with the last rename. So no running line is ever touched."""
    stage, is_new = folder / ".restoring", not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    if {path.name for path in folder.iterdir()} - {stage.name, "lost+found"}:
        raise ConfigError(f"{folder} is not empty, and nothing in it is overwritten. Name a new folder.")
    try:
        fs.remove_tree(stage)
        stage.mkdir()
        _unpack(source, stage)
        _prepare(Home(stage), source)
        os.sync()
        for path in sorted(stage.iterdir(), key=lambda path: path.name == CONFIG_NAME):
            path.rename(folder / path.name)
    finally:
        fs.remove_tree(stage)
        if is_new and not any(folder.iterdir()):
            folder.rmdir()
    return Home(folder)


def _unpack(source: Path, stage: Path) -> None:
    try:
        with tarfile.open(source, "r:gz") as tar:
            written_as = tar.pax_headers.get(_FORMAT_KEY, "")
            if not written_as.isdecimal():
                raise DroplineError(f"{source} was not written by `dropline backup`. Unpack it with tar.")
            if int(written_as) > FORMAT:
                raise NewerFormat(f"the backup {source}", int(written_as))
            for member in tar:
                _unpack_one(tar, member, stage)
            while tar.fileobj and tar.fileobj.read(1 << 16):  # the checksum comes last
                pass
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise DroplineError(f"{source} is damaged, or is no backup ({error}). Nothing was restored.") from None


def _unpack_one(tar: tarfile.TarFile, member: tarfile.TarInfo, stage: Path) -> None:
    if member.name.startswith("/") or ".." in member.name.split("/") or not (member.isdir() or member.isfile()):
        raise tarfile.TarError(f'"{one_line(member.name)}" is no plain file of a home')
    path = stage / member.name
    (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
    if content := tar.extractfile(member):
        with path.open("xb") as file:
            shutil.copyfileobj(content, file)
        path.chmod(member.mode & 0o777 | 0o400)
        os.utime(path, (member.mtime, member.mtime))


def _prepare(home: Home, source: Path) -> None:
    """The old home may have gone on after the backup, so each unsent message is first looked for outside."""
    home.create()
    home.state.chmod(0o700)
    outbox = Outbox(home)
    for message in outbox.waiting()[0]:
        with suppress(FileNotFoundError):
            if not (receipt := outbox.receipt(message)) or receipt.state == "waiting":
                outbox.note(Receipt("attempted", message, message.at))
    journal.remark(home, "restore", f"restored from {source.name}")
