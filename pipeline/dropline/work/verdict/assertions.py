"""Find the assertions that a change takes out of tests. No run shows that, since an emptied test passes. Pure."""

import re
from collections import Counter
from collections.abc import Mapping

_ASSERTION = re.compile(
    rb"""(?x)
    ^ \s* (assert\b | >>>) | \b assert \w* (\.\w+){0,3} !? \( | \b expect \( | \.should\b | \.(raises|warns) \(
    | \b require\.[A-Z]\w* \( | \b t\.(Error|Fatal|Fail)\w* \(
    | \b t\.(ok|is|not|true|false|same|match|throws|rejects|\w*[eE]qual) \("""
)
_TEST_START = re.compile(
    rb"""(?x) \s* (?: (?:async\s+)? (?:def\s+test|func\s+Test|fn\s+) (\w*) | (?:it|test) \( \s* ["'`] ([^"'`]*) )"""
)
_COMMENT = re.compile(rb"\s*(#|//(?![/!]))")  # Rust's doctests are in /// and //!
_BLOCK_COMMENT = re.compile(rb"(?ms)^[ \t]*/\*.*?(\*/|\Z)")  # further along a line, it is more often a glob


def found_in(source: bytes) -> list[tuple[bytes, bytes]]:
    """For each assertion, the name of the test that it stands in or below, and its line."""
    found, test = [], b""
    for line in _BLOCK_COMMENT.sub(b"", source).splitlines():
        if start := _TEST_START.match(line):
            test = start[1] or start[2] or b""
        if not _COMMENT.match(line):
            found += [(test, line.strip())] * len(_ASSERTION.findall(line))
    return found


def lost(before: Mapping[str, bytes], after: Mapping[str, bytes]) -> dict[str, int]:
    """How many each file has lost, from both versions of the changed files.

    One counts if its test has fewer than it had, and its line has not moved elsewhere. So a new test hides no loss.
    """
    old, new = (
        [((path, test), line) for path, source in files.items() for test, line in found_in(source)]
        for files in (before, after)
    )
    short = Counter(test for test, _ in old) - Counter(test for test, _ in new)
    gone = Counter(line for _, line in old) - Counter(line for _, line in new)
    counts: Counter[str] = Counter()
    for test, line in old:
        if short[test] and gone[line]:
            short[test] -= 1
            gone[line] -= 1
            counts[test[0]] += 1
    return dict(counts)
