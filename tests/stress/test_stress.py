"""`make stress`. STRESS_SCALE=0.1 runs a tenth of it, and STRESS_SEED repeats a run's choices, not its timing."""

import os
import random

import pytest

import stressing

SCALE = float(os.environ.get("STRESS_SCALE", 1))
SEED = int(os.environ.get("STRESS_SEED", random.randrange(10**6)))

pytestmark = pytest.mark.timeout(3600)


def run(trial, home, count):
    tally = trial(home, count := round(count * SCALE), SEED)
    print(f"\n{trial.__name__}: {count}, seed {SEED}{tally}")
    return tally


@pytest.mark.promise(number=1)
def test_kills_at_random_instants_lose_double_and_wrongly_push_nothing(home):
    assert not run(stressing.kills, home, 2000).faults


@pytest.mark.promise(number=5)
def test_races_with_a_person_lose_no_task_and_no_edit(home):
    assert not run(stressing.races, home, 10_000).faults


@pytest.mark.promise(number=5)
def test_a_person_meddling_with_the_running_line_loses_and_wrongly_pushes_nothing(home):
    assert not run(stressing.meddling, home, 1000).faults


def test_the_same_races_catch_a_broken_primitive(home, monkeypatch):
    print("\nWith write-temp, replace, rename in place of the primitive, faults are expected:")
    stressing.break_the_primitive(monkeypatch)
    assert run(stressing.races, home, 1000).faults
