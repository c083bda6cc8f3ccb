"""The scheduling experiment runs, and its arithmetic is right. Its speeds are not judged here."""

import math
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).parent.parent
sys.path.append(str(ROOT))

from benchmarks.experiment import ideal, tables, trial, workload  # noqa: E402


def test_a_seed_always_gives_the_same_300_messages_with_20_requests():
    day = workload.team_day(1, 20)
    assert day == workload.team_day(1, 20) != workload.team_day(2, 20)
    assert (len(day), sum(each.coding is not None for each in day)) == (300, 20)


def test_the_ideal_matches_a_schedule_worked_out_on_paper():
    asked = [
        workload.request(at, "ada", name, coding) for at, name, coding in ((0, "a", 100), (1, "b", 20), (2, "c", 5))
    ]
    assert ideal.completions(asked, slots=2) == {"a": 136, "b": 57, "c": 92}
    assert ideal.completions(asked, slots=1) == {"a": 136, "b": 186, "c": 221}
    assert ideal.batches([0, *[1] * 10, 100]) == [1, 8, 2, 1]


def test_a_slow_or_lost_request_misses_the_target():
    day = workload.team_day(1, 20)
    best = ideal.completions(day, workload.SLOTS)

    def verdict(done):
        return re.search(r"is (met|missed):", tables.of_times([day], [best], {trial.FULL: [trial.Run(done, [], 0)]}))[1]

    assert verdict(best) == "met"
    assert verdict({name: at + 120 for name, at in best.items()}) == "missed"
    slowest = max((each for each in day if each.coding), key=lambda each: best[each.thread] - each.at).thread
    assert tables.waits(day, without := {name: at for name, at in best.items() if name != slowest})[-1] == math.inf
    assert verdict(without) == "missed"


def test_a_small_experiment_runs_every_variant_on_the_real_line_and_rewrites_its_page(tmp_path):
    (page := tmp_path / "experiment.md").write_text((ROOT / "docs/experiment.md").read_text())
    options = ["--runs", "1", "--requests", "2", "--rates", "2", "--docs", tmp_path]
    command = [sys.executable, "-m", "benchmarks.experiment", *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout in page.read_text()
    times, _, calls, batches, _ = (
        {cells[1]: cells[2:-1] for row in part.split("\n") if (cells := re.split(r" ?\| ?", row))[1:]}
        for part in done.stdout.split("\n\n")
    )
    for name in trial.VARIANTS:
        assert float(times[name][2]) >= 1, "nothing can beat the ideal here"
        assert (times[name][-1], calls[name][-1]) == ("0", "4")  # none lost; an acknowledgement and a result each
    assert calls["No batching"][0] == "2"
    assert int(calls[trial.FULL][0]) <= 2 < int(calls["No direct delivery"][0])
    assert float(batches["2"][0]) >= 1
    labels = {text.text for text in ElementTree.parse(tmp_path / "experiment.svg").iter()}
    assert {"Arrived", "Ideal", *trial.VARIANTS} <= labels
