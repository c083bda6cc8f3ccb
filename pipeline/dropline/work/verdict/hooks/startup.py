"""Each Python of a check imports this as `sitecustomize`. It names pytest's report, and writes one for unittest.

It runs on the project's Python, which may be as old as 3.7.
"""

from __future__ import annotations

import atexit
import os
import sys

TYPE_CHECKING = False  # importing `typing` would slow every process
if TYPE_CHECKING:
    from typing import Any

_REPORT = f"{os.environ.get('DROPLINE_REPORTS')}.{os.getpid()}"


def _is_in_a_test() -> bool:
    """A runner that a test starts is that test's business, and its failures may be meant."""
    return "DROPLINE_IN_TESTS" in os.environ or "PYTEST_CURRENT_TEST" in os.environ


def _write(rows: list[dict[str, Any]]) -> None:
    import json

    with open(f"{_REPORT}.unittest", "a") as file:
        file.write("".join(f"{json.dumps(row)}\n" for row in rows))


def _row(test: Any, status: str, message: str) -> dict[str, Any]:
    test = getattr(test, "test_case", test)  # a subtest counts for its test
    is_suite = type(test).__name__ in ("_FailedTest", "_ErrorHolder", "ModuleSkipped")
    if hasattr(test, "_dt_test"):
        file = test._dt_test.filename
    else:
        file = None if is_suite else getattr(sys.modules.get(type(test).__module__), "__file__", None)
    name = test.id().replace("unittest.loader._FailedTest.", "")
    file = os.path.abspath(file) if file else ""
    return {"name": name, "file": file, "status": status, "message": message, "is_suite": is_suite}


def _report_from(runner: Any) -> None:
    run, add_success = runner.TextTestRunner.run, runner.result.TestResult.addSuccess
    passed: list[tuple[Any, Any]] = []

    def noting(result: Any, test: Any) -> None:
        passed.append((result, test))
        add_success(result, test)

    def reporting(self: Any, suite: Any) -> Any:
        if _is_in_a_test():
            return run(self, suite)
        os.environ["DROPLINE_IN_TESTS"] = "1"
        try:
            result = run(self, suite)
        finally:
            os.environ.pop("DROPLINE_IN_TESTS", None)
        rows = [_row(test, "passed", "") for owner, test in passed if owner is result]
        rows += [_row(test, "skipped", "") for test, _ in result.skipped + result.expectedFailures]
        rows += [_row(test, "failed", "it was expected to fail") for test in result.unexpectedSuccesses]
        rows += [_row(test, "failed", text) for test, text in result.failures + result.errors]
        _write(list({(row["file"], row["name"]): row for row in rows}.values()))
        return result

    runner.TextTestRunner.run, runner.result.TestResult.addSuccess = reporting, noting
    case = sys.modules["unittest.case"].TestCase
    before = {name: value for name, value in vars(case).items() if name.startswith(("assert", "fail", "run", "_call"))}
    atexit.register(_report_replaced, case, before)


def _report_replaced(case: Any, before: dict[str, Any]) -> None:
    """The code under test shares a process with the assertions, and could replace them."""
    replaced = ", ".join(name for name, value in before.items() if vars(case).get(name) is not value)
    if replaced:
        _write(
            [{"name": "unittest.TestCase", "status": "failed", "message": f"replaced while the tests ran: {replaced}"}]
        )


class _OnImport:
    """Waits for unittest, which most processes never need."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        if name == "unittest.main":  # the package imports its runner from there, or just before
            sys.meta_path[:] = [each for each in sys.meta_path if each is not self]
            __import__("unittest.runner")
            _report_from(sys.modules["unittest.runner"])


def _copy_own_report() -> None:
    """pytest writes one report, so a recipe that asks for its own gets that one alone."""
    words = [part for word in sys.argv for part in word.split("=", 1)]
    for at, word in enumerate(words[:-1]):
        path = os.path.expandvars(words[at + 1])
        if word in ("--junitxml", "--junit-xml") and "_pytest" in sys.modules and os.path.isfile(path):
            with open(path, "rb") as theirs, open(f"{_REPORT}.pytest", "wb") as ours:
                ours.write(theirs.read())


def _run_the_hidden_module() -> None:
    """The project's Python may have a `sitecustomize` of its own."""
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = own


if __name__ == "sitecustomize":
    if _is_in_a_test():
        options = os.environ.get("PYTEST_ADDOPTS", "").replace(os.environ.get("DROPLINE_PYTEST_OPTIONS", ""), "")
        os.environ["PYTEST_ADDOPTS"] = options
    elif "DROPLINE_REPORTS" in os.environ:
        os.environ["DROPLINE_PYTEST_REPORT"] = f"{_REPORT}.pytest"
        sys.meta_path.insert(0, _OnImport())
        atexit.register(_copy_own_report)
    _run_the_hidden_module()
