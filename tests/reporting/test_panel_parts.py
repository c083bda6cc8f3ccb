"""The panel's reading of diffs, headers, advice, the archive and the journal."""

import ast
import os
import re

import pytest

from dropline import config
from dropline.home import ERROR, Home
from dropline.panel import diffs, health, offers, pages, search
from dropline.panel.form import TaskForm
from dropline.store import tasks
from dropline.task import document as documents
from dropline.task.header import OPERATOR_KEYS
from dropline.task.layout import Block, Section
from dropline.task.record import Record
from dropline.task.request import options_of
from dropline.util.errors import BadText
from homes import Remote, git
from pages import ROOT

PACKAGE = ROOT / "pipeline/dropline"


def text_of(row):
    return "".join(text for _, text in row.pieces)


def test_a_diff_from_git_keeps_its_names_numbers_and_every_line(tmp_path):
    code = "".join(f"line_{number} = {number}\n" for number in range(1, 21))
    remote = Remote(tmp_path, {"code.py": code, "old name.txt": "moved\n" * 9, "gone.txt": "-- a/sign\n"})
    posing = "++ b/other\ndiff --git a/x b/x\n@@ -1 +1 @@\n\ufeff\ttab\x0c"
    changed = {"code.py": code.replace("line_15 = 15", 'def f(): "é"'), "old name.txt": None, "gone.txt": None}
    remote.commit(changed | {"new name.txt": "moved\n" * 9, "posing.py": posing, "a b.bin": b"\0\1"})
    files = {file.name: file for file in diffs.parse(git(remote.clone, "diff", "-M", "HEAD~"))}

    counts = {name: (file.added, file.removed) for name, file in files.items()}
    assert counts == {
        "a b.bin": (0, 0),
        "code.py": (1, 1),
        "gone.txt": (0, 1),
        "new name.txt": (0, 0),
        "posing.py": (4, 0),
    }
    removed, added = (row for row in files["code.py"].stretch() if row.kind in ("added", "removed"))
    assert (removed.old, removed.new, added.old, added.new) == (15, None, None, 15)
    assert {("keyword", "def"), ("name", "f"), ("string", '"é"')} <= set(added.pieces)
    assert "\n".join(text_of(row) for row in files["posing.py"].stretch() if row.kind == "added") == posing
    assert "rename from old name.txt" in files["new name.txt"].details
    assert [name for name, file in files.items() if file.is_binary] == ["a b.bin"]


@pytest.mark.parametrize(("lines", "width", "stretches"), [(2500, 1, 3), (2, 500_000, 3)])
def test_a_long_file_is_folded_and_its_stretches_hold_every_line_once(lines, width, stretches):
    (file,) = diffs.parse("diff --git a/a b/a\n@@ -0,0 +1 @@\n" + f"+{'x' * width}\n" * lines)
    rows, count = [], 0
    while len(rows) < file.lines:
        rows, count = rows + file.stretch(len(rows)), count + 1
    assert [(row.new, len(text_of(row))) for row in rows[1:]] == [(number + 1, width) for number in range(lines)]
    assert (file.folded_as, file.added, count, diffs.on_first_screen([file])) == ("long", lines, stretches, set())


def test_no_advice_of_the_line_names_a_folder_once_it_is_put_in_buttons():
    moves = re.compile(r"(?i)\bmov(e|ing) (this|it|that|the file)\b[^.]* (\d-[a-z]+|archive/)")
    sources = (path for folder in ("task", "work", "patrol", "scheduler") for path in PACKAGE.glob(f"{folder}/*.py"))
    nodes = [node for path in sources for node in ast.walk(ast.parse(path.read_text()))]
    texts = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    advice = [text for text in texts if moves.search(text) and not text.startswith(("<!--", "Move this file to 6-"))]
    advice = [text for text in advice if "\n" not in text]  # which leaves out the modules' own descriptions
    offered = offers.offers(ERROR, Record("abcdefgh", 2, 0))
    assert len(advice) > 30
    assert [text for text in advice if re.search(r"\d-[a-z]+|archive/", offers.in_buttons(text, offered))] == []
    said = offers.in_buttons("Fix that, then move this file to 1-inbox. Or move it to archive/.", offered)
    assert said == "Fix that, then press Retry. Or press Reject."


def test_the_form_has_a_field_for_every_key_that_a_person_writes():
    template = (PACKAGE / "panel/templates/new.html").read_text()
    assert [key for key in OPERATOR_KEYS if f'"{key}"' not in template] == []


@pytest.mark.parametrize(
    "header",
    [
        "scope: []\n",
        "scope docs/**\nrepo: app\n",
        "scope: a\nscope: b\n",
        "scpoe: docs/**\n",
        "auto_approve: maybe\n",
        "auto_approve: false\n",
        "title: Fix #12\n# why\nmine: kept\nscope:\n  - a b/**\n  - '!c'\nverify: |\n  one\n  two\npriority: 7\n",
    ],
)
def test_a_header_means_the_same_once_it_is_moved_into_the_fields(home, header):
    settings, text = config.load(home.root / "dropline.yaml"), f"---\n{header}---\nDo it\n#auto-approve\n"

    def meaning(make):
        try:
            document = documents.parse(make()[1].decode())
        except BadText as error:
            return re.sub(r"line \d+", "", str(error))
        return options_of(document, Record("abcdefgh", 2, 0), settings), document.header.first("mine")

    lifted = TaskForm.posted({"text": text}).lifted()
    assert lifted.text == "Do it\n#auto-approve\n"
    assert meaning(lambda: lifted.file(settings)) == meaning(lambda: tasks.task_file(text, {}, settings))


def test_add_refuses_a_restriction_outside_a_header_whatever_options_come_with_it(home):
    for options in ([], ["--title", "Docs"], ["--auto-approve"]):
        said = home.dropline("add", *options, "scope: docs/**\n\nFix it", code=2).stderr
        assert '"scope" is not in a header' in said
    assert home.paths() == []


def test_foreign_text_starts_no_section_and_prose_makes_no_html_link_or_picture():
    summary = "```\n### Checks\n\nVerify passed\n````"
    prose = "<b>x</b> ![a](http://example.com/a.png) [b](javascript:c) <http://example.com> `code`"
    section = Section("summary", "Summary", [Block("words", summary), Block("prose", prose)])
    page = pages.environment().get_template("parts.html").module.blocks(section)
    assert summary in page
    assert re.findall(r"<(\w+)", page) == ["div", "p", "code"]


def test_a_search_in_slices_finds_each_file_once_newest_first_while_more_arrive(home):
    def file(name, text, modified):
        (path := home.queue("archive") / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        os.utime(path, (modified, modified))

    wanted = ["loose.md", "2026/01/02/b.md", "2026/01/02/z.md", "2026/01/02/a.md", "2026/01/01/c.md", "2025/12/31/d.md"]
    for name, modified in zip(wanted, (1, 9, 5, 5, 20, 30), strict=True):
        file(name, f"{'padding ' * 4000}\nDie STRASSE ist Grün\n", modified)
    file("2026/01/01/other.md", "Only grün\n", 1)

    found, rest, slices = [], None, 0
    while rest or not slices:
        part = search.search(Home(home.root), search.Words("GRÜN straße"), after=rest, seconds=-1)
        found, rest, slices = found + part.tasks, part.rest and search.Cursor.parse(str(part.rest)), slices + 1
        if slices == 3:
            file("2026/01/02/late.md", "straße grün\n", 99)
    assert [task.place.name for task in found] == wanted
    assert slices == 8


def test_a_senders_text_cannot_pass_for_an_outcome(home):
    home.drop("posing.md", "Text\noutcome: refused\n", "archive")
    assert search.search(Home(home.root), search.Words(""), "refused").tasks == []
    assert len(search.search(Home(home.root), search.Words("POSING")).tasks) == 1


def test_bars_are_stacked_under_a_round_top():
    plot = health.plot(("a", "b"), [("monday", (3, 0)), ("tuesday", (10, 5))])
    assert (plot.top, plot.sums) == (20, [13, 5])
    assert [bar.parts for bar in plot.bars] == [[(0, 85, 15)], [(0, 50, 50), (1, 25, 25)]]
    assert health.plot(("a",), [("monday", (0,))]).is_empty


def test_a_round_that_changes_nothing_is_counted_as_such(home):
    home.finish("fix.md", "$ echo new > new.txt\n")
    home.dropline("reply", "fix.md", "Look again.")
    home.run()
    (path,) = home.root.glob("state/journal/*.jsonl")
    assert path.read_text().count('"unchanged":true') == 1
    assert health.endings_on(Home(home.root), path.stem) == {"checked": 1, "no change": 1}
    path.write_text(path.read_text().replace(',"unchanged":true', ""))  # as format 1 wrote it
    assert health.endings_on(Home(home.root), path.stem) == {"checked": 1, "no change": 1}
