"""Two command agents for the sample product, with no model: a newcomer who really runs it, and one who mends it.

The newcomer knows nothing of earlier runs, and words a finding by what it sees.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

TALLY = Path("tally").resolve()
TRACE = []


def shell(command, folder):
    done = subprocess.run(
        command.replace("./tally", str(TALLY)), shell=True, cwd=folder, capture_output=True, text=True
    )
    TRACE.append(f"$ {command} -> {done.returncode}")
    return done.returncode, (done.stdout + done.stderr).strip().rpartition("\n")[2]


def issue(title, severity, category, reproduction, expected, actual):
    return locals()


def find_issues():
    folder = tempfile.mkdtemp()
    for example in re.findall(r"(?m)^\./tally .*", Path("README.md").read_text()):
        code, said = shell(example, folder)
        if code:
            yield issue(f"The README's `{example}` fails", "Medium", "documentation", example, "It works.", said)
    code, said = shell("./tally total", tempfile.mkdtemp())
    if code:
        yield issue("`total` crashes in an empty folder", "MEDIUM", "reliability", "./tally total", "0.00", said)
    steps = "./tally add 19.99 book; ./tally total"
    if (said := shell(steps, tempfile.mkdtemp())[1]) != "19.99":
        title = "A cent is lost from the total" if said < "19.99" else "Prices come out too high after adding"
        yield issue(title, "high", "task execution", steps, "The total is 19.99.", f"The total is {said}.")


def newcomer():
    issues = list(find_issues())
    report = {"status": "done", "summary": "Tried it.", "issues": issues, "trace": TRACE, "assessment": "Small."}
    Path(os.environ["DROPLINE_RESULT"]).write_text(json.dumps(report))


def change(name, pattern, new):
    Path(name).write_text(re.sub(pattern, new, Path(name).read_text(), count=1))


def mender(prompt):
    """Its first idea for the lost cent passes the product's own check, and is wrong."""
    if "tally ls" in prompt:
        change("README.md", "tally ls", "tally list")
    elif "empty folder" in prompt:
        change("tally", r"def load\(\):\n", "def load():\n    if not BOOK.exists():\n        return []\n")
    elif "it is still there" in prompt:
        change("tally", r"cents = .*", "cents = round(arguments.amount * 100)")
    else:
        change("tally", r"cents = .*", "cents = round(arguments.amount * 10) * 10")


if __name__ == "__main__":
    prompt = sys.stdin.read()
    newcomer() if "You are a newcomer" in prompt else mender(prompt)
