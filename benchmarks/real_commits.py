"""Judge a real project's commits as if an agent had made them: how many are flagged, and what the extra runs cost.

    python benchmarks/real_commits.py CLONE --verify "python -m pytest -q" --commits 30

It takes the newest commits of the first-parent history that change code, and judges each against its parent.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import yaml

from dropline.config import loader
from dropline.home import Home
from dropline.sandbox.selection import open_sandbox
from dropline.work.codebase import Codebase
from dropline.work.verdict import runners
from dropline.work.verdict.judge import CannotCheck, Judge
from dropline.work.verdict.memory import Memory

CODE = ("*.py", "*.js", "*.ts", "*.go", "*.rs")


def commits_of(clone, number):
    log = ["git", "-C", clone, "log", "--first-parent", f"-{number}", "--format=%H %P", "HEAD", "--", *CODE]
    rows = subprocess.run(log, check=True, capture_output=True, text=True).stdout.splitlines()
    return [row.split()[:2] for row in reversed(rows) if " " in row.strip()]


def processor_seconds():
    return sum(os.times()[:4])


def judged(codebase, room, commit, base):
    """The verdict, the tests concerned, and the processor time of all runs against that of the commit's own."""
    verify = codebase.repo.verify
    tree = codebase.commits.git("rev-parse", f"{base}^{{tree}}").stdout.decode().strip()
    Memory(codebase).computed_once(
        tree, verify, lambda: runners.run(codebase, base, room, len, {"verify": verify}).get("verify")
    )
    marks = [processor_seconds()]

    def log(text):
        if text.startswith(("\n== checking ", "\n== running the tests again")):  # a run other than the commit's own
            marks.append(processor_seconds())

    judgement = Judge(codebase, base, commit, room, log, "", commit).judge(codebase.commits.touched(base, commit))
    marks.append(processor_seconds())
    ratio = (marks[-1] - marks[0]) / (marks[1] - marks[0])
    tests = judgement.comparison
    if judgement.failure:
        return "failed", [judgement.failure.partition("\n")[0]], None
    verdict = "tests_changed" if tests.changed else "base_failing" if tests.base_failing else "passed"
    return verdict, [f"{test.fate}: {test.name}" for test in tests.changed[:4]], (ratio, tests.new_tests != "none")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("clone")
    parser.add_argument("--commits", type=int, default=30)
    parser.add_argument("--verify", required=True)
    parser.add_argument("--verify-files")
    parser.add_argument("--setup")
    parser.add_argument("--read", action="append", default=[])
    options = vars(parser.parse_args())
    clone, number = options.pop("clone"), options.pop("commits")
    repo = {"url": str(Path(clone).resolve()), **{key: value for key, value in options.items() if value}}
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # so that the runs take turns, and can be told apart
    verdicts, ratios = Counter(), {True: [], False: []}
    with tempfile.TemporaryDirectory() as folder:
        home = Home(Path(folder))
        home.create()
        home.config.write_text(yaml.safe_dump({"repos": {"app": repo}}))
        config = loader.load(home.config)
        codebase = Codebase(home, config, "app", open_sandbox(config.sandbox), claim="measured")
        codebase.commits.create(like=codebase.mirror.fetch_base())
        for commit, base in commits_of(clone, number):
            try:
                verdict, notes, timed = judged(codebase, home.workspaces / "measured" / "check", commit, base)
            except CannotCheck as error:
                verdict, notes, timed = "cannot be checked", [str(error).partition("\n")[0]], None
            verdicts[verdict] += 1
            if timed:
                ratios[timed[1]].append(timed[0])
            print(commit[:10], verdict, f"{timed[0]:.2f}x {timed[1]}" if timed else "", *notes, sep="  ", flush=True)
    print(dict(verdicts))
    for has_tests, found in ratios.items():
        if found:
            print(
                f"{'with' if has_tests else 'without'} new tests: {len(found)}, median {statistics.median(found):.2f}x"
            )


if __name__ == "__main__":
    main()
