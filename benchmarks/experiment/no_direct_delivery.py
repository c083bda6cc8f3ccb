"""`dropline run` in the current folder, but a message in a ticket's thread goes by way of the router too."""

import time
from pathlib import Path

from dropline.home import Home
from dropline.scheduler.runner import Later
from dropline.scheduler.scheduler import Scheduler
from dropline.store.store import Store
from dropline.task import message_transitions
from dropline.task.states import WaitReason
from dropline_scripts.commands.scripts import SCRIPTS
from dropline_scripts.commands.show import print_events
from dropline_scripts.route import Route


class RouteByModel(Route):
    def _place(self, task, channel):
        record = task.record
        if record.admission.kind == "talk" and not record.admission.route and self._open_in(record.thread, channel):
            if record.wait_reason is not WaitReason.ROUTER:
                deadline = time.time() + self.store.config.router.timeout + 1
                return message_transitions.ask_router(task, deadline)
            if record.not_before > time.time():
                return Later(record.not_before)
        return super()._place(task, channel)


if __name__ == "__main__":
    scripts = [RouteByModel if script is Route else script for script in SCRIPTS]
    Scheduler(Store(Home(Path.cwd()), "run"), scripts, print_events).run(until_idle=False)
