"""A folder of tests is named after the package that it tests, or is a slow suite with a target of its own."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_each_slow_suite_is_left_out_of_make_test_and_has_its_own_target(pytestconfig):
    folders = {path.parent.name for path in ROOT.glob("tests/*/test_*.py")}
    suites = folders & set(pytestconfig.getini("norecursedirs"))
    assert suites == set(re.findall(r"pytest .*tests/(\w+)", (ROOT / "Makefile").read_text()))
    packages = {path.parent.name for path in ROOT.glob("[ps]*/dropline*/*/__init__.py")}
    assert folders - suites <= {*packages, "triage"}
