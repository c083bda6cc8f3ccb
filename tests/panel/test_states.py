"""What the panel says of a task, the remote and the scheduler is true."""

import re
import signal

from playwright.sync_api import expect

from dropline.home import Home
from dropline.llm import accounts
from dropline.store.logbook import Usage
from homes import git, result, until
from panels import CHANGE, next_round


def test_rejecting_a_second_round_says_what_stays_on_the_remote(home, page):
    home.finish("one.md", CHANGE)
    first = home.approve("one.md")
    second = next_round(home, "one.md")
    pushed, unpushed, branch = first["commit"][:12], second["commit"][:12], first["branch"]
    page.goto(f"/task/{first['id']}")
    page.get_by_role("button", name="Reject").click()
    box = page.get_by_role("dialog")
    expect(box).to_contain_text(f"Commit {unpushed} is not pushed. Commit {pushed}, which was pushed before, stays")
    box.get_by_role("button", name="Reject").click()
    expect(page.get_by_role("status")).to_have_text("“Add a line” is closed, and in the archive.")
    expect(page.get_by_label("Facts")).to_contain_text(f"{pushed} is on {branch}. {unpushed} is not pushed.")
    assert f"{pushed} stays on {branch}, and {unpushed} was not pushed" in home.task("one.md").text
    assert home.remote.tip(branch) == first["commit"]


def test_a_branch_that_was_merged_and_deleted_shows_as_merged_with_no_other_task(home, page):
    home.finish("one.md", CHANGE)
    task = home.approve("one.md")
    page.goto(f"/task/{task['id']}")
    home.remote.merge(task["branch"])
    git(home.remote.path, "branch", "-D", task["branch"])
    home.start()
    expect(page.locator("#heading")).to_contain_text("merged")
    expect(page.get_by_label("Facts")).to_contain_text("which the remote no longer has")
    expect(page.get_by_role("button", name="Reopen")).to_have_count(0)


def test_a_pull_request_shows_as_open_closed_reopened_and_merged(forge, page):
    issue, number = forge.delivered()
    page.goto(f"/task/{forge.ticket(issue)['id']}")
    state = page.get_by_label("Facts").locator("dd", has_text=f"/pull/{number}").locator(".badge")
    expect(state).to_have_text("open")
    for act, shown in (
        (forge.github.close, "closed"),
        (forge.github.reopen, "open"),
        (forge.github.merge, "merged"),
    ):
        forge.github.advance(1)
        act(number, "bob")
        forge.turn()
        expect(state).to_have_text(shown)


def test_a_suspended_or_killed_scheduler_is_red_whatever_ran_by_hand(home, page, panel):
    def healthz():
        return panel.stranger().get("/healthz").status_code

    home.dropline("work")
    scheduler = home.start()
    page.goto("/health")
    expect(page.locator("#presence")).to_have_text("Running")
    until(lambda: (home.root / "state/locks/scheduler.pulse").exists())
    scheduler.send_signal(signal.SIGSTOP)
    expect(page.locator("#presence .bad")).to_be_visible()
    expect(page.locator("#line .alarm.bad")).to_contain_text("is suspended")
    assert (healthz(), "dropline_scheduler_up 0.0" in panel.get("/metrics").text) == (503, True)
    assert "is running" not in home.dropline("status").stdout
    scheduler.send_signal(signal.SIGCONT)
    until(lambda: healthz() == 200)
    home.dropline("work")
    scheduler.kill()
    expect(page.locator("#presence")).to_have_text("Not running")
    assert healthz() == 503


def test_health_has_every_alert_and_whole_sums_of_money(home, page):
    home.configure(schedules={"nightly": {"cron": "0 3 * * *", "task": "missing.md"}})
    accounts.record(Home(home.root), "ticket", Usage("model", 100, 0, 10, 1234.56))
    page.goto("/health")
    expect(page.locator("#line")).to_contain_text("schedules.nightly.task")
    expect(page.locator("#cost .legend")).to_contain_text("1,234.56 in 30 days")


def test_a_hooks_reason_is_on_the_card_and_the_advice_names_a_button(home, page):
    home.remote.hook("pre-receive", "echo 'Commits need a ticket number.' >&2; exit 1")
    home.finish("one.md", CHANGE)
    home.approve("one.md")
    expect(page.get_by_role("article").locator(".about")).to_contain_text("Commits need a ticket number.")
    expect(page.get_by_role("article")).not_to_contain_text("failed to push some refs")
    page.get_by_role("link", name="Add a line").click()
    expect(page.locator("#problem-1")).to_contain_text("Fix that, then press Retry.")
    home.remote.hook("pre-receive", "exit 0")
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("dialog")).to_contain_text("only the push is tried again")
    page.keyboard.press("Enter")
    home.wait_for("one.md", "1-inbox")
    home.run()
    assert (home.task("one.md").folder, home.task("one.md")["round"]) == ("7-pushed", "1")


def test_the_filter_by_repository_finds_its_tasks_in_every_folder_and_the_archive(home, page):
    home.configure(repos=home.config["repos"] | {"site": home.config["repos"]["app"]})
    headers = {"app": "", "site": "---\nrepo: site\n---\n"}
    for repo, header in headers.items():
        home.drop(f"{repo}-done.md", f"{header}Task done in {repo}\n$ echo x >> a.txt\n")
        home.drop(f"{repo}-ended.md", f"{header}Task ended in {repo}\n")
    home.run()
    for repo, header in headers.items():
        home.drop(f"{repo}-draft.md", f"{header}Task drafted in {repo}\n", "0-held")
        home.drop(f"{repo}-new.md", f"{header}Task new in {repo}\n")
    for path in ("/board", "/board?q=task"):
        page.goto(path)
        for repo in headers:
            page.get_by_label("Repository").select_option(repo)
            expect(page.locator(".tile b")).to_have_text([f"Task {at} in {repo}" for at in ("drafted", "new", "done")])
            expect(page.locator("#found h3")).to_have_text([f"Task ended in {repo}"])


def test_a_search_finds_words_and_phrases_that_were_said_and_shows_the_line(home, page):
    home.drop("one.md", "First\n$ echo x >> a.txt; printf 'I rotated the %sg file.' lo\n")
    home.drop("two.md", "Second\nThe file is rotated.\n$ echo x >> a.txt\n")
    home.drop("old.md", f"Third\nWhere is the LOG\nfile?\n$ {result('answer', 'In /var.')}\n")
    home.finish("none.md", "Fourth\n")
    page.goto("/board")
    for query in ("log", '"log file"'):
        page.get_by_role("searchbox").fill(query)
        page.keyboard.press("Enter")
        expect(page).to_have_url(re.compile("q=.*log" + "[+]file" * (" " in query)))
        expect(page.locator(".tile q")).to_have_text(["I rotated the log file."])
        expect(page.locator("#found blockquote")).to_contain_text(["Where is the LOG"])
        expect(page.locator("#found h3")).to_have_text(["Third"])
    for query in ('"rotated file"', '"no summary"'):
        page.goto(f"/board?q={query}")
        expect(page.get_by_text("No open task fits")).to_be_visible()
