"""`make test` is the tests in this folder itself. Each folder of tests below it has a target of its own."""

import re
from pathlib import Path

TESTS = Path(__file__).parent


def test_each_slow_suite_is_left_out_of_make_test_and_has_its_own_target(pytestconfig):
    suites = {path.parent.name for path in TESTS.glob("*/test_*.py")}
    assert suites <= set(pytestconfig.getini("norecursedirs"))
    assert suites == set(re.findall(r"pytest .*tests/(\w+)", (TESTS.parent / "Makefile").read_text()))
