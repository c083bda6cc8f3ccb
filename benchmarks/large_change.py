"""The peak memory of taking, checking and showing a change ten times a usual large one, against that one."""

import subprocess
import sys

from figures import Figure, number
from homes import DROPLINE

# A usual large change: 200 files of 250 lines, and a generated file of 5 MB.
_AGENT = """
import os, sys
scale = int(sys.stdin.read().partition("scale ")[2].split()[0])
os.mkdir("new")
for number in range(200 * scale):
    open(f"new/{number}.py", "w").writelines(f"value_{line} = '{os.urandom(16).hex()}'\\n" for line in range(250))
with open("generated.json", "w") as file:
    file.writelines(f"{os.urandom(25).hex()}\\n" for _ in range(100_000 * scale))
"""
# The kernel reports the largest process that was waited for, which git and the worker are.
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def measure(rig):
    home = rig.home()
    home.configure(agents={"default": {"kind": "command", "run": [sys.executable, "-c", _AGENT]}})
    peaks = {}
    for scale in (1, 10):
        name = f"change-{scale}.md"
        home.drop(name, f"A change at scale {scale}\n")
        for script in ("gate", "route"):
            home.dropline(script)
        peaks[scale] = max(_peak(home, "work"), _peak(home, "show", name))
        assert home.task(name).folder == "5-done"
    measured, floor = (f"{number(peaks[scale])} MB" for scale in (10, 1))
    yield Figure("Peak memory, a change ten times as large", peaks[10] / peaks[1], "x", measured, floor)


def _peak(home, *arguments):
    command = [sys.executable, "-c", _PEAK, *DROPLINE, *arguments]
    return float(subprocess.run(command, cwd=home.root, env=home.env, capture_output=True, check=True).stdout)
