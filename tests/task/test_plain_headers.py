"""The handler that python-frontmatter is given reads simple lines as written, and keeps every character."""

import frontmatter
from hypothesis import given, settings
from hypothesis import strategies as st

from dropline.task import header

PIECES = ["a", "é", "1", "null", " ", ":", ",", "(", ")", "-", "+", "@", "/", ".", '"', "'", "#", "\\", "\xa0"]
VALUES = st.lists(st.sampled_from(PIECES), max_size=4).map(lambda pieces: "".join(pieces))
LINES = st.tuples(st.sampled_from(["title", "verify", "scope", "_x"]), st.sampled_from(["{}", "a{}", '"a{}"']), VALUES)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(LINES, min_size=1, max_size=2), st.sampled_from(["\n", "\r\n"]))
def test_a_header_is_written_back_as_it_was_read(lines, ending):
    written = "".join(f"{key}: {form.format(value)}{ending}" for key, form, value in lines)
    found, rest = header.split(f"---{ending}{written}---{ending}  Do.{ending}")
    assert [(entry.key, entry.line) for entry in found.entries] == [(key, at) for at, (key, *_) in enumerate(lines, 2)]
    assert (found.render({}), rest) == (f"---\n{written}---\n", f"  Do.{ending}")


def test_the_handler_keeps_what_the_librarys_own_would_drop():
    text = "---\ntitle: Fix #12\n---\nDo.\n"
    handler = header.LenientHandler()
    assert frontmatter.loads(text)["title"] == "Fix"
    assert handler.load(handler.split(text)[0]).text("title") == "Fix #12"
