"""Running the tools in the cell. The host opens no path of the workspace, since any of them may be a link."""

import json
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any, NamedTuple

from msgspec.structs import asdict

from dropline.agents.builtin.actions import JOB_SECONDS, Action, Propose, Read, Recall, Search, Shell
from dropline.agents.builtin.rules import READ_ONLY
from dropline.agents.plans import Mistake
from dropline.agents.protocol import Job
from dropline.errors import DroplineError
from dropline.text import ends_of, one_line, visible
from dropline.workspace.process import Finished

_INSIDE = resources.files(__package__).joinpath("inside.py").read_text(encoding="utf-8")
# Models write for bash, so it is used where the host has it.
_BEST_SHELL = 'command -v bash >/dev/null && exec bash -c "$1"; exec /bin/sh -c "$1"'
_GREP = ("git", "grep", "--untracked", "--no-color", "--line-number", "-I", "--extended-regexp")
_GUIDE = "AGENTS.md"
_TOOL_SECONDS = 60
_FILE_SUCCESSES = ("page", "binary", "past_the_end", "edited", "created")


class Result(NamedTuple):
    text: str
    failed: bool = False


@dataclass(frozen=True)
class Tools:
    job: Job
    shown: int  # the most characters of one result

    def shell(self, action: Shell, *, writable: bool) -> Finished:
        argv = ["/bin/sh", "-c", _BEST_SHELL, "sh", action.command]
        return self._run(argv, seconds=min(action.seconds, JOB_SECONDS), writable=writable)

    def use(self, action: Action, *, writable: bool) -> Result:
        if isinstance(action, Propose):
            if not (draft := self.job.propose(action.title, action.text)):
                raise Mistake("enough_drafts")
            return Result(self._note("proposed", id=draft))
        if isinstance(action, Recall):
            recalled = self.job.recall(action.id or self.job.assignment.task_id, action.search, action.start)
            return Result(visible(ends_of(recalled, self.shown)) if recalled else self._note("nothing_found"))
        if isinstance(action, Search):
            found = self._run([*_GREP, "-e", action.pattern, "--", action.path or "."])
            is_empty = found.exit_code == 1 and not found.stdout
            return Result(self._note("nothing_found")) if is_empty else self.report(found)
        result = self._on_file(action, writable=writable)
        return Result(self._note(**result), failed=result["note"] not in _FILE_SUCCESSES)

    def guide(self) -> str:
        """The start of the repository's AGENTS.md, if it has one."""
        if self.job.cell.surely_lacks(_GUIDE):
            return ""
        page = self._on_file(Read(_GUIDE), writable=False)
        if page["note"] == "crashed":
            raise DroplineError(
                f"the agent's tools cannot run in the sandbox: {one_line(page['problem'])}. Run `dropline doctor`."
            )
        return self._note(**page) if page["note"] == "page" else ""

    def _on_file(self, action: Action, *, writable: bool) -> dict[str, Any]:
        request = {**asdict(action), "roots": [self.job.cell.inside("repo")]}
        if isinstance(action, Read):
            request |= {"most": self.shown, "roots": [*request["roots"], self.job.cell.inside("out")]}
        argv = [self.job.cell.python, "-I", "-S", "-c", _INSIDE, type(action).__name__.lower()]
        finished = self._run(argv, stdin=json.dumps(request).encode(), writable=writable, apart=True)
        if not finished.ok:
            note = "tool_failed" if finished.cut else "crashed"
            return {"note": note, "problem": f"{finished.ending} {finished.output[-500:]}"}
        result: dict[str, Any] = json.loads(finished.stdout)
        return result | {"text": visible(result.get("text", "")), "path": request["path"]}

    def report(self, finished: Finished, *, locked: bool = False) -> Result:
        output, spill = finished.output, ""
        if len(output) > self.shown:
            path = f"{self.job.cell.inside('out')}/output-{os.urandom(4).hex()}.txt"
            if self._run(["/bin/sh", "-c", 'cat > "$1"', "sh", path], stdin=output.encode()).ok:
                spill = path
        shown, blocked = ends_of(output, self.shown), locked and READ_ONLY in output
        ending = {"code": finished.exit_code, "cut": finished.cut, "ending": finished.ending}
        return Result(self._note("ran", **ending, output=shown, spill=spill, blocked=blocked), failed=not finished.ok)

    def _run(
        self,
        argv: Sequence[str],
        *,
        seconds: int = _TOOL_SECONDS,
        stdin: bytes = b"",
        writable: bool = False,
        apart: bool = False,
    ) -> Finished:
        timeout = min(seconds, self.job.deadline - time.monotonic())
        return self.job.cell.run(argv, timeout=timeout, stdin=stdin, writable=writable, apart=apart)

    def _note(self, note: str, **values: object) -> str:
        return self.job.prompts.render("worker/notes", note=note, **values)
