"""`deliver: base`: one ticket at a time, merged onto the newest base, verified again, and never forced."""

import pytest

from homes import git, until

pytestmark = [pytest.mark.promise(number=4), pytest.mark.promise(number=7)]


@pytest.fixture(autouse=True)
def to_base(home):
    home.configure({"deliver": "base"})


def parents(home, commit):
    return git(home.remote.path, "log", "-1", "--format=%P", commit).split()


def pause_in_the_merge_check(home):
    """Returns the file whose creation lets the check go on."""
    (signals := home.folder / "signals").mkdir()
    verify = f"if [ -e moved ]; then echo WAITING; until [ -e {signals}/go ]; do sleep 0.02; done; fi"
    home.configure({"verify": verify, "read": [str(signals)]})
    home.finish("fix.md", "$ echo x >> a.txt\n")
    home.remote.commit({"moved": ""})
    home.move("fix.md", "6-approved")
    line = home.start("push")
    until(lambda: "\nWAITING\n" in home.log("fix.md"), "the merge check")
    return line, signals / "go"


@pytest.mark.slow
def test_several_approved_at_once_land_as_a_fast_forward_and_then_verified_merges(home):
    names = ["a.md", "b.md", "c.md"]
    for name in names:
        home.drop(name, f"$ echo x > {name}\n")
    home.run()
    commits = {home.task(name)["commit"] for name in names}
    home.approve(*names)
    assert home.names("7-pushed") == names
    second_merge, third = parents(home, "main")
    assert {*parents(home, second_merge), third} == commits
    assert [home.log(name).count("== verify exited with 0") for name in names] == [2, 2, 2]
    assert list(home.remote.branches()) == ["main"]


@pytest.mark.slow
def test_a_conflict_or_a_red_merge_goes_back_to_the_agent_and_needs_approval_again(home):
    # Setup breaks on conflict markers, as a build tool would.
    home.configure({"setup": "if grep '<<<' a.txt; then exit 1; fi", "verify": "test ! -e red || test ! -e green"})
    home.drop("conflict.md", "$ echo round $DROPLINE_ROUND > a.txt\n")
    home.drop("lazy.md", "$ [ $DROPLINE_ROUND = 2 ] || echo lazy > a.txt\n")
    home.finish("red.md", "$ if [ -e green ]; then mv red amber; else echo x > red; fi\n")
    before = {name: home.task(name)["commit"] for name in ("conflict.md", "red.md")}
    base = home.remote.commit({"a.txt": "theirs\n", "green": ""})
    home.approve("lazy.md")
    home.approve(*before)
    assert (home.remote.tip(), home.names("5-done")) == (base, list(before))
    assert "a.txt still has conflict markers" in home.task("lazy.md")["reason"]
    assert not any(home.task(name)["approved_by"] for name in before)

    home.approve(*before)
    assert home.names("7-pushed") == list(before)
    assert (home.remote.show("main", "a.txt"), home.remote.show("main", "amber")) == ("round 2", "x")
    assert all(parents(home, home.task(name)["commit"]) == [commit, base] for name, commit in before.items())


@pytest.mark.slow
def test_a_base_that_moves_during_the_check_is_merged_and_checked_again(home):
    line, go = pause_in_the_merge_check(home)
    newest = home.remote.commit({"b.txt": "newer\n"})
    go.touch()
    assert line.wait(60) == 0
    assert parents(home, "main") == [newest, home.wait_for("fix.md", "7-pushed")["commit"]]
    assert home.log("fix.md").count("\nWAITING\n") == 2


@pytest.mark.promise(number=5)
@pytest.mark.slow
def test_an_approval_withdrawn_during_the_merge_check_pushes_nothing(home):
    line, go = pause_in_the_merge_check(home)
    base = home.remote.tip()
    home.move("fix.md", "5-done")
    go.touch()
    assert line.wait(60) == 0
    assert (home.remote.tip(), home.task("fix.md").folder) == (base, "5-done")


@pytest.mark.slow
def test_a_rewritten_base_never_gets_back_what_was_removed(home):
    clean = home.remote.tip()
    home.remote.commit({"leak": "oops\n"})
    home.finish("fix.md", "$ echo x >> a.txt\n")
    git(home.remote.path, "update-ref", "refs/heads/main", clean)
    assert (home.approve("fix.md")["waiting"], home.remote.tip()) == ("base_rewritten", clean)


@pytest.mark.slow
def test_a_base_that_is_red_by_itself_holds_the_ticket_and_spares_the_agent(home):
    home.finish("fix.md", "$ echo x >> a.txt\n")
    base = home.remote.commit({"b.txt": "BAD\n"})
    task = home.approve("fix.md")
    assert (task["waiting"], task["round"], home.remote.tip()) == ("base_broken", "1", base)


@pytest.mark.slow
def test_a_merge_cannot_follow_a_rename_into_a_protected_path(home):
    home.configure({"protected": ["ci/**"]})
    home.finish("fix.md", "$ echo x >> a.txt\n")
    base = home.remote.commit({"a.txt": None, "ci/a.txt": "one\n"})
    task = home.approve("fix.md")
    assert (task["waiting"], home.remote.tip()) == ("grant", base)
    assert "ci/a.txt is protected" in task["reason"]


@pytest.mark.slow
def test_a_merge_is_named_as_one_whatever_the_notes_of_its_round_say(home):
    home.finish("fix.md", "Mend a.txt\n$ [ $DROPLINE_ROUND = 3 ] || echo round $DROPLINE_ROUND > a.txt\n")
    home.dropline("reply", "fix", "Say it again")
    home.run()
    home.remote.commit({"a.txt": "theirs\n"})
    home.approve("fix.md")
    assert "conflict markers" in home.task("fix.md")["reason"]
    home.dropline("reply", "fix", "Just keep ours, please")
    home.run()
    home.approve("fix.md")
    subjects = git(home.remote.path, "log", "-3", "--first-parent", "--format=%s", "main").split("\n")
    assert subjects == [f"Merge newer commits into task {home.task('fix.md')['id']}", "Change a.txt", "Mend a.txt"]
