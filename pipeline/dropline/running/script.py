"""What a script is: the folders that it serves, and what it decides about one file in them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from dropline.config import Config
from dropline.folders import Folder
from dropline.home import Place
from dropline.line import Line
from dropline.running.blame import Blame
from dropline.store.task import Change, Task


@dataclass(frozen=True)
class Later:
    """Leave the file, and look again at this time."""

    at: float


Decision = Change | Later | None


class Script:
    name: ClassVar[str]
    folders: ClassVar[tuple[Folder, ...]]
    upstream: ClassVar[tuple[Folder, ...]] = ()  # a file there may be here in a moment
    batch: ClassVar[int] = 1  # how many decisions share one round of syncs
    exclusive: ClassVar[bool] = False  # it acts outside the home or spends money, so only one may run
    resident: ClassVar[bool] = False  # the scheduler keeps it running even when it has nothing to do
    unhurried: ClassVar[bool] = False  # the scheduler tells it of changes in batches
    listens: ClassVar[bool] = False  # it serves the channels

    def __init__(self, line: Line) -> None:
        self.line = line
        self.again: list[Place] = []  # places for the runner to look at, although no event may name them
        self.blame = Blame()
        self.behind = False  # the runner knows of files that it has yet to show to the script

    @classmethod
    def is_needed(cls, config: Config) -> bool:
        """The scheduler never starts a script that has nothing to do in this home."""
        return not cls.listens or bool(config.channels)

    @classmethod
    def preflight(cls, line: Line) -> None:
        """Raise `ConfigError` for whatever would stop the script, before any task is touched."""

    def anticipate(self) -> None:
        """Something has happened `upstream`, so this is the time to get ready."""

    def sift(self, places: Sequence[Place]) -> Sequence[Place]:
        """Of the places that may have changed, those whose file is worth opening."""
        return places

    def urgent(self, arrival: Place, backlog: Iterable[Place]) -> Sequence[Place]:
        """The files to take ahead of a backlog, now that this one has arrived."""
        return ()

    def consider(self, task: Task) -> Decision:
        """Decide about a file that is at rest, and where its record says (or new)."""
        return None

    def consider_all(self, tasks: Sequence[Task]) -> None:
        """Called with each batch before `consider`, for a script that decides several files together."""

    def rescanned(self) -> None:
        """Every file has just been looked at: at the start, and then on the slow timer."""

    def tick(self) -> float | None:
        """Do whatever is not about one file. Returns the time by which to be called again."""
        return None

    @property
    def busy(self) -> bool:
        """Whether something is under way that a lone run, or `--until-idle`, must wait for."""
        return False

    def descriptors(self) -> list[int]:
        """`tick` is also called when one of these can be read."""
        return []

    def close(self) -> None:
        """The script is ending in good order."""
