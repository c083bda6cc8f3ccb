"""Files as editors and people save them, through the real command line."""

import os

import pytest

from dropline import names
from dropline.errors import BadText
from dropline.text import decode

CLEAN = "---\ntitle: Café\nscope: [a.txt]\nverify: test -f b.txt\n---\nAdd “é”.\n\n````\n```\n````\n$ echo é >> a.txt\n"
FILES = {
    "clean.md": CLEAN,
    **{f"{name}.md": CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")},
    "crlf.txt": CLEAN.replace("\n", "\r\n"),
    "cr.markdown": CLEAN.replace("\n", "\r"),
    "BLANK LINES.MD": f"\n \n{CLEAN}\n\n",
    "-case #1.md": CLEAN.replace("title", "Title").replace("scope", "SCOPE").replace("[a.txt]", "a.txt"),
    "#12 日本語\n.md": CLEAN.replace("---\n", "--- \t\n").rstrip(),
    os.fsdecode(b"\xff.md"): CLEAN.replace("title", "content: a\nhandler: b\nself: c\non: d\nbad: [: @\ntitle"),
    "x" * 252 + ".md": "".join(f"  {line}" if n < 5 else line for n, line in enumerate(CLEAN.splitlines(True))),
}


@pytest.mark.promise(number=9)
def test_every_ordinary_file_gives_the_same_prompt_and_result_as_a_clean_one(home):
    home.configure(repo={"verify": "test -s a.txt"}, agents={"default": {"kind": "command", "run": "cat > a.txt"}})
    for name, content in FILES.items():
        home.drop(name, content)
    home.run()
    assert sorted(home.names("5-done")) == sorted(FILES)
    diffs = {home.task(name).text.partition("### Diff")[2].partition("### Cost")[0] for name in FILES}
    assert len(diffs) == 1
    for part in ("+Title: Café", "+Add “é”.", "match: a.txt", "test -f b.txt"):
        assert part in next(iter(diffs))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("Исправь это".encode("cp1251"), "unknown encoding"),
        ("A café, and a long line in UTF-8 with one stray byte: ".encode() + b"\xe9", "unknown encoding"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0", "binary"),
    ],
)
def test_bytes_that_could_only_be_guessed_at_are_refused(data, cause):
    with pytest.raises(BadText, match=cause):
        decode(data)


def test_only_the_temporary_files_of_tools_are_passed_over():
    litter = [".x.md.swp", "4913", "x.md~", ".x.md.Ab12Cd", ".syncthing.x.md.tmp", "~syncthing~x.md.tmp", "#x.md#"]
    assert list(filter(names.is_litter, [*litter, "x.md", "#12.md", "#12", "x.pdf", "x", "x.md.bak"])) == litter
