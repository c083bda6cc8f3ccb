"""Agents, a person with git, lost mirrors and restored backups, in random order. WORK_SEED gives other runs."""

import os

import pytest

import work_model

pytestmark = [pytest.mark.promise(number=12), pytest.mark.promise(number=13), pytest.mark.timeout(3600)]
SEED = int(os.environ.get("WORK_SEED", "2"))


@pytest.mark.parametrize("deliver", work_model.DELIVERIES)
def test_no_work_is_lost_and_what_lands_was_reviewed(deliver):
    work_model.explore(deliver, examples=25, steps=40, number=SEED)


def test_the_same_steps_catch_a_line_that_does_not_compare():
    with pytest.raises(AssertionError, match="promise 13"):
        work_model.explore("base", examples=100, steps=40, number=SEED, has_comparison=False)
