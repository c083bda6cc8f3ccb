"""A plan and a proposed lesson, as a person meets them in the panel."""

from playwright.sync_api import expect

from dropline.task.review import Spending
from homes import result
from panels import CHANGE, amend, next_round, press
from planning import SPEC, edit, part, proposing, spec, with_planner

HOSTILE = "<img src=/x onerror=alert(1)>"
TITLE = "Receipts"
RULE = "Always pad minutes with zeros."
DIAMOND = (
    part("store", covers=["Keep the receipts in a store"], scope=["store.txt"]),
    part("print", "store", covers=["Print each one on demand"], title=f"Print {HOSTILE}"),
    part("export", "store"),
    part("menu", "print", "export"),
)


def planned(home, page, *parts):
    with_planner(home, proposing(*parts), {"deliver": "base"})
    page.goto(f"/task/{home.finish('spec.md', spec(title=TITLE))['id']}")


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_a_plan_is_read_as_a_graph_edited_and_approved(home, page):
    planned(home, page, *DIAMOND)
    expect(page.locator("#story .card:visible").first).to_contain_text("Send them by mail as well.")
    expect(page.locator("#graph .edge")).to_have_count(4)
    store, left, right, menu = (node.bounding_box() for node in page.locator("#graph .node").all())
    assert store["y"] < left["y"] == right["y"] < menu["y"]
    assert left["x"] < store["x"] == menu["x"] < right["x"]
    expect(page.get_by_role("article", name="print")).to_contain_text(HOSTILE)
    expect(page.locator("main img")).to_have_count(0)

    page.keyboard.press("e")
    field = page.get_by_label("The tasks")
    text = field.input_value() + "\n### mail: Send mail\n- after: meun\n- covers: Send them by mail\n#auto-approve\n"
    field.fill(text + "$ echo mail > mail.txt\n")
    click(page, "Save")
    line = text.split("\n").index("- after: meun") + 1
    expect(page.locator("#plan-form .refusal")).to_contain_text(f'line {line} of the plan: "mail" comes after "meun"')
    assert field.evaluate("each => each.value.slice(each.selectionStart, each.selectionEnd)") == "- after: meun"
    assert "meun" not in home.task("spec.md").text
    page.keyboard.type("- after: menu")
    click(page, "Save")
    expect(page.locator("#graph .node")).to_have_count(5)
    expect(page.locator("#uncovered")).to_have_count(0)
    expect(page.get_by_role("article", name="mail")).to_contain_text("goes out without review")
    expect(page.locator("#approval")).to_contain_text("1 without review")

    click(page, "Approve the plan")
    expect(page.get_by_role("status")).to_have_text(f"“{TITLE}” is approved.")
    home.run()
    assert home.changed("spec-menu.md") == ["menu.txt"]
    assert home.task("spec-mail.md").folder == "6-approved"
    expect(page.locator("#progress")).to_contain_text("0 of 5 tasks delivered, 4 to review, 1 to be pushed")
    page.locator("#graph").get_by_role("link", name="store to review").click()
    expect(page.get_by_label("Facts").get_by_role("link", name=TITLE)).to_be_visible()


def test_an_edit_in_the_file_is_never_approved_unseen_and_a_broken_one_is_repaired_here(home, page, panel):
    planned(home, page, *DIAMOND[:2])
    seen = {each.get_attribute("name"): each.input_value() for each in page.locator("#approval input").all()}
    edit(home, "spec.md", "echo store", "echo other")
    refused = panel.post(f"/task/{home.task('spec.md')['id']}", **seen)
    assert (refused.status_code, "changed since you read it" in refused.text) == (409, True)
    expect(page.get_by_role("button", name="Approve the plan")).to_be_disabled()
    page.locator("#approval").get_by_role("button", name="Show it").click()
    expect(page.locator("#parts")).to_contain_text("echo other")

    edit(home, "spec.md", "- after: store", "- after: print")
    assert home.approve("spec.md").folder == "0-held"
    page.goto("/")
    row = page.get_by_role("article", name=TITLE)
    expect(row).to_contain_text("these wait for each other")
    expect(row.locator(".buttons").first.locator("> :is(a, button)")).to_have_text(
        ["Edit the plan", "Send notes", "Reject"]
    )
    row.get_by_role("link", name=TITLE).click()
    expect(page.locator("#broken")).to_contain_text("- after: print")
    page.get_by_role("link", name="Edit the plan").click()
    field = page.get_by_label("The tasks")
    field.fill(field.input_value().replace("- after: print", "- after: store"))
    click(page, "Save")
    expect(page.locator("#folder")).to_have_text("5-done")
    expect(page.locator("#parts")).to_contain_text("echo other")

    with_planner(home, f'case "$PROMPT" in *"One is enough"*) {proposing(DIAMOND[0])};; esac')
    page.get_by_label("Notes for the agent").fill("One is enough.")
    click(page, "Send notes")
    home.wait_for("spec.md", "1-inbox")
    home.run()
    page.goto("/")
    expect(row).to_contain_text("a plan of 1 task")
    press(page, TITLE, "Approve")
    home.wait_for("spec.md", "6-approved")


def test_a_plan_under_way_is_one_row_with_what_blocks_it_and_its_cost_and_stops_as_one(home, page):
    question = part("export", "store", command=result("question", "Which format?"))
    with_planner(home, proposing(*DIAMOND[:2], question, DIAMOND[3]), {"deliver": "base"})
    home.finish("spec.md", spec(title=TITLE, auto_approve=True))
    plan = home.approve("spec.md")
    for name, cost in (("spec.md", 0.25), ("spec-store.md", 1)):
        amend(home, name, spending=Spending(calls=1, cost=cost))
    page.goto("/")
    row = page.get_by_role("article", name=TITLE)
    for words in ("2 of 4 tasks delivered, 1 held, 1 waiting", "export is held: Which format?", "cost 1.2500"):
        expect(row).to_contain_text(words)
    expect(page.get_by_role("article", name="Add export")).to_contain_text(f"part of {TITLE}")
    page.goto("/board")
    expect(page.locator(".tile b")).to_have_text(["Add export", TITLE])
    expect(page.locator("#in-7-pushed .tile")).to_contain_text("2 of 4 tasks delivered")
    page.locator("#in-3-routed").get_by_role("link", name="1 in plans").click()
    expect(page.locator(".tile b")).to_have_text(["Add menu"])

    page.set_viewport_size({"width": 360, "height": 740})
    for path in ("/board", f"/task/{plan['id']}", "/"):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    home.start()
    press(page, TITLE, "Stop")
    home.wait_for("spec-menu.md", "0-held", waiting="plan")
    expect(row).to_contain_text("stopped by")
    expect(page.get_by_role("article")).to_have_count(2)
    expect(page.locator("#waiting")).to_have_text("2")
    press(page, TITLE, "Resume")
    home.wait_for("spec-menu.md", "3-routed")
    expect(page.get_by_role("heading", name="Plans under way")).to_be_visible()
    # It passes through 6-approved, and a decision on a task that has moved since is refused.
    expect(row.locator("[name=folder]").last).to_have_value("7-pushed")
    press(page, TITLE, "Reject")
    home.wait_for("spec-menu.md", "archive", outcome="rejected")


def test_parts_that_wait_for_a_failed_one_are_no_rows_of_their_own_until_their_plan_is_deleted(home, page):
    planned(home, page, part("store", command=result("failed", "No disk.")), *DIAMOND[1:])
    home.approve("spec.md")
    assert len(home.names("0-held")) == 3
    page.goto("/")
    expect(page.locator("[data-row]")).to_have_text(["Add store", TITLE])
    expect(page.locator("#waiting")).to_have_text("1")
    home.task("spec.md").path.unlink()
    home.start()
    expect(page.locator("#waiting")).to_have_text("4")


def test_a_new_task_can_ask_for_a_plan(home, page):
    with_planner(home, proposing(DIAMOND[0]))
    page.goto("/new")
    page.get_by_label("What do you want done?").fill(SPEC)
    page.get_by_label("Split into tasks").select_option("Plan it first")
    expect(page.locator("#terms")).to_contain_text("It becomes a plan for your approval")
    click(page, "Add to the inbox")
    expect(page.get_by_role("status")).to_have_text("The task is in the inbox.")
    home.run()
    expect(page.locator("#graph .node")).to_have_count(1)


def test_a_proposed_lesson_shows_what_taught_it_and_is_reworded_accepted_or_refused(home, page):
    other = "Never use tabs in text files."
    home.finish("one.md", CHANGE)
    next_round(home, "one.md", f"It is wrong. {RULE}")
    next_round(home, "one.md", other)
    row = page.get_by_role("article", name=RULE)
    expect(page.get_by_role("heading", name="Proposed lessons 2")).to_be_visible()
    expect(row.locator(".taught")).to_have_text(RULE)
    expect(row.get_by_role("link", name="Add a line")).to_be_visible()
    expect(row.locator("> .buttons > :is(a, button)")).to_have_text(["Accept", "Edit", "Refuse"])
    press(page, other, "Refuse")
    expect(page.get_by_role("status")).to_have_text(f"The lesson “{other}” is refused.")

    row.get_by_role("link", name="Edit").click()
    page.get_by_label("The lesson").fill(f"{RULE} Hours too.\nPaths: /etc/../x")
    click(page, "Save and accept")
    expect(page.locator("#taught")).to_contain_text(RULE)
    home.run()
    expect(page.locator("#refused")).to_contain_text("Paths:")
    page.get_by_role("link", name="Edit").click()
    page.get_by_label("The lesson").fill(f"{RULE} Hours too.\nPaths: a.txt")
    click(page, "Save only")
    expect(page.locator("#request")).to_contain_text("Paths: a.txt")
    page.goto("/")
    press(page, RULE, "Accept")
    expect(page.get_by_role("status")).to_contain_text("is accepted.")
    later = home.finish("two.md", CHANGE)
    kept = (home.root / "lessons/app.md").read_text()
    assert (f"{RULE} Hours too." in kept, "tabs" in kept) == (True, False)
    page.goto(f"/task/{later['id']}")
    expect(page.locator("#lessons")).to_contain_text("Hours too.")
