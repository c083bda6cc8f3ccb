"""What lands is what was reviewed, whatever people have done to the remote meanwhile."""

import shutil

import pytest

from homes import git, until

pytestmark = pytest.mark.promise(number=13)
EDIT = "$ echo x >> a.txt\n"
AUTO = "#auto-approve\n"
BOTH = pytest.mark.parametrize("deliver", ["base", "branch"])


def files_on(home, branch):
    return git(home.remote.path, "ls-tree", "-r", "--name-only", branch).split()


def ever_had(home, path):
    return bool(git(home.remote.path, "log", "--all", "--format=%h", "--", path))


def runs(home, name):
    return home.log(name).count("== agent:")


def again(home, name, notes):
    home.dropline("reply", name, notes)
    home.run()
    return home.task(name)


def retried(home, name):
    home.dropline("retry", name)
    home.run()
    return home.task(name)


def landed(home, name):
    """Approve it, and merge its branch if it has one."""
    task = home.approve(name)
    assert task.folder == "7-pushed", task
    if task["branch"] != "main":
        home.remote.merge(task["branch"])
    return task


@BOTH
@pytest.mark.slow
def test_after_a_revert_the_next_review_shows_what_comes_back_and_that_lands(home, deliver):
    home.configure({"deliver": deliver})
    home.finish("fix.md", "$ echo f > feature.py\n")
    home.remote.revert(landed(home, "fix.md")["commit"])
    task = again(home, "fix.md", "I reverted it. Add a test.\n$ echo t > test.py")
    assert ("+++ b/feature.py" in task.text, "has been reverted" in task.text) == (True, True)
    landed(home, "fix.md")
    assert {"feature.py", "test.py"} <= set(files_on(home, "main"))


@BOTH
@pytest.mark.slow
def test_a_revert_after_the_review_gives_a_new_review_and_runs_no_agent(home, deliver):
    home.configure({"deliver": "branch"})
    home.finish("fix.md", "$ echo f > feature.py\n")
    first = home.approve("fix.md")
    assert "+++ b/feature.py" in again(home, "fix.md", "$ echo t > test.py").document.report
    home.remote.merge(first["branch"])
    home.remote.revert(first["commit"])
    home.configure({"deliver": deliver})
    before = home.remote.branches()
    task = home.approve("fix.md")
    if deliver == "base":  # a new destination needs its own approval
        task = home.approve("fix.md")
    assert (task.folder, home.remote.branches(), runs(home, "fix.md")) == ("5-done", before, 2)
    assert (home.changed("fix.md"), "feature.py is not the reviewed one" in task.document.report) == (["test.py"], True)
    landed(home, "fix.md")
    assert files_on(home, "main") == ["a.txt", "b.txt", "test.py"]


@pytest.mark.slow
def test_what_a_person_reverted_is_not_brought_back_by_an_automatic_approval(home):
    home.configure({"deliver": "base"})
    reverted = home.remote.revert(home.finish("fix.md", f"{AUTO}$ echo f > feature.py\n")["commit"])
    assert (again(home, "fix.md", "Once more.").folder, home.remote.tip()) == ("5-done", reverted)


@pytest.mark.slow
def test_a_conflict_with_no_markers_keeps_the_persons_side_and_names_the_agents(home):
    home.remote.commit({"logo.png": b"OLD\0", "old.py": "x\n", "gone.py": "y\n", "lone.py": "z\n"})
    home.configure({"deliver": "base"})
    changes = {
        "logo.png": "printf 'AGENT\\0' > logo.png",
        "old.py": "echo agent >> old.py",
        "gone.py": "rm gone.py",
        "thing/inside": "mkdir thing; echo x > thing/inside",
    }
    for number, change in enumerate(changes.values()):
        home.drop(f"{number}.md", f"{AUTO}$ [ $DROPLINE_ROUND != 1 ] || {{ {change}; echo x > new{number}; }}\n")
    home.drop("alone.md", f"{AUTO}$ [ $DROPLINE_ROUND != 1 ] || echo agent >> lone.py\n")
    for script in ("gate", "route", "work"):
        home.dropline(script)
    theirs = home.remote.commit(
        {"logo.png": b"PERSON\0", "old.py": None, "lone.py": None, "gone.py": "kept\n", "thing": "a file\n"}
    )
    home.run()
    assert (home.remote.tip(), home.task("alone.md")["waiting"]) == (theirs, "left_out")
    for number, path in enumerate(changes):
        assert home.changed(f"{number}.md") == [f"new{number}"]
        assert path in home.task(f"{number}.md").document.report.partition("### Left out")[2]


@pytest.mark.slow
def test_an_agent_can_take_its_side_of_a_conflict_with_no_markers_and_the_review_shows_that(home):
    home.remote.commit({"logo.png": b"OLD\0"})
    home.configure({"deliver": "base"})
    script = "git checkout left-out/conflict -- logo.png || printf 'AGENT\\0' > logo.png"
    home.finish("fix.md", f"$ {script}\n")
    home.remote.commit({"logo.png": b"PERSON\0"})
    assert (home.approve("fix.md").folder, home.changed("fix.md")) == ("5-done", ["logo.png"])
    home.approve("fix.md")
    assert home.remote.show("main", "logo.png") == "AGENT\0"


@BOTH
@pytest.mark.parametrize("keeps_mirror", [True, False])
@pytest.mark.slow
def test_history_that_was_purged_from_the_base_never_returns_and_the_change_is_rebuilt(home, deliver, keeps_mirror):
    home.configure({"deliver": deliver})
    clean = home.remote.tip()
    home.remote.commit({"dump.csv": "customers\n"})
    home.remote.commit({"deep/other.txt": "later\n"})
    home.finish("fix.md", f"Pad the minutes\n{EDIT}")
    home.remote.force("main", clean)
    if not keeps_mirror:
        shutil.rmtree(home.root / "state/mirrors")
    held = home.approve("fix.md")
    assert (held["waiting"], "+x" in held.document.report) == ("base_rewritten", True)
    task = retried(home, "fix.md")
    assert (task.folder, home.changed("fix.md"), runs(home, "fix.md")) == ("5-done", ["a.txt"], 1)
    assert git(home.remote.path, "log", "--format=%P %s", "-1", landed(home, "fix.md")["commit"]) == (
        f"{clean} Pad the minutes"
    )
    assert not ever_had(home, "dump.csv")


@pytest.mark.parametrize("is_reviewed_first", [False, True])
@pytest.mark.slow
def test_a_file_that_was_purged_from_the_tickets_branch_never_returns(home, is_reviewed_first):
    first = home.finish("fix.md", "$ [ -e feature.py ] || { echo f > feature.py; echo customers > dump.csv; }\n")
    branch = home.approve("fix.md")["branch"]
    if is_reviewed_first:
        again(home, "fix.md", "$ echo t > test.py")
    home.remote.amend(branch, {"dump.csv": None})
    if is_reviewed_first:
        assert home.approve("fix.md")["waiting"] == "base_rewritten"
        retried(home, "fix.md")
    else:
        again(home, "fix.md", "$ echo t > test.py")
    assert (home.changed("fix.md"), home.approve("fix.md").folder) == (["test.py"], "7-pushed")
    assert files_on(home, branch) == ["a.txt", "b.txt", "feature.py", "test.py"]
    assert (ever_had(home, "dump.csv"), first["commit"] in git(home.remote.path, "rev-list", "--all")) == (False, False)


@pytest.mark.slow
def test_a_child_does_not_bring_back_what_was_purged_from_its_parents_branch(home):
    home.drop("parent.md", "$ echo f > feature.py; echo customers > dump.csv\n")
    home.finish("child.md", f"---\nafter: [parent.md]\n---\n{EDIT}")
    home.remote.amend(home.approve("parent.md")["branch"], {"dump.csv": None})
    assert home.approve("child.md")["waiting"] == "base_rewritten"
    retried(home, "child.md")
    assert files_on(home, home.approve("child.md")["branch"]) == ["a.txt", "b.txt", "feature.py"]
    assert not ever_had(home, "dump.csv")


@pytest.mark.slow
def test_a_branch_that_still_holds_what_was_purged_from_the_base_gets_nothing_more(home):
    clean = home.remote.tip()
    home.remote.commit({"dump.csv": "customers\n"})
    branch = home.finish("fix.md", AUTO + EDIT)["branch"]
    home.remote.force("main", clean)
    held = again(home, "fix.md", "More.")
    assert (held["waiting"], f"Rebase the branch {branch}" in held.text) == ("base_rewritten", True)
    git(home.remote.path, "branch", "-D", branch)
    assert retried(home, "fix.md").folder == "5-done"
    home.approve("fix.md")
    assert (home.remote.show(branch, "a.txt"), ever_had(home, "dump.csv")) == ("one\nx\nx", False)


@pytest.mark.slow
def test_a_base_that_is_rewound_during_the_check_does_not_get_its_commit_back(home):
    (signals := home.folder / "signals").mkdir()
    verify = f"while [ -e {signals}/wait ]; do echo WAITING; sleep 0.02; done"
    home.configure({"deliver": "base", "verify": verify, "read": [str(signals)]})
    clean = home.remote.tip()
    home.remote.commit({"dump.csv": "customers\n"})
    home.finish("fix.md", EDIT)
    (signals / "wait").touch()
    home.move("fix.md", "6-approved")
    home.start()
    until(lambda: "\nWAITING\n" in home.log("fix.md"), "the check before the push")
    home.remote.force("main", clean)
    (signals / "wait").unlink()
    assert (home.wait_for("fix.md", "0-held")["waiting"], home.remote.tip()) == ("base_rewritten", clean)


@BOTH
@pytest.mark.parametrize("scripts", [(), ("gate", "route"), ("gate", "route", "work")])
@pytest.mark.slow
def test_a_restored_backup_does_not_land_a_task_twice(home, deliver, scripts):
    home.configure({"deliver": deliver})
    home.drop("fix.md", AUTO + EDIT)
    for script in scripts:
        home.dropline(script)
    home.dropline("backup", home.folder / "backup.tar.gz")
    home.run()
    before = home.remote.branches()
    home.restore(home.folder / "backup.tar.gz")
    home.run()
    task = home.task("fix.md")
    assert (home.remote.branches(), task["waiting"] or task.folder) == (
        before,
        "7-pushed" if "work" in scripts else "landed",
    )


@pytest.mark.slow
def test_a_path_under_a_filter_never_gets_plain_text_and_other_work_goes_on(home):
    home.remote.commit({".gitattributes": "secrets/** filter=git-crypt\n", "secrets/live.yml": b"\0GITCRYPT\0\x93"})
    home.configure(repairs=0)
    refused = ["echo x > secrets/new.yml", "echo x > secrets/live.yml", "rm .gitattributes; echo x > secrets/new.yml"]
    for number, script in enumerate(refused):
        home.drop(f"{number}.md", f"{AUTO}$ {script}\n")
    home.drop("later.md", "$ echo plain > vault.yml\n")
    assert home.finish("other.md", AUTO + EDIT).folder == "7-pushed"
    for number in range(len(refused)):
        assert 'goes through the git filter "git-crypt"' in home.task(f"{number}.md")["reason"]
    home.remote.commit({".gitattributes": "*.yml filter=git-crypt\n"})
    assert "vault.yml goes through the git filter" in home.approve("later.md")["reason"]


@pytest.mark.slow
def test_a_round_starts_from_the_remotes_default_branch_branches_and_tags_as_they_are_now(home):
    home.configure({"base": None, "deliver": "base"})
    for name in ("branch", "tag"):
        git(home.remote.path, name, f"old-{name}", "main")
    home.finish("first.md", EDIT)
    former = home.remote.tip()
    for words in (["branch", "-m", "old-branch", "trunk"], ["tag", "-d", "old-tag"], ["tag", "v2", "main"]):
        git(home.remote.path, *words)
    git(home.remote.path, "symbolic-ref", "HEAD", "refs/heads/trunk")
    home.finish("fix.md", f"{AUTO}$ git for-each-ref --format='%(refname:lstrip=1)' > refs\n")
    assert home.remote.tip("main") == former
    seen = ["heads/work", "remotes/origin/HEAD", "remotes/origin/main", "remotes/origin/trunk", "tags/v2"]
    assert home.remote.show("trunk", "refs").split() == seen


@pytest.mark.slow
def test_a_base_that_was_renamed_or_emptied_holds_the_ticket_until_there_is_one(home):
    home.drop("renamed.md", EDIT)
    done = home.finish("emptied.md", "$ echo y >> b.txt\n")
    git(home.remote.path, "branch", "-m", "main", "trunk")
    held = home.approve("renamed.md")
    assert (held["waiting"], held["reason"].endswith("to one that it has: trunk")) == ("no_base", True)
    home.configure({"base": "trunk"})
    assert home.approve("renamed.md").folder == "7-pushed"

    for branch in home.remote.branches():
        git(home.remote.path, "update-ref", "-d", f"refs/heads/{branch}")
    held = home.approve("emptied.md")
    assert (held["waiting"], "is empty" in held["reason"], "+y" in held.text) == ("no_base", True, True)
    shutil.rmtree(home.root / "state/mirrors")
    home.remote.branch = "trunk"
    home.remote.rewrite({"b.txt": "two\n", "fresh.txt": ""})
    task = retried(home, "emptied.md")
    assert (task.folder, home.changed("emptied.md")) == ("5-done", ["b.txt"])
    assert (task["commit"] != done["commit"], home.approve("emptied.md").folder) == (True, "7-pushed")


@pytest.mark.slow
def test_a_silent_remote_is_given_up_on_and_delays_no_other_repository(home):
    ssh, dead = home.folder / "ssh", home.folder / "dead"
    ssh.write_text(f'#!/bin/sh\n[ -e {dead} ] && exec sleep 600\nfor last; do :; done\nexec sh -c "$last"\n')
    ssh.chmod(0o755)
    home.env |= {"GIT_SSH_COMMAND": str(ssh), "GIT_SSH_VARIANT": "simple"}
    git(home.folder, "clone", "-q", "--bare", home.remote.path, "other.git")
    repos = {"app": {"url": f"ssh://stand-in{home.remote.path}"}, "other": {"url": str(home.folder / "other.git")}}
    home.configure(repos=repos, stall="10s", backoff="1h")
    home.drop("silent.md", EDIT)
    home.finish("healthy.md", f"---\nrepo: other\n---\n{EDIT}")
    dead.touch()
    home.move("silent.md", "6-approved")
    home.start()
    until(lambda: any(event["note"].startswith("approved") for event in home.journal()), "the approval")
    home.move("healthy.md", "6-approved")
    home.wait_for("healthy.md", "7-pushed")
    assert not home.task("silent.md")["waiting"], "the silent remote's push had ended first"
    assert "got no answer in time" in home.wait_for("silent.md", "6-approved", waiting="remote")["reason"]
    home.drop("next.md", EDIT)
    assert "it was silent a moment ago; using the base as last fetched" in home.wait_for("next.md", "5-done").text


@pytest.mark.parametrize("is_reviewed_first", [False, True])
@pytest.mark.parametrize("removal", ["reverted", "by the reviewer"])
@pytest.mark.slow
def test_a_child_does_not_bring_back_what_is_gone_from_its_squashed_parent(home, removal, is_reviewed_first):
    child = f"---\nafter: [parent.md]\n---\n{EDIT}"
    home.finish("parent.md", "$ echo f > feature.py; echo d > debug.py\n")
    if is_reviewed_first:
        home.finish("child.md", child)
    branch = home.approve("parent.md")["branch"]
    if removal == "reverted":
        home.remote.revert(home.remote.commit({"feature.py": "f\n", "debug.py": "d\n"}))
    else:
        home.remote.commit({"debug.py": None}, branch)
        home.remote.commit({"feature.py": "f\n"})
    before = files_on(home, "main")
    task = home.approve("child.md") if is_reviewed_first else home.finish("child.md", child)
    assert (task.folder, home.changed("child.md"), runs(home, "child.md")) == ("5-done", ["a.txt"], 1)
    landed(home, "child.md")
    assert files_on(home, "main") == before


@pytest.mark.parametrize("keeps_mirror", [True, False])
@pytest.mark.slow
def test_a_child_of_a_squashed_and_deleted_branch_can_be_merged_by_plain_git(home, keeps_mirror):
    home.finish("parent.md", "$ grep -q f f.py && echo d > debug.py || echo f > f.py\n")
    home.note("parent.md", "Once more.")
    retried(home, "parent.md")
    branch = home.approve("parent.md")["branch"]
    home.finish("child.md", "---\nafter: [parent.md]\n---\n$ echo g >> f.py; rm debug.py\n")
    home.remote.commit({"f.py": "f\n", "debug.py": "d\n"})
    git(home.remote.path, "branch", "-D", branch)
    if not keeps_mirror:
        shutil.rmtree(home.root / "state/mirrors")
    assert (home.approve("child.md").folder, runs(home, "child.md")) == ("5-done", 1)
    home.remote.merge(home.approve("child.md")["branch"])
    assert (files_on(home, "main"), home.remote.show("main", "f.py")) == (["a.txt", "b.txt", "f.py"], "f\ng")


@pytest.mark.slow
def test_a_child_whose_parents_branch_was_deleted_unmerged_says_so_and_waits(home):
    home.finish("parent.md", "$ echo f > feature.py\n")
    git(home.remote.path, "branch", "-D", home.approve("parent.md")["branch"])
    child = home.finish("child.md", f"---\nafter: [parent.md]\nauto_approve: true\n---\n{EDIT}")
    assert (child.folder, "was deleted and not merged" in child.document.report) == ("5-done", True)


@pytest.mark.slow
def test_a_change_made_on_an_older_commit_is_not_approved_automatically(home):
    home.configure({"deliver": "base"})
    tip = home.remote.commit({"later.py": "x\n"})
    task = home.finish("old.md", f"{AUTO}$ git checkout -q HEAD~; echo x >> a.txt\n")
    assert (task.folder, "undoes later work" in task.document.report, home.remote.tip()) == ("5-done", True, tip)
    assert home.finish("amend.md", f"{AUTO}$ echo x >> a.txt; git commit -qa --amend -m Again\n").folder == "7-pushed"
