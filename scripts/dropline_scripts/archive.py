"""File what has ended by date, and free the space that it no longer needs. No task file is ever deleted.

Moves: 7-pushed to the archive once merged or old; a file that a person dropped in archive/ to its day's folder.
After a crash: whatever is left is filed or freed the next time.
"""

import time

from dropline.git.mirror import Mirror
from dropline.home import ARCHIVE, PUSHED
from dropline.scheduler.runner import Decision, Script
from dropline.task import transitions
from dropline.task.change import Task
from dropline.upkeep import housekeeping
from dropline.util import clock


class Archive(Script):
    name = "archive"
    folders = (PUSHED, ARCHIVE)
    batch = 64
    debounced = True

    def consider(self, task: Task) -> Decision:
        record, config = task.record, self.store.config
        is_left_to_fetch = record.code.pull and record.code.pull.source in config.channels
        if task.place.folder is ARCHIVE or is_left_to_fetch:
            return None
        if record.grant and (repo := config.repos.get(record.grant.repo)) and repo.deliver != "base":
            # From what is already fetched: this script never waits for a remote.
            mirror = Mirror(self.store.home, record.grant.repo, repo)
            if (
                (base := mirror.known_base())
                and base != record.code.base
                and mirror.contains(base, record.delivery.pushed)
            ):
                return transitions.archive_merged(task)
        if time.time() - record.moved >= config.keep.pushed:
            reason = (
                f"{f'on {record.code.branch}' if record.code.branch else 'sent'} for {clock.span(config.keep.pushed)}"
            )
            return transitions.archive_pushed(task, reason)
        return None

    def rescanned(self) -> None:
        housekeeping.free_space(self.store)
