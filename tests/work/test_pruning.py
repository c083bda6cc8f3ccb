"""The mirror drops what the remote has dropped. The machine suite shows what agents can read afterwards."""

import os

import pytest

from dropline import config
from dropline.git import pruning
from dropline.git.commits import TicketCommits
from dropline.git.mirror import Mirror
from dropline.home import Home
from homes import git


@pytest.fixture
def mirror(home):
    opened = Home(home.root)
    opened.create()
    return Mirror(opened, "app", config.load(opened.config).repos["app"])


def everything_in(mirror):
    return git(mirror.path, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split()


def reachable_in(repository):
    return sorted(git(repository, "rev-list", "--objects", "--no-object-names", "--all").split())


def push_side(home, mirror):
    tip = home.remote.commit({"secret.env": "hunter2\n"}, "side")
    mirror.fetch()
    git(home.remote.path, "branch", "-D", "side")
    return tip


@pytest.mark.parametrize("is_repacked", [False, True])
def test_the_mirror_has_exactly_what_the_remote_has_and_rewrites_no_history_for_that(home, mirror, is_repacked):
    home.remote.commit({f"{number}.txt": f"{number}\n" for number in range(10)})
    mirror.fetch()
    (history,) = mirror.objects.glob("pack/*.pack")
    file = history.stat().st_ino
    push_side(home, mirror)
    if is_repacked:
        mirror.repack()
    mirror.fetch()
    assert (everything_in(mirror), mirror.heal()) == (reachable_in(home.remote.path), False)
    assert is_repacked or history.stat().st_ino == file


def test_a_branch_that_was_squashed_into_the_base_takes_none_of_its_files_with_it(home, mirror):
    base = home.remote.tip()
    push_side(home, mirror)
    home.remote.force("main", git(home.remote.path, "commit-tree", "-p", base, "-m", "Squash", tree_of(home)))
    mirror.fetch()
    assert everything_in(mirror) == reachable_in(home.remote.path)


def tree_of(home):
    return git(home.remote.clone, "rev-parse", "HEAD^{tree}")


def test_a_pruning_that_a_crash_cut_short_is_finished_by_the_next_fetch(home, mirror, monkeypatch):
    tip = push_side(home, mirror)
    with monkeypatch.context() as patch:
        patch.setattr(pruning, "prune", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            mirror.fetch()
    assert mirror.has(tip)
    mirror.fetch()
    assert not mirror.has(tip)


def test_a_branch_that_only_a_killed_fetch_saw_is_pruned_too(home, mirror, monkeypatch):
    mirror.fetch()
    with monkeypatch.context() as patch:
        patch.setattr(Mirror, "note_refs", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            push_side(home, mirror)
    for pack in mirror.objects.glob("pack/*.pack"):
        pack.with_suffix(".keep").touch()
    git(home.remote.path, "branch", "-D", "side")
    mirror.fetch()
    assert everything_in(mirror) == reachable_in(home.remote.path)


def test_tickets_can_read_a_deleted_branch_for_a_month(home, mirror):
    tip = push_side(home, mirror)
    commits = TicketCommits(Home(home.root), "ticket", mirror)
    commits.create(like=tip)
    mirror.fetch()
    mirror.repack()
    assert (mirror.has(tip), commits.can_show(home.remote.tip(), tip)) == (False, True)
    for path in mirror.removed.glob("*/*"):
        os.utime(path, (0, 0))
    mirror.repack()
    assert not commits.has(tip)


def test_a_kept_workspace_gets_no_copy_of_a_branch_that_it_never_had(home, mirror):
    home.configure(repairs=0)
    failed = home.finish("red.md", "$ echo BAD >> a.txt\n")
    push_side(home, mirror)
    mirror.fetch()
    checkout = home.root / "state/workspaces" / failed["id"] / "repo"
    objects = git(checkout, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split()
    assert (home.remote.tip() in objects, tree_of(home) in objects) == (True, False)
