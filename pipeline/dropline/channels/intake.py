"""How messages come in: trigger files and their attachments, the loop that fetches, and each channel's health."""

import os
import re
import signal
import threading
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from filelock import FileLock, Timeout
from msgspec.structs import asdict

from dropline.config.core import ChannelSettings
from dropline.home import INBOX, Home, Place
from dropline.store import journal, records, tasks
from dropline.store.history import Threads
from dropline.store.store import Store
from dropline.store.tasks import LEFT_OUT, operator
from dropline.task import message_transitions
from dropline.task.header import Header
from dropline.task.record import Origin, Record, thread_id
from dropline.task.request import quoted
from dropline.util import fs
from dropline.util.errors import BadText, ConfigError, DroplineError, Transient, TryAt
from dropline.util.limits import MIB
from dropline.util.text import one_line
from dropline_prompts import PromptError

_KEEP_SECONDS = 400 * 86400  # over a year, so that a yearly event is still known
_NAME_BYTES = 100
_DOWNLOAD_DEADLINE = 300  # seconds of failures, after which a message goes on without its file
_FAILING = ".failing"  # among a message's attachments, since a download first failed
_COMMAND = re.compile(rb"(?im)^(?:(?:@\S+\s+)?/(?:stop|approve|reject|retry|status)|@\S+\s+stop)\b")
_THREAD = re.compile(rb"\nthread:.*\n")
_ID = re.compile(rb"\nid: ([a-z2-9]{8})\n")
_STARTS = {"png": rb"\x89PNG", "jpg": rb"\xff\xd8\xff", "gif": rb"GIF8", "webp": rb"RIFF....WEBP", "pdf": rb"%PDF"}
_MOST_EARLIER = 256
_SOON = 5  # seconds


def folder_of(home: Home) -> Path:
    """Where a fetcher keeps what it remembers, in files that start with its channel's name."""
    return home.state / "channels"


def stale_files(folder: Path, seconds: float = _KEEP_SECONDS) -> list[Path]:
    """Those of a fetcher's files that are old enough to forget."""
    found = []
    for path in folder.glob("*"):
        try:
            changed_at = path.stat().st_mtime
        except FileNotFoundError:
            continue
        if changed_at < time.time() - seconds:
            found.append(path)
    return found


def fetch_problems(home: Home) -> dict[str, str]:
    """Why each channel's last fetch failed."""
    found = {}
    for path in sorted(folder_of(home).glob("*.problem")):
        try:
            found[path.stem] = path.read_text(errors="replace").strip()
        except FileNotFoundError:
            continue
    return found


def fetched_at(home: Home, name: str) -> float | None:
    """When the channel was last fetched with no problem."""
    try:
        return (folder_of(home) / f"{name}.fetched").stat().st_mtime
    except FileNotFoundError:
        return None


def record_fetch(home: Home, name: str, problem: str) -> None:
    """A problem shows while it lasts, and the journal has each once."""
    folder = folder_of(home)
    if not problem:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.fetched").touch()
    if fetch_problems(home).get(name, "") != problem:
        path = folder / f"{name}.problem"
        if problem:
            fs.replace(path, f"{problem}\n".encode(), durable=False)
        else:
            path.unlink(missing_ok=True)
        journal.remark(home, "fetch", problem or f"channels.{name}: fetching works again")


def forget_problem(home: Home, name: str) -> None:
    (folder_of(home) / f"{name}.problem").unlink(missing_ok=True)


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
    candidate, number = f"{stem}{dot}{ending}", 1
    while candidate.casefold() in used:
        number += 1
        candidate = f"{stem}-{number}{dot}{ending}"
    return candidate


def save_attachments(
    folder: Path, attachments: Sequence[Attachment], settings: ChannelSettings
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
            if isinstance(error, Transient) and time.time() < _first_failure(folder) + _DOWNLOAD_DEADLINE:
                raise
            left_out.append(f"{safe_name(attachment.name)} ({one_line(str(error), 200).rstrip('.')})")
        else:
            saved.append(safe_name(_with_ending(attachment.name, data), saved))
            fs.write(folder / saved[-1], data)
    (folder / _FAILING).unlink(missing_ok=True)
    written = [folder / name for name in saved]
    if left_out:
        written.append(folder / LEFT_OUT)
        fs.write(written[-1], "".join(f"{each}\n" for each in left_out).encode(errors="replace"))
    if written:
        fs.sync([*written, folder, folder.parent, folder.parent.parent])
    return saved, left_out


def _first_failure(folder: Path) -> float:
    """Not the message's own time, or one that waited for the line would get a single try."""
    if not (folder / _FAILING).exists():
        fs.write(folder / _FAILING, b"")
    return (folder / _FAILING).stat().st_mtime


def _with_ending(name: str, data: bytes) -> str:
    """A forge may name a picture by a number alone, and an agent's viewer goes by the ending."""
    ending = next((ending for ending, start in _STARTS.items() if re.match(start, data, re.DOTALL)), "")
    return name if not ending or re.search(r"\.[A-Za-z]\w{1,4}$", name) else f"{name}.{ending}"


def _content_of(attachment: Attachment, most_mb: int) -> bytes:
    most = most_mb * MIB
    if attachment.size <= most:
        data = attachment.content if isinstance(attachment.content, bytes) else attachment.content(most)
        if len(data) <= most:
            return data
    raise DroplineError(f"larger than {most_mb} MB")


@dataclass(frozen=True)
class Trigger:
    origin: Origin
    words: str
    at: float  # when it was said, on the channel's clock
    attachments: Sequence[Attachment] = ()

    @property
    def place(self) -> Place:
        """Where the event's name is long or would lose characters, its id keeps two events apart."""
        source, event = self.origin.source, self.origin.event
        number = re.search(r"[#!]\d{1,12}$", self.origin.thread)
        name = re.sub(r"[^\w.]+", "-", f"{source}{number[0] if number else ''}-{event[:60]}", flags=re.ASCII)
        is_plain = re.fullmatch(r"[\w.:]{1,60}", event, re.ASCII) and source.isascii()
        return Place(INBOX, f"{name.lstrip('.-')}{'' if is_plain else f'-{next(self.origin.task_ids())}'}.md")


def is_same_event(record: Record, origin: Origin) -> bool:
    return record.origin is not None and (record.origin.source, record.origin.event) == (origin.source, origin.event)


def record_of(home: Home, origin: Origin) -> Record | None:
    for task_id in origin.task_ids():
        record = records.load(home, task_id)
        if not record or is_same_event(record, origin):
            return record
    return None


def is_known(store: Store, trigger: Trigger) -> bool:
    with store.ledger.lock():
        return os.path.exists(store.home.path(trigger.place)) or record_of(store.home, trigger.origin) is not None


def command_with_thread(home: Home, arrival: Place, backlog: Iterable[Place]) -> list[Place]:
    """For a file that starts with a command: its thread's earlier files, then it. A stop must not pass its request."""
    start = read_start(home, arrival)
    if not _COMMAND.search(start):
        return []
    thread = _THREAD.search(start)
    earlier = [place for place in backlog if thread and thread[0] in read_start(home, place)]
    return [*earlier[-_MOST_EARLIER:], arrival]


def peek_record(home: Home, place: Place) -> Record | None:
    """The record of the file here, without the lock and without parsing it. None unless that is plain."""
    stamped = _ID.search(read_start(home, place))
    record = next(records.among(home, [stamped[1].decode()]), None) if stamped else None
    return record if record and record.place == place else None


def read_start(home: Home, place: Place) -> bytes:
    with suppress(OSError):
        descriptor = os.open(home.path(place), os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            return os.read(descriptor, 4096)
        finally:
            os.close(descriptor)
    return b""


def write_triggers(store: Store, triggers: Sequence[Trigger], skew: float = 0) -> list[Trigger]:
    """Put those that are new in the inbox, durably and in the order in which they were said.

    `skew` is how far the channel's clock is ahead of ours.
    """
    home, written, last = store.home, [], 0.0
    for trigger in sorted(triggers, key=lambda trigger: trigger.at):
        if is_known(store, trigger):
            continue
        last = max(min(trigger.at - skew, time.time()), last + 0.00001)
        whole = _with_attachments_saved(store, trigger)
        with _write_lock(home, trigger):
            if not is_known(store, trigger):
                _write_file(home, whole, last)
                written.append(trigger)
    fs.sync([home.folders[INBOX]])
    return written


def write_for_operator(store: Store, trigger: Trigger) -> bool:
    """The operator asks for this one by name, which authorises it as moving it to the inbox would."""
    if is_known(store, trigger):
        return False
    whole = _with_attachments_saved(store, trigger, is_vouched_for=True)
    with _write_lock(store.home, trigger), store.ledger.lock():
        if is_known(store, trigger):
            return False
        _write_file(store.home, whole, time.time())
        task_id = next(each for each in trigger.origin.task_ids() if not records.load(store.home, each))
        person = operator(os.getuid())
        change = message_transitions.import_message(store.ledger.read(trigger.place), task_id, person)
        return store.ledger.apply(change) is not None


def _write_lock(home: Home, trigger: Trigger) -> AbstractContextManager[object]:
    """A live connection and a fetch may have the same message at the same moment."""
    return FileLock(home.locks / f"write-{trigger.origin.source}.lock")


def _with_attachments_saved(store: Store, trigger: Trigger, *, is_vouched_for: bool = False) -> Trigger:
    origin = trigger.origin
    settings = store.config.channels.get(origin.source)
    if not trigger.attachments or not settings:
        return trigger
    # What the gate will refuse for its sender or place leaves nothing on our disk.
    is_report = (
        settings.candidates_from == "anyone"
        and settings.has_candidates_in(origin.thread)
        and not Threads(store.home).exists(thread_id(origin.source, origin.thread))
    )
    # `settings` may be older than what a forge's fetch has just learnt of who has write permission.
    is_member = settings.with_state(store.home.root, origin.source).has_member(origin.sender)
    if is_vouched_for or (settings.has_place(origin.thread) and (is_member or (is_report and origin.sender))):
        saved, left_out = save_attachments(tasks.attachments_folder(store.home, origin), trigger.attachments, settings)
        listing = store.prompts.render("channel/notes", note="attached", saved=saved, left_out=left_out)
    else:
        listing = store.prompts.render("channel/notes", note="not_heard", count=len(trigger.attachments))
    return replace(trigger, words=f"{trigger.words}\n\n{quoted(listing)}".lstrip("\n"))


def _write_file(home: Home, trigger: Trigger, at: float) -> None:
    keys = {key: "true" if value is True else value for key, value in asdict(trigger.origin).items()}
    keys["recipients"] = list(trigger.origin.recipients)
    draft = home.state / "channels" / f".{trigger.origin.source}.draft"
    fs.write(draft, f"{Header().render(keys)}{trigger.words}\n".encode(errors="replace"))
    os.utime(draft, (at, at))
    fs.sync([draft])
    fs.rename_new(draft, home.path(trigger.place))


class _TimeUp(BaseException):
    """Not an `Exception`, which a forgiving parser would swallow."""


def _give_up(*_: object) -> None:
    raise _TimeUp


@contextmanager
def cpu_limit(what: str, seconds: float = 10) -> Iterator[None]:
    """Limit the processor time for parsing one message, so that no mail or calendar stalls the rest.

    Raises `BadText`, however the libraries fail on it. Not to be nested.
    """
    is_timed = threading.current_thread() is threading.main_thread()
    try:
        if is_timed:
            signal.signal(signal.SIGVTALRM, _give_up)
            signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        yield
    except _TimeUp:
        raise BadText(f"{what} takes too long to read") from None
    except BadText:
        raise
    except Exception as error:
        raise BadText(f"{what} is malformed ({str(error)[:200] or type(error).__name__})") from None
    finally:
        if is_timed:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)


class Fetcher:
    """Brings a channel's messages in. Under the scheduler each has a process of its own, and may use threads."""

    def fetch(self) -> object:
        """Hand what is new to `write_triggers`, and only then move the cursor. Raises as `ChannelKind.send` does."""
        raise NotImplementedError

    def connect(self) -> None:
        """Under the scheduler, before each fetch: open the live connection. If it raises, polling goes on."""

    def wait(self, seconds: float) -> None:
        """Under the scheduler, after each fetch: return when the next is due, or on a new message. Never raises."""
        time.sleep(seconds)


def fetch_lock_path(home: Home, name: str) -> Path:
    return home.locks / f"fetch-{name}.lock"


@contextmanager
def fetch_lock(home: Home, name: str, timeout: float = 0) -> Iterator[None]:
    """Raises `filelock.Timeout` while another fetch of this channel runs."""
    with FileLock(fetch_lock_path(home, name)).acquire(timeout=timeout):
        yield


def fetch_once(store: Store, name: str, fetcher: Fetcher, problem: str = "") -> bool:
    """Fetch, and note how that went. False if another process is fetching this channel right now."""
    try:
        with fetch_lock(store.home, name):
            fetcher.fetch()
    except Timeout:
        return False
    except PromptError as error:
        record_fetch(store.home, name, str(error))
        raise ConfigError(str(error)) from None
    except DroplineError as error:
        record_fetch(store.home, name, str(error))
        raise
    record_fetch(store.home, name, problem)
    return True


def fetch_forever(store: Store, name: str, fetcher: Fetcher, after_each: Callable[[], object]) -> NoReturn:
    poll, failures = store.config.channels[name].poll, 0
    while True:
        store.live.refresh()
        problem, pause = "", float(poll)
        try:
            fetcher.connect()  # first, so that nothing falls between the fetch and the connection
        except DroplineError as error:
            problem = str(error)
        try:
            if not fetch_once(store, name, fetcher, problem):
                pause = min(poll, _SOON)
            failures = 0
        except TryAt as error:
            pause = error.until - time.time()
        except Transient:
            failures += 1
            pause = min(poll, max(store.config.retry_delay(failures), 1))
        except DroplineError:
            pass
        except OSError as error:
            if not fs.is_disk_fault(error):
                raise
            pause = min(poll, _SOON)  # the other scripts report a full disk
        after_each()
        fetcher.wait(max(pause, 0))
