"""`dropline status` with 10,000 waiting and 100,000 archived, against a Python that only looks at the queue."""

import json
import shutil
import subprocess
import sys
import time
from statistics import median

from crowd import crowded
from figures import Figure, ms

_LISTS = "import os\nfor name in os.listdir(): os.lstat(name)"
_READS = "import os\nfor name in os.listdir(): os.read(file := os.open(name, 0), 65536), os.close(file)"


def measure(rig):
    home = crowded(rig, 10_000)
    assert json.loads(home.dropline("status", "--json").stdout)["counts"]["3-routed"] == 10_000
    for index, floor_code in (("warm", _LISTS), ("deleted", _READS)):
        for options in ((), ("--json",)):
            ours, floor = [], []
            for _ in range(5):
                if index == "deleted":
                    shutil.rmtree(home.root / "state" / "indexes", ignore_errors=True)
                ours.append(_seconds(home.dropline, "status", *options))
                floor.append(_seconds(subprocess.run, [sys.executable, "-c", floor_code], cwd=home.queue("3-routed")))
            name = f"`{' '.join(['status', *options])}` on the large home, index {index}"
            yield Figure(name, median(ours), " s", floor=ms(floor), must=0.5 if index == "warm" else None)
    home.dropline("status", "--json")  # the next measure finds the index as a running line leaves it


def _seconds(function, *arguments, **options):
    began = time.monotonic()
    function(*arguments, **options)
    return time.monotonic() - began
