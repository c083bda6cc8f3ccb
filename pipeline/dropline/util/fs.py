"""The system calls that moving files safely rests on, and small typed JSON files."""

import ctypes
import errno
import fcntl
import os
import shutil
import signal
import stat
import subprocess
import sys
import threading
from collections.abc import Collection
from pathlib import Path
from typing import TypeVar

import msgspec

from dropline.util.errors import ConfigError

StrPath = str | Path
T = TypeVar("T")

_libc = ctypes.CDLL(None, use_errno=True)
_LINUX = sys.platform == "linux"
_NO_REPLACE, _EXCHANGE = (1, 2) if _LINUX else (4, 2)
_AT_FDCWD = -100
_SYNC_ALL_FROM = 32  # paths


def _rename(source: StrPath, target: StrPath, flag: int) -> None:
    old, new = os.fsencode(source), os.fsencode(target)
    failed = _libc.renameat2(_AT_FDCWD, old, _AT_FDCWD, new, flag) if _LINUX else _libc.renamex_np(old, new, flag)
    if failed:
        code = ctypes.get_errno()
        if code in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EXDEV):
            raise ConfigError(
                f"cannot swap {source} and {target} in one step ({os.strerror(code)}). Keep queues/, archive/ and "
                "state/ on one local file system, such as ext4, XFS, Btrfs or APFS."
            )
        raise OSError(code, os.strerror(code), os.fspath(source))


def exchange(one: StrPath, other: StrPath) -> None:
    _rename(one, other, _EXCHANGE)


def rename_new(source: StrPath, target: StrPath) -> None:
    """Unlike `os.rename`, this raises `FileExistsError` in place of replacing a file."""
    _rename(source, target, _NO_REPLACE)


def _is_being_written(descriptor: int) -> bool:
    """The kernel refuses a read lease while anyone has the file open for writing. Without leases, say no.

    Close the descriptor at once, which gives the lease up.
    """
    if not _LINUX:
        return False
    try:
        # A writer that arrives during the lease causes a signal. The default one kills; SIGURG is ignored.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return error.errno == errno.EAGAIN
    return False


def read(path: StrPath) -> bytes:
    return Path(path).read_bytes()


def read_plain(path: StrPath, most: int) -> tuple[bytes, os.stat_result, bool]:
    """Up to `most` bytes of a plain file, its status, and whether it is open for writing. Follows no link."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EISDIR, "not a plain file", os.fspath(path))
        return os.read(descriptor, min(status.st_size + 1, most)), status, _is_being_written(descriptor)
    finally:
        os.close(descriptor)


def _open(path: StrPath, flags: int) -> int:
    try:
        return os.open(path, flags | os.O_CREAT, 0o666)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return os.open(path, flags | os.O_CREAT, 0o666)


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def write(path: StrPath, data: bytes) -> None:
    """Write in place, making the folder if need be."""
    descriptor = _open(path, os.O_WRONLY)
    try:
        _write_all(descriptor, data)
        if os.lseek(descriptor, 0, os.SEEK_END) > len(data):
            os.ftruncate(descriptor, len(data))
    finally:
        os.close(descriptor)


def write_draft(path: StrPath, data: bytes, like: os.stat_result | None = None) -> None:
    """A new file, with the mode and owner of `like`."""
    try:
        descriptor = _open(path, os.O_WRONLY | os.O_EXCL)
    except FileExistsError:  # left by a crash, perhaps with a mode that forbids writing
        os.unlink(path)
        descriptor = _open(path, os.O_WRONLY | os.O_EXCL)
    try:
        _write_all(descriptor, data)
        status = os.fstat(descriptor)
        if like and like.st_mode != status.st_mode:
            os.fchmod(descriptor, stat.S_IMODE(like.st_mode) & 0o777 | stat.S_IRUSR)
        if like and (like.st_uid, like.st_gid) != (status.st_uid, status.st_gid):
            _try_chown(descriptor, like)
    finally:
        os.close(descriptor)


def _try_chown(descriptor: int, like: os.stat_result) -> None:
    """Only root may set the owner, and only a member the group."""
    owner = like.st_uid if os.geteuid() == 0 else -1
    try:
        os.fchown(descriptor, owner, like.st_gid)
    except PermissionError:
        return


def append_lines(path: StrPath, data: bytes) -> None:
    """A line that a crash or a full disk cut short is closed first, so that it spoils no other."""
    descriptor = _open(path, os.O_RDWR | os.O_APPEND)
    try:
        size = os.fstat(descriptor).st_size
        torn = size and os.pread(descriptor, 1, size - 1) != b"\n"
        _write_all(descriptor, b"\n" + data if torn else data)
    finally:
        os.close(descriptor)


def put(source: StrPath, target: StrPath) -> None:
    """Rename over whatever is there, making the target's folder if need be."""
    try:
        os.replace(source, target)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(source, target)


def replace(path: Path, data: bytes, *, durable: bool = True, like: os.stat_result | None = None) -> None:
    """Replace a file in one step. A cache need not be `durable`."""
    draft = path.with_name(f".{threading.get_native_id()}.tmp")  # the panel has threads
    try:
        write_draft(draft, data, like)
        if durable:
            sync([draft])
        os.replace(draft, path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    if durable:
        sync([path.parent])


def sync(paths: Collection[StrPath]) -> None:
    """Make files and folders durable.

    A large batch gets one flush of the file system. A stop would wait for seconds behind hundreds of single ones.
    """
    at_once = _LINUX and len(paths) >= _SYNC_ALL_FROM
    for path in paths:
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            continue
        try:
            if not at_once:
                os.fsync(descriptor)
            elif _libc.syncfs(descriptor):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), os.fspath(path))
            else:
                return
        finally:
            os.close(descriptor)


def remove_tree(path: Path) -> None:
    """Remove what an agent left, locked folders and absurd depths included, following no link."""
    if path.is_symlink() or path.is_file():
        path.unlink(missing_ok=True)
    try:
        shutil.rmtree(path, ignore_errors=True)
        is_left = path.exists()
    except RecursionError:
        is_left = True
    if is_left:
        subprocess.run(["chmod", "-R", "u+rwX", path], stderr=subprocess.DEVNULL, check=False)
        subprocess.run(["rm", "-rf", path], stderr=subprocess.DEVNULL, check=False)


def is_disk_fault(error: BaseException) -> bool:
    """A fault of the machine, which no task should be blamed for."""
    codes = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN)
    return isinstance(error, OSError) and error.errno in codes


def load_json(path: Path, kind: type[T], *, ignoring: type[OSError] = FileNotFoundError) -> T | None:
    """None for a file that is missing or damaged, whose reader starts afresh.

    Other faults of the disk are raised, since starting afresh over a sound file could do something twice.
    """
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (ignoring, msgspec.MsgspecError, UnicodeDecodeError):
        return None


def load_json_folder(folder: Path, kind: type[T], *, ignoring: type[OSError] = FileNotFoundError) -> list[T]:
    """In the order of their names."""
    found = (load_json(path, kind, ignoring=ignoring) for path in sorted(folder.glob("*.json")))
    return [each for each in found if each is not None]


def save_json(path: Path, value: object, *, durable: bool = True) -> None:
    replace(path, msgspec.json.encode(value) + b"\n", durable=durable)
