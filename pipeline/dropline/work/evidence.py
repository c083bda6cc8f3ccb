"""Evidence that a change mends something: its tests fail on the base, and pass on the commit."""

from collections.abc import Sequence
from pathlib import Path

from dropline import scope
from dropline.scope import Touched
from dropline.task.review import Evidence
from dropline.text import one_line
from dropline.work.site import Log, Site


def gather(site: Site, base: str, commit: str, touched: Sequence[Touched], room: Path, log: Log) -> Evidence | None:
    """For a commit that has passed the repository's check. `touched` is how it differs from the base."""
    tests = [change for change in touched if scope.matches(change.path, site.repo.tests)]
    if not site.repo.verify or not any(int(change.new_mode) for change in tests) or len(tests) == len(touched):
        return None
    log("\n== checking the base with only the changed tests\n")
    only_tests = site.commits.commit(
        site.commits.tree_with(base, tests), [base], "Only the tests\n", site.config.author
    )
    failure = site.check(only_tests, room, log)[-1]
    if failure.passed or failure.label != "verify":
        return None
    # A base that is red by itself would make any test look like proof.
    log("\n== checking the untouched base\n")
    if not site.check(base, room, log)[-1].passed:
        return None
    return Evidence(tuple(one_line(change.path) for change in tests), failure, site.commits.count_lines(base, commit))
