"""The order of the tickets that wait, and what blocks them."""

import pytest

from dropline import config
from dropline.store.index import ListingEntry
from dropline.work.queue import Backlog, Blocker, Cause
from dropline.work.workers import Worker

PAUSED = Blocker(Cause.MODEL, "paused")


@pytest.fixture
def settings(tmp_path):
    return config.parse("repos: {app: /a}\nworkers: 2", tmp_path)


def ticket(name, size=1, **fields):
    return ListingEntry((1, 1, size), name, **fields)


def take_all(backlog, settings, now=10):
    return [name for name, _ in iter(lambda: backlog.take(settings, {}, now), None)]


def test_tickets_start_by_priority_then_age_and_none_before_its_time(settings):
    backlog = Backlog()
    tickets = {"young": (0, 2, 0), "old": (0, 1, 0), "urgent": (5, 3, 0), "later": (9, 0, 50), "gone": (9, 0, 0)}
    for name, (priority, created, not_before) in tickets.items():
        backlog.update(name, ticket(name, priority=priority, created=created, not_before=not_before), settings)
    backlog.update("gone", None, settings)
    assert backlog.take(settings, {"urgent": Worker("urgent", "", None, 0, 0)}, 10) == ("old", False)
    assert take_all(backlog, settings) == ["urgent", "young"]
    assert (backlog.next_time, take_all(backlog, settings, now=50)) == (50, ["later"])


def test_a_blocked_ticket_waits_until_its_cause_clears_its_file_changes_or_the_configuration_does(settings):
    backlog = Backlog()
    for age, name in enumerate(("first", "same", "edited", "deleted")):
        backlog.block(name, ticket(name, created=age), PAUSED)
    backlog.block("child", ticket("child"), Blocker(Cause.PARENTS))
    backlog.update("same", ticket("same", created=1), settings)
    backlog.update("edited", ticket("edited", size=2), settings)
    backlog.update("deleted", None, settings)
    assert take_all(backlog, settings) == ["edited"]
    backlog.unblock_all(PAUSED, settings, most=1)
    assert (take_all(backlog, settings), backlog.blockers(Cause.MODEL)) == (["first"], [PAUSED])
    backlog.unblock_all(PAUSED, settings)
    assert (take_all(backlog, settings), backlog.blockers(Cause.MODEL)) == (["same"], [])
    backlog.sort_again(settings)
    assert take_all(backlog, settings) == ["child"]
