"""Fetch one channel: once for cron, or again and again in a process of its own."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from dropline import fs
from dropline.channels import health, registry
from dropline.channels.protocol import Fetcher
from dropline.errors import ConfigError, DroplineError, Transient, TryAt
from dropline.home import Home
from dropline.line import Line
from dropline_prompts import PromptError

_SOON = 5  # seconds


@contextmanager
def alone(home: Home, name: str, patience: float = 0) -> Iterator[None]:
    """Raises `filelock.Timeout` while another fetch of this channel runs."""
    from filelock import FileLock  # here, so that the scheduler goes without it

    with FileLock(home.locks / f"fetch-{name}.lock").acquire(timeout=patience):
        yield


def once(line: Line, name: str, fetcher: Fetcher, problem: str = "") -> bool:
    """Fetch, and note how that went. False if another process is fetching this channel right now."""
    from filelock import Timeout

    try:
        with alone(line.home, name):
            fetcher.fetch()
    except Timeout:
        return False
    except PromptError as error:
        health.note(line.home, name, str(error))
        raise ConfigError(str(error)) from None
    except DroplineError as error:
        health.note(line.home, name, str(error))
        raise
    health.note(line.home, name, problem)
    return True


def forever(line: Line, name: str, after_each: Callable[[], object]) -> NoReturn:
    poll, fetcher, failures = line.config.channels[name].poll, registry.open_fetcher(line, name), 0
    while True:
        line.live.refresh()
        problem, pause = "", float(poll)
        try:
            fetcher.connect()  # first, so that nothing falls between the fetch and the connection
        except DroplineError as error:
            problem = str(error)
        try:
            pause, failures = pause if once(line, name, fetcher, problem) else min(poll, _SOON), 0
        except TryAt as error:
            pause = error.until - time.time()
        except Transient:
            failures += 1
            pause = min(poll, max(line.config.retry_delay(failures), 1))
        except DroplineError:
            pass
        except OSError as error:
            if not fs.is_disk_fault(error):
                raise
            pause = min(poll, _SOON)  # the other scripts report a full disk
        after_each()
        fetcher.wait(max(pause, 0))
