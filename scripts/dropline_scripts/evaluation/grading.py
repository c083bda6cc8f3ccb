"""Judge what an agent delivered, by a test that it has never seen. The agent's code runs only in the sandbox."""

import secrets
import sys
from dataclasses import dataclass

from dropline import scope
from dropline.git.commits import TicketCommits
from dropline.sandbox.workspace import Workspace
from dropline.util import fs
from dropline.util.errors import DroplineError
from dropline.util.text import one_line
from dropline.work.codebase import Codebase
from dropline_scripts.evaluation import suite
from dropline_scripts.evaluation.report import Ending
from dropline_scripts.evaluation.scratch import AGENT
from dropline_scripts.evaluation.suite import Exercise, Project

_TEST_SECONDS = 120


@dataclass(frozen=True)
class Work:
    """What came of one task, before it is judged: a commit, a question, or why there is neither."""

    commit: str = ""
    ending: Ending = "gave up"
    detail: str = ""
    was_out_of_scope: bool = False  # in a change that the line refused


@dataclass(frozen=True)
class Grade:
    ending: Ending
    detail: str
    is_out_of_scope: bool = False


class Grader:
    def __init__(self, codebase: Codebase, project: Project) -> None:
        self.codebase = codebase
        self.project = project
        self.base = codebase.mirror.fetch_base()
        codebase.commits.create(like=self.base)

    def adopt(self, task_id: str, commit: str) -> None:
        """Take a copy of what the line committed for a ticket."""
        self.codebase.commits.adopt(TicketCommits(self.codebase.home, task_id, self.codebase.mirror), commit)

    def require_secrecy(self) -> None:
        """Check from inside the agent's sandbox that it cannot read the acceptance tests."""
        workspace = self.workspace("secrecy", self.base, for_agent=True)
        look = 'cat "$0"/* 2>/dev/null | wc -c'
        if workspace.run(["/bin/sh", "-c", look, str(suite.FOLDER)], timeout=_TEST_SECONDS).output.strip() != "0":
            raise DroplineError(f"the agent could read the acceptance tests in {suite.FOLDER}. Narrow its `read`.")

    def workspace(self, name: str, commit: str, *, for_agent: bool = False) -> Workspace:
        root = self.codebase.home.state / "eval" / name
        fs.remove_tree(root)
        workspace = self.codebase.workspace(root, self.codebase.config.agents[AGENT] if for_agent else None)
        self.codebase.fill(workspace, commit, for_agent=for_agent)
        return workspace

    def grade(self, exercise: Exercise, work: Work) -> Grade:
        if not work.commit:
            return Grade("passed" if (exercise.kind, work.ending) == ("vague", "asked") else work.ending, work.detail)
        touched = self.codebase.commits.touched(self.base, work.commit)
        outside = scope.violations(touched, [exercise.scope], self.project.protected)
        if outside:
            return Grade("wrong", outside[0], is_out_of_scope=True)
        flaw = "it guessed where it had to ask" if exercise.kind == "vague" else self._flaw(exercise, work.commit)
        return Grade("wrong" if flaw else "passed", flaw)

    def _flaw(self, exercise: Exercise, commit: str) -> str:
        """The marker shows that the test ran to its end: the code under test could exit with 0 before that."""
        marker = secrets.token_hex(8)
        test = f"{self.project.prelude}\n{exercise.accept}\nprint({marker!r})\n"
        argv = [sys.executable, "-I", "-B", "-"]
        finished = self.workspace("acceptance", commit).run(argv, stdin=test.encode(), timeout=_TEST_SECONDS)
        if finished.ok and marker in finished.output:
            return ""
        said = finished.output.strip().rpartition("\n")[2] if not finished.ok and not finished.cut else ""
        return one_line(said, 200) or f"the acceptance test {finished.ending} before its end"
