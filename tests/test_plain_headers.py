"""A header of simple lines is read by a short cut, which must change nothing."""

from hypothesis import given, settings
from hypothesis import strategies as st

from dropline.task import header

PIECES = ["a", "é", "1", "null", " ", ":", ",", "(", ")", "-", "+", "@", "/", ".", '"', "'", "#", "\\", "\xa0"]
VALUES = st.lists(st.sampled_from(PIECES), max_size=4).map(lambda pieces: "".join(pieces))
LINES = st.tuples(st.sampled_from(["title", "verify", "scope", "_x"]), st.sampled_from(["{}", "a{}", '"a{}"']), VALUES)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(LINES, min_size=1, max_size=2))
def test_the_short_cut_reads_what_the_long_way_reads(lines):
    def read(opening):
        found, rest = header.split(opening + "".join(f"{k}: {form.format(v)}\n" for k, form, v in lines) + "---\nDo.\n")
        return rest, [(each.key, each.written, each.value, each.line, found.first(each.key)) for each in found.entries]

    assert read("---\n") == read("--- \n")  # the space rules the short cut out
