"""Evidence that a change mends something: its tests fail on the base, and pass on the commit."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dropline import scope
from dropline.scope import Touched
from dropline.text import fenced, one_line
from dropline.work.site import Check, Log, Site

_MOST_NAMED = 10


@dataclass(frozen=True)
class Evidence:
    tests: tuple[str, ...]
    failure: Check  # of the base with only those tests added
    lines: int | None  # added and removed; None if a binary file changed

    def __str__(self) -> str:
        names = "\n".join(map(one_line, self.tests[:_MOST_NAMED]))
        return (
            "The check passes on the base, fails there once only these changed tests are put in, and passes on the "
            f"commit.\n\n{fenced(names)}\n{fenced(str(self.failure), 'console')}"
        )


def gather(site: Site, base: str, commit: str, touched: Sequence[Touched], room: Path, log: Log) -> Evidence | None:
    """For a commit that has passed the repository's check. `touched` is how it differs from the base."""
    tests = [change for change in touched if scope.matches(change.path, site.repo.tests)]
    if not site.repo.verify or not any(int(change.new_mode) for change in tests) or len(tests) == len(touched):
        return None
    log("\n== checking the base with only the changed tests\n")
    only_tests = site.mirror.commit(site.mirror.tree_with(base, tests), [base], "Only the tests\n", site.config.author)
    failure = site.check(only_tests, room, log)[-1]
    if failure.passed or failure.label != "verify":
        return None
    # A base that is red by itself would make any test look like proof.
    log("\n== checking the untouched base\n")
    if not site.check(base, room, log)[-1].passed:
        return None
    return Evidence(tuple(change.path for change in tests), failure, site.mirror.count_lines(base, commit))
