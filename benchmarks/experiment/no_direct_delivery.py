"""`dropline run` in the current folder, but a message in a ticket's thread goes by way of the router too."""

import time
from pathlib import Path

from dropline.home import Home
from dropline.scheduler.runner import Later
from dropline.scheduler.scheduler import Scheduler
from dropline.store.store import Store
from dropline_scripts.commands.scripts import SCRIPTS
from dropline_scripts.commands.show import print_events
from dropline_scripts.route import Route


class RouteByModel(Route):
    def _place(self, task, channel):
        record = task.record
        if record.admitted == "talk" and not record.route and self._open_in(record.thread, channel):
            if record.waiting != "router":
                deadline = time.time() + self.store.config.router.timeout + 1
                return task.amend("asking the router", waiting="router", not_before=deadline)
            if record.not_before > time.time():
                return Later(record.not_before)
        return super()._place(task, channel)


if __name__ == "__main__":
    scripts = [RouteByModel if script is Route else script for script in SCRIPTS]
    Scheduler(Store(Home(Path.cwd()), "run"), scripts, print_events).run(until_idle=False)
