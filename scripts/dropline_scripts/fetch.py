"""Bring in what is new on the channels, each in a process of its own, so that a slow one holds up no other.

Moves: a ticket to the archive, from any folder, when its pull request is merged or closed or a member closes its issue;
from 7-pushed to 3-routed when its pull request conflicts, or repeats the work of a parent that was squashed.
After a crash: the cursor has not moved, so the same things are listed again and known by their ids.
"""

import os
import time
from collections.abc import Sequence

from dropline.channels import base, intake
from dropline.config import Config
from dropline.config.core import ChannelSettings
from dropline.home import PUSHED, Place
from dropline.scheduler import process
from dropline.scheduler.runner import Script
from dropline.store.store import Store
from dropline.util.errors import DroplineError

_LOOK_AGAIN = 60  # a timer also keeps the scheduler from letting this process go


class _Poller:
    """A channel's process. It writes one byte after each fetch, and its end closes the pipe."""

    def __init__(self, store: Store, name: str, others: Sequence[int]) -> None:
        self.settings: ChannelSettings = store.config.channels[name]
        self.has_fetched = False
        self.descriptor, writer = os.pipe()

        def main() -> None:
            try:
                own_store = Store(store.home, "fetch", store.live)
                fetcher = base.open_fetcher(own_store, name)
                intake.fetch_forever(own_store, name, fetcher, lambda: os.write(writer, b"."))
            except DroplineError as error:
                intake.record_fetch(store.home, name, str(error))
            except Exception as error:
                intake.record_fetch(
                    store.home, name, f"channels.{name}: fetching crashed with {error!r}, and starts again."
                )
                raise

        self.pid = process.fork("channel", main, [self.descriptor, *others])
        os.close(writer)
        os.set_blocking(self.descriptor, False)

    def has_ended(self) -> bool:
        try:
            while os.read(self.descriptor, 16):
                self.has_fetched = True
        except BlockingIOError:
            return False
        return True

    def end(self) -> bool:
        """A kill is always safe. Returns whether it had ended by itself."""
        process.kill(self.pid)
        os.close(self.descriptor)
        return os.WIFEXITED(os.waitpid(self.pid, 0)[1])


class Fetch(Script):
    name = "fetch"
    folders = (PUSHED,)  # only so that the scheduler starts it
    batch = 10_000
    needs_channels = True

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._pollers: dict[str, _Poller] = {}
        self._restart_at: dict[str, tuple[ChannelSettings, float]] = {}

    @classmethod
    def is_needed(cls, config: Config) -> bool:
        return bool(base.fetched_channels(config))

    @classmethod
    def preflight(cls, store: Store) -> None:
        base.check_secrets(store.config)
        for name in intake.fetch_problems(store.home).keys() - store.config.channels:
            intake.forget_problem(store.home, name)

    def worth_opening(self, places: Sequence[Place]) -> Sequence[Place]:
        return ()

    @property
    def busy(self) -> bool:
        return not all(poller.has_fetched for poller in self._pollers.values())

    def descriptors(self) -> list[int]:
        return [poller.descriptor for poller in self._pollers.values()]

    def tick(self) -> float | None:
        channels, now = base.fetched_channels(self.store.config), time.time()
        for name, poller in list(self._pollers.items()):
            if poller.has_ended() or poller.settings != channels.get(name):
                if self._pollers.pop(name).end():
                    self._restart_at[name] = (poller.settings, now + min(poller.settings.poll, 15))
                if name not in channels:
                    intake.forget_problem(self.store.home, name)
        self._restart_at = {
            name: (settings, until)
            for name, (settings, until) in self._restart_at.items()
            if until > now and settings == channels.get(name)
        }
        for name in channels.keys() - self._pollers.keys() - self._restart_at.keys():
            self._pollers[name] = _Poller(self.store, name, self.descriptors())
        return min([now + _LOOK_AGAIN, *(until for _, until in self._restart_at.values())]) if channels else None

    def close(self) -> None:
        while self._pollers:
            self._pollers.popitem()[1].end()
