"""A change stays mergeable, and conflicts are shown before anyone reads the review."""

import json

import pytest


@pytest.mark.slow
def test_a_waiting_review_says_that_it_conflicts_with_another_ticket_or_the_base(home):
    home.remote.commit({"long.txt": "".join(f"{number}\n" for number in range(20))})
    home.finish("one.md", "$ echo one > a.txt; echo 1 >> a.txt; sed -i 1s/0/first/ long.txt\n")
    home.finish("near.md", "$ sed -i 20s/19/last/ long.txt\n")
    two = home.finish("two.md", "$ echo two > a.txt; echo x > b.txt\n")
    assert home.task("one.md").document.report.startswith(f"## It conflicts\n\n```text\n{two['id']} two.md: a.txt\n```")
    assert (
        "one.md: a.txt" in two.document.report.partition("## Review")[0],
        "It conflicts" in home.task("near.md").text,
    ) == (True, False)
    assert home.dropline("digest").stdout.count("[conflicts]") == 2
    status = home.dropline("status").stdout
    assert (status.count("[conflicts]"), f"with {two['id']} two.md: a.txt\n" in status) == (2, True)
    home.dropline("reject", "one")
    home.remote.commit({"b.txt": "a person's\n"})
    home.finish("later.md", "$ echo x > new.txt\n")
    home.dropline("archive")
    assert home.task("two.md").document.report.startswith("## It conflicts\n\n```text\nmain: b.txt\n```")
    listed = json.loads(home.dropline("status", "--json").stdout)["tasks"]
    assert {task["file"]: task["conflicts"] for task in listed if task["conflicts"]} == {"two.md": ["main: b.txt"]}


@pytest.mark.slow
def test_a_big_file_that_two_tickets_change_is_a_conflict_without_a_trial_merge(home):
    text = "".join(f"{number:0100}\n" for number in range(170_000))
    home.remote.commit({"both.txt": text, "one.txt": text})
    home.finish("one.md", "$ sed -i 1d both.txt one.txt; echo first > a.txt\n")
    two = home.finish("two.md", "$ echo last >> both.txt; echo two > a.txt\n")  # git could merge both.txt
    assert "one.md: a.txt, both.txt\n```" in two.document.report.partition("## Review")[0]


@pytest.mark.slow
def test_ten_tickets_that_conflict_go_round_in_turn(home):
    home.configure({"deliver": "base"})
    for number in range(10):
        script = f"if grep -q '<<<' a.txt; then sed -i '/^[<=>]/d' a.txt; else echo line {number} >> a.txt; fi"
        home.drop(f"{number}.md", f"$ {script}\n")
    home.run()
    approvals = 0
    while waiting := home.names("5-done"):
        approvals += len(waiting)
        home.approve(*waiting)
    runs = sum(home.log(f"{number}.md").count("== agent:") for number in range(10))
    assert (len(home.names("7-pushed")), runs, approvals) == (10, 19, 19)
    assert sorted(home.remote.show("main", "a.txt").split("\n")) == [*(f"line {n}" for n in range(10)), "one"]


@pytest.mark.slow
def test_a_ticket_gets_its_turn_when_the_one_ahead_is_rejected(home):
    home.configure({"deliver": "base"}, workers=1)
    for name in ("one", "two"):
        home.finish(f"{name}.md", f"$ echo {name} again > a.txt\n")
    home.remote.commit({"a.txt": "a person's\n"})
    home.approve("one.md")
    home.start()
    home.move("two.md", "6-approved")
    assert "one.md" in home.wait_for("two.md", "3-routed", waiting="turn")["reason"]
    home.dropline("reject", "one")
    home.wait_for("two.md", "5-done", round="2")
