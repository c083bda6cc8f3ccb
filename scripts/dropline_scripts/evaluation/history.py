"""Bugs from the history of real projects. Their code and their tests are fetched when they are to be run."""

import io
import tarfile
import tempfile
from pathlib import Path

from dropline import git
from dropline.util.errors import DroplineError
from dropline_scripts.evaluation.suite import Exercise, Project, RealBug, Suite

_ARCHIVE_BYTES = 256 * 1024 * 1024
_ACCEPTANCE = """
import pathlib, sys, unittest
pathlib.Path({path!r}).write_bytes({source!r})
sys.path[:0] = [".", "src"]
result = unittest.main({module!r}, argv=["unittest", *{arguments!r}], exit=False).result
assert result.testsRun and result.wasSuccessful(), f"the project's later tests fail: {{result}}"
"""


def fetched(bug: RealBug) -> Suite:
    """A suite of one task. Its repository has the files from before the fix, and no history that could show it."""
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "upstream.git")
        git.local(store, "init", "-q", "--bare")
        fetch = git.remote(store, "fetch", "--progress", "--depth=2", "--", bug.url, bug.fix)
        if not fetch.ok:
            raise DroplineError(f"{git.failure('the fetch', fetch)}\nThe task {bug.name} needs {bug.url}.")
        files = _files_at(store, f"{bug.fix}^")
        later_tests = _files_at(store, bug.fix)[bug.tests]
    module = bug.tests.removesuffix(".py").replace("/", ".")
    accept = _ACCEPTANCE.format(path=bug.tests, source=later_tests, module=module, arguments=bug.arguments)
    project = Project(bug.verify, (), {name: data.decode(errors="surrogateescape") for name, data in files.items()}, "")
    return Suite(project, [Exercise(bug.name, "history", bug.request, bug.scope, accept)], {}, [], [])


def _files_at(store: Path, commit: str) -> dict[str, bytes]:
    chunks: list[bytes] = []
    git.local(store, "archive", commit, most=_ARCHIVE_BYTES, on_stdout=chunks.append)
    files = {}
    with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
        for member in archive:
            content = archive.extractfile(member) if member.isfile() else None
            if content:
                files[member.name] = content.read()
    return files
