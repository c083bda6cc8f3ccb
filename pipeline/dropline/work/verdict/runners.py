"""Run a check's commands as the person wrote them, and have their test runners leave reports.

The command may be a recipe that calls a runner at any depth, so the hooks reach it through the environment.
"""

import functools
import math
import os
import re
import shlex
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from msgspec.structs import replace

from dropline.sandbox.workspace import MachineUnavailable, Workspace
from dropline.util import limits
from dropline.util.errors import DroplineError, Transient
from dropline.util.text import one_line
from dropline.work.codebase import Codebase, Log
from dropline.work.verdict import reports
from dropline.work.verdict.reports import Result

Results = dict[str, Result]  # by label, in the order in which they ran

# These give each file a process or a context of its own. Under the others, a new test can change what the rest see.
ISOLATING = {"node", "jest", "vitest"}

_MOST_REPORTS = 500
_MOST_NAMES = 1000
# By the time of their last change, so that one which was put back counts too.
_REWRITTEN = """
git ls-files -z --deleted
git ls-files -z | xargs -0 printf './%s\\0' | xargs -0 sh -c 'find "$@" -prune ! -type d -cnewer "$0" -print0' "$1"
"""
_HOOKS = {
    "startup.py": "sitecustomize.py",
    "preload.cjs": "preload.cjs",
    "reporter.cjs": "reporter.cjs",
    "tee.py": "tee.py",
    "shim.sh": "shim",
}
# pytest expands the variable, which each Python sets anew, so that two runs in one recipe leave two reports.
_PYTEST_OPTIONS = "--junitxml=$DROPLINE_PYTEST_REPORT -o junit_family=xunit1 --continue-on-collection-errors"
_RUNNER = re.compile(r"\b(pytest|unittest|jest|vitest|mocha|(go|cargo) test)(\s|$)|\s--test(\s|$)")
_NO_JUNIT = "unrecognized arguments: --junitxml"
_SCRIPT = """\
hooks={prefix}.hooks
mkdir -p "$hooks/bin"
{copies}
for name in python python3 node go cargo; do
    if command -v $name >/dev/null; then printf '#!/bin/sh\\n. "${{0%%/bin/*}}/shim"\\n' >"$hooks/bin/$name"; fi
done
chmod -R +x "$hooks/bin"
export DROPLINE_REPORTS={prefix} DROPLINE_PYTHON={python} DROPLINE_PYTEST_OPTIONS={options}
export DROPLINE_CHECKOUT="$PWD"
export DROPLINE_PYTEST_REPORT="$DROPLINE_REPORTS.0.pytest" DROPLINE_JUNIT="$DROPLINE_REPORTS.0.junit"
export PYTEST_ADDOPTS="$PYTEST_ADDOPTS $DROPLINE_PYTEST_OPTIONS" PYTHONPATH="$hooks${{PYTHONPATH:+:$PYTHONPATH}}"
export PATH="$hooks/bin:$PATH" NODE_OPTIONS="$NODE_OPTIONS --require \\"$hooks/preload.cjs\\""
export TOX_OVERRIDE="${{TOX_OVERRIDE:+$TOX_OVERRIDE;}}testenv.pass_env+=DROPLINE_*;testenv.pass_env+=PYTEST_ADDOPTS"
trap 'printf "%s\\n" "$DROPLINE_REPORTS".*.* >"$DROPLINE_REPORTS"' EXIT
unset hooks name
(eval {command})
"""


def run(
    codebase: Codebase,
    commit: str,
    root: Path,
    log: Log,
    commands: Mapping[str, str],
    *,
    from_nothing: bool = False,
    made_from: str = "",
    timeout: float = math.inf,
) -> Results:
    """On a clean checkout with a clean HOME. A failure ends it, unless it is of tests that the base may excuse."""
    workspace = codebase.workspace(root)
    workspace.clear()
    try:
        codebase.fill(workspace, commit)
        setup = codebase.set_up(workspace, log, from_nothing=from_nothing, made_from=made_from)
        results = {setup.label: Result(setup)} if setup else {}
        for label, command in commands.items():
            if all(result.check.passed or result.failed for result in results.values()):
                results[label] = run_in(codebase, workspace, label, command, log, timeout)
        return results
    finally:
        workspace.clear()


def run_in(
    codebase: Codebase, workspace: Workspace, label: str, command: str, log: Log, timeout: float = math.inf
) -> Result:
    """In a workspace that is installed."""
    name = f"tests-{os.urandom(4).hex()}"
    script = _SCRIPT.format(
        prefix=shlex.quote(f"{workspace.inside('out')}/{name}"),
        copies=_copies(),
        python=shlex.quote(workspace.python),
        options=shlex.quote(_PYTEST_OPTIONS),
        command=shlex.quote(command),
    )
    check = codebase.run_command(workspace, label, script, lambda text: log(text.replace(script, command)), timeout)
    if not check.passed and _NO_JUNIT in check.output:  # the project has turned pytest's reports off
        return Result(codebase.run_command(workspace, label, command, log, timeout))
    written = _reports(workspace, name)
    runners, tests = reports.read(written, workspace.inside("repo"))
    blocked = codebase.leaks.blocked
    if codebase.leaks.found_in("\n".join([*tests, *(test.message for test in tests.values())])):
        hidden = (replace(test, name=blocked(test.name), message=blocked(test.message)) for test in tests.values())
        tests = {test.name: test for test in hidden}
    output = re.sub(rf"(?m)^.*{name}\.\d+\.\w+.*\n?", "", check.output)  # where a runner says that it wrote its report
    replaced = b"".join(data for kind, data in written if kind == "replaced").split()[:_MOST_NAMES]
    return Result(
        replace(check, command=command, output=output),
        runners,
        tests,
        frozenset(one_line(blocked(part.decode(errors="replace"))) for part in replaced),
        _rewritten(workspace, name) if runners else frozenset(),
    )


def _rewritten(workspace: Workspace, name: str) -> frozenset[str]:
    """The tracked files that were written to since the hooks were."""
    marker = f"{workspace.inside('out')}/{name}.hooks/shim"
    found = workspace.run(["/bin/sh", "-c", _REWRITTEN, "sh", marker], timeout=600, apart=True)
    found.raise_if_killed("the search for rewritten files")
    paths = found.stdout.decode(errors="replace").split("\0")[:-1]
    return frozenset(path.removeprefix("./") for path in paths[:_MOST_NAMES])


def going_on(command: str) -> str | None:
    """The command, with each test runner made to exit with success. None if no step could follow the tests."""
    *earlier, last = re.split(r"&&|;|\n", command.strip())
    if _RUNNER.search(last) and not any(map(_RUNNER.search, earlier)):
        return None
    return f"export DROPLINE_GO_ON=1; {command}"


@functools.cache
def _copies() -> str:
    """With the shell's own printf, which costs no process."""
    folder = files(__package__) / "hooks"
    texts = {target: (folder / source).read_text(encoding="utf-8") for source, target in _HOOKS.items()}
    return "\n".join(f'printf %s {shlex.quote(text)} >"$hooks/{target}"' for target, text in texts.items())


def _reports(workspace: Workspace, name: str) -> list[tuple[str, bytes]]:
    """Each with its runner's name, in the order of their processes."""
    index = _take(workspace, name).decode(errors="replace")
    found = sorted(re.findall(rf"(?m){name}\.(\d{{1,9}})\.(\w+)$", index), key=lambda each: int(each[0]))
    return [(runner, _take(workspace, f"{name}.{process}.{runner}")) for process, runner in found[:_MOST_REPORTS]]


def _take(workspace: Workspace, name: str) -> bytes:
    try:
        return workspace.take(name, limits.OUTPUT_BYTES) or b""
    except (MachineUnavailable, Transient):
        raise
    except DroplineError:
        return b""
