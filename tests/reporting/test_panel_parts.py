"""The panel's reading of diffs, the archive and the journal."""

import os
import re

import pytest

from dropline.home import Home
from dropline.panel import diffs, health, pages, search
from dropline.task.review import Block, Section
from homes import Remote, git


def text_of(row):
    return "".join(text for _, text in row.pieces)


def test_a_diff_from_git_keeps_its_names_numbers_and_every_line(tmp_path):
    code = "".join(f"line_{number} = {number}\n" for number in range(1, 21))
    remote = Remote(tmp_path, {"code.py": code, "old name.txt": "moved\n" * 9, "gone.txt": "-- a/sign\n"})
    posing = "++ b/other\ndiff --git a/x b/x\n@@ -1 +1 @@\n\ufeff\ttab\x0c"
    changed = {"code.py": code.replace("line_15 = 15", 'def f(): "é"'), "old name.txt": None, "gone.txt": None}
    remote.commit(changed | {"new name.txt": "moved\n" * 9, "posing.py": posing, "a b.bin": b"\0\1"})
    files = {file.name: file for file in diffs.parse(git(remote.clone, "diff", "-M", "HEAD~")).files}

    counts = {name: (file.added, file.removed) for name, file in files.items()}
    assert counts == {
        "a b.bin": (0, 0),
        "code.py": (1, 1),
        "gone.txt": (0, 1),
        "new name.txt": (0, 0),
        "posing.py": (4, 0),
    }
    removed, added = (row for row in files["code.py"].rows if row.kind in ("added", "removed"))
    assert (removed.old, removed.new, added.old, added.new) == (15, None, None, 15)
    assert {("keyword", "def"), ("name", "f"), ("string", '"é"')} <= set(added.pieces)
    assert "\n".join(text_of(row) for row in files["posing.py"].rows if row.kind == "added") == posing
    assert "rename from old name.txt" in files["new name.txt"].details
    assert any(fact.startswith("Binary files") for fact in files["a b.bin"].details)


@pytest.mark.parametrize(("lines", "width", "left_out"), [(diffs.MOST_LINES + 9, 1, 10), (2, 500_000, 2)])
def test_what_is_cut_from_a_long_diff_is_counted(lines, width, left_out):
    patch = diffs.parse("diff --git a/a b/a\n@@ -0,0 +1 @@\n" + f"+{'x' * width}\n" * lines)
    assert (patch.is_cut, patch.files[0].added, patch.files[0].left_out) == (True, lines, left_out)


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
