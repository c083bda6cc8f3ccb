"""Each button, pressed in Chromium, does what the move by hand does."""

import re

import pytest
from playwright.sync_api import expect

from chat import Chat
from homes import processes_with, until
from panels import CHANGE, FAILURE, QUESTION, press


def test_the_first_page_answers_retries_rejects_releases_and_approves(home, page):
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    home.drop("ask.md", QUESTION)
    home.drop("bad.md", FAILURE)
    home.drop("draft.md", "Later\n$ echo x >> b.txt\n", "0-held")
    home.drop("one.md", CHANGE)
    home.start()

    expect(page.get_by_text("Which colour?")).to_be_visible()
    page.get_by_label("Your answer").fill("Blue.\n$ rm $DROPLINE_RESULT; echo blue > c.txt")
    page.get_by_role("button", name="Answer").click()
    assert "+blue" in home.wait_for("ask.md", "5-done").text

    expect(page.get_by_text("It cannot be done.")).to_be_visible()
    press(page, "Do the impossible", "Retry")
    home.wait_for("bad.md", "8-error", round="2")
    expect(page.get_by_role("article", name="Do the impossible")).to_contain_text("round 2")
    press(page, "Do the impossible", "Reject", "Not worth it")
    home.wait_for("bad.md", "archive", outcome="rejected", reason="Not worth it")

    press(page, "Later", "Release")
    home.wait_for("draft.md", "5-done")
    expect(page.get_by_role("article", name="Later")).to_contain_text("checks passed")
    press(page, "Later", "Send notes", "$ echo noted > d.txt")
    assert "+noted" in home.wait_for("draft.md", "5-done", round="2").text

    done = home.wait_for("one.md", "5-done")
    press(page, "Add a line", "Approve")
    home.wait_for("one.md", "7-pushed")
    assert home.remote.tip(f"dropline/{done['id']}") == done["commit"]
    expect(page).to_have_title("(2) Needs you · Dropline")


@pytest.mark.promise(number=7)
def test_a_ticket_shows_its_review_and_approves_the_commit_that_it_names(home, page):
    home.configure(repo={"verify": "for test in tests/*.sh; do [ ! -f $test ] || sh $test || exit 1; done"})
    script = "$ mkdir tests; echo 'grep def m.py' > tests/t.sh; echo 'def f(): pass' > m.py; echo Wrote f.\n"
    done = home.finish("one.md", f"Write a function\n{script}")
    page.get_by_role("link", name="Write a function").click()
    for heading in ("Request", "The agent's summary", "Checks", "Evidence", "Timeline"):
        expect(page.get_by_role("heading", name=heading, exact=True)).to_be_visible()
    expect(page.locator(".diff .added .keyword").first).to_have_text("def")
    expect(page.get_by_label("Facts")).to_contain_text("May change any unprotected file in app")
    page.get_by_role("button", name=f"Approve {done['commit'][:12]}").click()
    expect(page.locator("#folder")).to_have_text("6-approved")

    for button, folder in (("Stop", "0-held"), ("Back to review", "5-done")):
        page.get_by_role("button", name=button).click()
        page.get_by_role("dialog").get_by_role("button", name=button).click()
        expect(page.locator("#folder")).to_have_text(folder)
    page.get_by_role("button", name="Approve").click()
    home.start()
    expect(page.locator("#folder")).to_have_text("7-pushed")
    assert home.remote.tip(f"dropline/{done['id']}") == done["commit"]


def test_a_new_task_is_checked_written_watched_and_stopped(home, page):
    page.get_by_role("link", name="New task").click()
    ticking = "while sleep 0.2; do echo tick $((n += 1)); done"
    page.get_by_label("What do you want done?").fill(request := f"\nCount: slowly\n$ {ticking} & exec sleep 86417")
    page.get_by_label("Scope").fill("../outside")
    page.get_by_label("Priority").select_option("high")
    page.get_by_role("button", name="Add to the inbox").click()
    expect(page.get_by_role("alert")).to_contain_text("Nothing was added")
    expect(page.get_by_label("What do you want done?")).to_have_value(request)
    assert home.paths() == []

    page.get_by_label("Scope").fill("*.{txt,md}\ndocs/**")
    until((home.root / "state/mirrors/app.git/refs.json").exists, "the fetch that the form starts and may not wait for")
    page.get_by_role("button", name="Add to the inbox").click()
    expect(page.get_by_role("alert")).to_contain_text("Read the warning")
    page.get_by_role("button", name="Add to the inbox").click()
    expect(page.locator("#folder")).to_have_text("1-inbox")
    home.start()
    task = home.wait_for("count-slowly.md", "4-working", priority="high")
    assert "(*.{txt,md}, docs/**)" in task["grant"]
    expect(page).to_have_url(re.compile(f"/task/{task['id']}$"))
    expect(page.locator("#log-text")).to_contain_text("tick 1\n")
    ticks = page.locator("#log-text").inner_text().count("tick")
    expect(page.locator("#log-text")).to_contain_text(f"tick {ticks + 2}\n")

    page.get_by_role("link", name="Board").click()
    expect(page.get_by_role("region", name="4-working")).to_contain_text(re.compile(r"1 of 3.*tick \d+", re.DOTALL))
    page.get_by_role("link", name="Count: slowly").click()
    page.get_by_role("button", name="Stop").click()
    page.get_by_role("dialog").get_by_role("button", name="Stop").click()
    home.wait_for("count-slowly.md", "0-held", waiting="stopped")
    until(lambda: not processes_with("sleep 86417"), "the agent to end")


def test_a_refused_message_is_found_with_its_reason_released_and_followed_across_its_thread(home, page):
    chat = Chat(home)
    name = chat.say("mallory", "@bot tidy the pantry\n$ echo tidy >> a.txt; echo Tidied.")
    chat.say("bob", "The pantry is a mess.")
    home.run()
    page.get_by_role("link", name="Board").click()
    page.get_by_role("searchbox").fill("PANTRY mallory")
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="In the archive").get_by_role("article")).to_have_count(1)
    page.get_by_role("link", name="Refused messages").click()
    expect(page.get_by_role("article", name="tidy the pantry")).to_contain_text("mallory is not a member of chat")
    press(page, "tidy the pantry", "Release")
    expect(page.get_by_role("article")).to_have_count(1)
    home.run()
    task = home.wait_for(name, "5-done")
    page.goto(f"/task/{task['id']}")
    expect(page.locator("#conversation")).to_contain_text(re.compile(r"bob.*chat general.*a mess.*as above", re.DOTALL))
    expect(page.locator("#review")).to_contain_text("Tidied")
    expect(page.locator("#conversation")).not_to_contain_text("Tidied")


def test_the_board_filters_and_the_archive_pages(home, page):
    home.configure(repos=home.config["repos"] | {"site": home.config["repos"]["app"]})
    home.drop("app.md", CHANGE)
    home.finish("site.md", f"---\nrepo: site\ntitle: On the site\n---\n{CHANGE}")
    for number in range(45):
        home.drop(f"draft-{number}.md", f"Draft {number}\n", "0-held")
        home.drop(f"old-{number}.md", f"Old {number}\n", "archive")
    page.goto("/board")
    page.get_by_label("Repository").select_option("site")
    expect(page.locator(".tile b")).to_have_text(["On the site"])
    page.get_by_role("link", name="Clear").click()
    page.get_by_role("link", name="25 more").click()
    expect(page.locator(".tile")).to_have_count(45)

    page.get_by_role("link", name="Archive", exact=True).click()
    page.wait_for_function(
        "() => document.querySelectorAll('article').length >= 40 && !document.querySelector('[aria-busy]')"
    )
    if page.get_by_role("article").count() < 45:  # a slow machine's search has gone on by itself
        page.get_by_role("link", name="Show older").click()
    expect(page.get_by_role("article")).to_have_count(45)


def test_health_pauses_and_resumes_the_line(home, page):
    page.get_by_role("navigation").get_by_role("link", name="Health").click()
    page.get_by_role("button", name="Pause new work").click()
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    assert home.finish("one.md", CHANGE).folder == "3-routed"
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_role("button", name="Pause new work")).to_be_visible()
    home.run()
    expect(page.get_by_role("img", name="Rounds that ended each day").locator("rect")).to_have_count(1)


def test_the_keyboard_alone_approves_and_writes_notes(home, page):
    home.drop("one.md", f"---\npriority: high\n---\n{CHANGE}")
    home.finish("two.md", "Second\n$ echo x >> b.txt\n")
    expect(page.get_by_role("article")).to_have_count(2)
    for key in ("j", "j", "k", "a"):
        page.keyboard.press(key)
    assert home.task("one.md").folder == "5-done"
    page.keyboard.press("Enter")
    home.wait_for("one.md", "6-approved")
    expect(page.get_by_role("link", name="Second")).to_be_focused()
    with page.expect_navigation():
        page.keyboard.press("Enter")
    page.keyboard.press("n")
    page.keyboard.type("just ask")
    page.keyboard.press("Control+Enter")
    assert home.wait_for("two.md", "1-inbox").document.notes == "just ask"
    for key in ("Escape", "2"):
        page.keyboard.press(key)
    expect(page).to_have_url(re.compile("/board$"))
