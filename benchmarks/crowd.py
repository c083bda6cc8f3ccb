"""Homes with a long queue and a large archive: copies of tasks that the line itself has handled, with new ids."""

import json
import os
import time
from pathlib import Path

from dropline.task.record import new_id
from rig import REQUEST, TRIVIAL, finish, kill, use_agent

_A_DAY = 300  # archived tasks
_built = {}


def crowded(rig, waiting):
    """With ten archived tasks for each waiting one. It is built once a run, and each use tops its queue up."""
    if waiting not in _built:
        _built[waiting] = Crowd(rig.home(), 10 * waiting)
    crowd = _built[waiting]
    crowd.top_up(waiting)
    use_agent(crowd.home, TRIVIAL)
    os.sync()
    return rig.adopt(crowd.home)


class Crowd:
    def __init__(self, home, archived):
        self.home = home
        home.start()
        finish(home, "first.md")
        kill(home)
        use_agent(home, ["sh", "-c", "echo It is there already."])
        ended = home.finish("pattern.md", REQUEST)
        pattern = self.pattern(ended, "ended")
        home.drop("waiting.md", REQUEST)
        home.dropline("gate")
        home.dropline("route")
        self.waiting = self.pattern(home.task("waiting.md"), "open")
        for first in range(0, archived, _A_DAY):
            day = time.strftime("%Y/%m/%d/", time.gmtime(time.time() - 86400 * (1 + first // _A_DAY)))
            self.copy(pattern, min(_A_DAY, archived - first), home.queue("archive"), day)

    def top_up(self, waiting):
        folder = self.home.queue("3-routed")
        self.copy(self.waiting, waiting - len(os.listdir(folder)), folder)

    def pattern(self, task, state):
        records = self.home.root / "state" / "records" / state
        events = [event for event in self.home.journal() if event.get("id") == task["id"]]
        journal = "".join(f"{json.dumps(event)}\n" for event in events)
        return task, records, json.loads((records / f"{task['id']}.json").read_text()), journal

    def copy(self, pattern, copies, folder, day=""):
        task, records, record, events = pattern
        old_id, journal = task["id"], []
        (folder / day).mkdir(parents=True, exist_ok=True)
        for _ in range(copies):
            task_id = new_id()
            name = f"{day}{task_id}.md"
            _write(f"{folder}/{name}", task.text.replace(old_id, task_id))
            own = {"id": task_id, "place": [record["place"][0], name], "moved": time.time()}
            _write(f"{records}/{task_id}.json", json.dumps(record | own))
            journal.append(events.replace(old_id, task_id).replace(task.path.name, f"{task_id}.md"))
        date = day.strip("/").replace("/", "-") or time.strftime("%Y-%m-%d", time.gmtime())
        with Path(self.home.root, "state", "journal", f"{date}.jsonl").open("a") as file:
            file.writelines(journal)


def _write(path, text):
    """Dated as the ledger dates its files, a moment before they are in place."""
    with open(path, "wb", buffering=0) as file:
        file.write(text.encode())
        os.utime(file.fileno(), (time.time(), time.time() - 0.02))
