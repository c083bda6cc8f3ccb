"""Turn admitted triggers into tickets, each with a grant.

Moves: 2-gated to 3-routed, or to 0-held when a worker handed the ticket back.
After a crash: an unmoved file is routed again.
"""

from dropline.folders import GATED, ROUTED
from dropline.running.script import Decision, Script
from dropline.store.task import Task
from dropline.task.wishes import wishes_of
from dropline_triage import grants


class Route(Script):
    name = "route"
    folders = (GATED,)
    batch = 256

    def consider(self, task: Task) -> Decision:
        record = task.record
        if record.waiting == "handback":
            return task.hold("handback", record.reason, "Reword or split the request, then move this file to 1-inbox.")
        if record.grant:
            return task.move(ROUTED, f"queued for round {record.round + 1}")
        grant = grants.grant_for(record, wishes_of(task.document, record, self.line.config), self.line.config)
        return task.move(ROUTED, f"granted: {grant}", grant=grant)
