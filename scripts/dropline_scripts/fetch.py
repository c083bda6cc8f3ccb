"""Poll the channels that must be asked, and write what is new to 1-inbox.

Moves: a ticket to the archive, from any folder, when its pull request is merged or closed or a member closes its issue.
After a crash: the cursor has not moved, so the same things are listed again and known by their ids.
"""

import time
from collections.abc import Sequence

from dropline.channels.github import memory
from dropline.channels.github.fetching import Fetcher
from dropline.channels.github.webhook import Doorbell
from dropline.channels.registry import check_secrets
from dropline.channels.secrets import read_secret
from dropline.channels.settings import ChannelSettings
from dropline.errors import ConfigError, DroplineError, TryAt
from dropline.folders import PUSHED
from dropline.home import Place
from dropline.line import Line
from dropline.running.script import Script
from dropline.store import journal

_AFTER_A_RING = (0, 3, 25)  # seconds; what a webhook announces may not be listed yet


def note_outcome(line: Line, name: str, problem: str) -> None:
    """`status` shows a problem while it lasts, and the journal has each once."""
    if memory.note_problem(line.home, name, problem):
        journal.remark(line.home, "fetch", problem or f"channels.{name}: fetching works again")


class Fetch(Script):
    name = "fetch"
    folders = (PUSHED,)  # only so that the scheduler starts it
    batch = 10_000
    listens = True

    def __init__(self, line: Line) -> None:
        super().__init__(line)
        self._fetchers: dict[str, Fetcher] = {}
        self._due: dict[str, list[float]] = {}
        self._doorbells: dict[str, Doorbell] = {}

    @classmethod
    def preflight(cls, line: Line) -> None:
        check_secrets(line.config)

    def sift(self, places: Sequence[Place]) -> Sequence[Place]:
        return ()

    def descriptors(self) -> list[int]:
        return [doorbell.descriptor for doorbell in self._doorbells.values()]

    def tick(self) -> float | None:
        channels = {name: each for name, each in self.line.config.channels.items() if each.kind == "github"}
        for name in [name for name, fetcher in self._fetchers.items() if fetcher.settings != channels.get(name)]:
            del self._fetchers[name], self._due[name]
            if name in self._doorbells:
                self._doorbells.pop(name).close()
        for name, settings in channels.items():
            if name not in self._fetchers:
                self._fetchers[name], self._due[name] = Fetcher(self.line, name), [0]
            if name in self._doorbells and self._doorbells[name].has_rung():
                self._due[name] = [time.time() + delay for delay in _AFTER_A_RING]
            if min(self._due[name]) <= (now := time.time()):
                again_at = self._poll(name, settings)
                self._due[name] = [at for at in self._due[name] if at > now] or [again_at]
        return min((at for times in self._due.values() for at in times), default=None)

    def _poll(self, name: str, settings: ChannelSettings) -> float:
        """Returns when to poll again."""
        again_at, problem = 0.0, self._listen(name, settings)
        try:
            with self._fetchers[name].alone():
                self._fetchers[name].fetch()
        except TimeoutError:
            return time.time() + min(settings.poll, 5)  # cron is fetching this channel right now
        except DroplineError as error:
            again_at, problem = error.until if isinstance(error, TryAt) else 0, str(error)
        note_outcome(self.line, name, problem)
        return again_at or time.time() + settings.poll

    def _listen(self, name: str, settings: ChannelSettings) -> str:
        """Returns what keeps the webhook from working. Polling goes on without it."""
        if settings.webhook and name not in self._doorbells:
            try:
                secret = read_secret(name, variable=settings.webhook_secret_env)
                self._doorbells[name] = Doorbell(settings.webhook, secret)
            except (OSError, ConfigError) as error:
                return f"channels.{name}: cannot listen for webhooks on {settings.webhook} ({error})."
        return ""
