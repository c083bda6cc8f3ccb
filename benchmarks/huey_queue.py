"""huey with its file storage, doing the floor's work. This file is also the module that its consumer loads."""

import os
import subprocess
import sys
import time
from pathlib import Path

VERSION = "3.5.5"
LIBRARY = Path(__file__).resolve().parent.parent / ".cache" / f"huey-{VERSION}"
TUNED = ("--workers=3", "--delay=0.001", "--max-delay=0.001", "--backoff=1")

if not LIBRARY.exists():
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", LIBRARY, f"huey=={VERSION}"], check=True)
sys.path.append(str(LIBRARY))


def run_all(commands):
    return [subprocess.run(argv, env=env, stdout=subprocess.PIPE, check=True).stdout for argv, env in commands][-1]


def open_queue(folder):
    from huey import FileHuey

    queue = FileHuey("bench", path=str(folder))
    return queue, queue.task()(run_all)


class Consumer:
    def __init__(self, rig, *options):
        folder = rig.folder()
        _, self._enqueue = open_queue(folder)
        env = os.environ | {"PYTHONPATH": f"{LIBRARY}:{Path(__file__).parent}", "HUEY_FOLDER": str(folder)}
        command = [sys.executable, "-m", "huey.bin.huey_consumer", "huey_queue.served", "--quiet", *options]
        self.process = rig.stack.enter_context(subprocess.Popen(command, env=env))
        rig.stack.callback(self.process.kill)

    def run(self, commands):
        """When the job was queued, and what its last command printed."""
        queued = time.time()
        return queued, self._enqueue(commands).get(blocking=True, timeout=60).decode()


if "HUEY_FOLDER" in os.environ:
    served, _ = open_queue(os.environ["HUEY_FOLDER"])
