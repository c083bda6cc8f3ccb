"""The scheduling experiment's arithmetic is right. tests/slow has a run of it."""

import math
import re
import sys
from pathlib import Path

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
