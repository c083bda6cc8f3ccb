"""A short seeded run of the state machine in `make stress`, and stories that show that its checks can fail."""

import pytest

import work_model

pytestmark = [pytest.mark.promise(number=12), pytest.mark.promise(number=13), pytest.mark.timeout(900)]
STORIES = {
    "a purged base": [("commit", 0, "add"), ("ask", ["add"], None), ("force_push", 0), ("approve", 0)],
    "a revert after the review": [
        ("ask", ["add"], None),
        ("approve", 0),
        ("send_notes", 0, ["add"]),
        ("merge", "t001.md"),
        ("revert", 1),
        ("approve", 0),
    ],
}


@pytest.mark.parametrize("deliver", work_model.DELIVERIES)
def test_no_work_is_lost_and_what_lands_was_reviewed(deliver):
    work_model.explore(deliver, examples=4, steps=20)


def tell(story, *, has_comparison):
    machine = work_model.machine("branch", has_comparison=has_comparison)()
    try:
        for step, *arguments in story:
            getattr(machine, step)(*arguments)
            machine.no_work_is_lost()
    finally:
        machine.teardown()


@pytest.mark.parametrize("name", STORIES)
def test_the_checks_fail_with_the_comparison_switched_off(name):
    tell(STORIES[name], has_comparison=True)
    with pytest.raises(AssertionError, match="promise 13"):
        tell(STORIES[name], has_comparison=False)
