"""Pictures of a change to an interface, taken by code on clean checkouts. A missing one never fails the work."""

import json
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from dropline import scope
from dropline.agents.command import CommandAgent
from dropline.config.core import Command
from dropline.config.features import Preview
from dropline.config.values import HomePath
from dropline.sandbox.services import ServiceFailed
from dropline.sandbox.workspace import Workspace
from dropline.task.review import Picture
from dropline.util import fs, limits
from dropline.util.errors import DroplineError
from dropline.util.text import one_line, readable
from dropline.work.codebase import Codebase, Log
from dropline.work.review import Work

_PNG = b"\x89PNG\r\n\x1a\n"
_MOST_BYTES = 16 * limits.MIB

Shot = bytes | str  # a picture, or why there is none


def added_to(work: Work, codebase: Codebase, task_id: str, room: Path, log: Log) -> Work:
    if not (preview := codebase.repo.preview):
        return work
    if not any(
        scope.matches(change.path, preview.files) for change in codebase.commits.touched(work.base, work.commit)
    ):
        return work
    sides = {"before": work.base, "after": work.commit}
    shots = {side: _shoot(codebase, preview, commit, room, log) for side, commit in sides.items()}
    pictures = []
    for number, path in enumerate(preview.paths):
        names, problems = {}, []
        for side in sides:
            if isinstance(shot := shots[side][number], bytes):
                names[side] = f"state/pictures/{task_id}/{work.commit[:12]}-{number}-{side}.png"
                fs.replace(codebase.home.root / names[side], shot)
            else:
                problems.append(f"{side}: {one_line(codebase.leaks.blocked(shot), 400)}")
        pictures.append(Picture(path, problem="; ".join(problems), **names))
    return replace(work, pictures=tuple(pictures))


def _shoot(codebase: Codebase, preview: Preview, commit: str, room: Path, log: Log) -> list[Shot]:
    log(f"\n== pictures of {commit[:12]}: {preview.command}\n")
    # Shown what a command agent would be, and the folder that Debian's script for Chromium reads.
    server = CommandAgent(Command(["/bin/sh", "-c", preview.command]), read=(HomePath("/etc/chromium.d"),))
    workspace = codebase.workspace(room, server)
    workspace.clear()
    try:
        codebase.fill(workspace, commit)
        if (setup := codebase.set_up(workspace, log)) and not setup.passed:
            return [f"setup {setup.ending}"] * len(preview.paths)
        keys = ("command", "paths", "size", "theme", "port", "browser", "timeout")
        order = {key: getattr(preview, key) for key in keys} | {"out": workspace.inside("out")}
        source = files(__package__).joinpath("screenshot_child.py").read_text()
        with codebase.serving(workspace) as served:
            ran = served.run(
                [workspace.python, "-I", "-c", source, json.dumps(order)],
                timeout=preview.timeout * (2 * len(preview.paths) + 1),
                on_stdout=lambda chunk: log(readable(chunk)),
            )
        return [_left_in(workspace, number) or f"taking it {ran.ending}" for number in range(len(preview.paths))]
    except ServiceFailed as error:
        return [str(error)] * len(preview.paths)
    finally:
        workspace.clear()


def _left_in(workspace: Workspace, number: int) -> Shot:
    """The repository's own code ran beside the camera, and may have put anything there."""
    try:
        if picture := workspace.take(f"{number}.png", _MOST_BYTES):
            return picture if picture.startswith(_PNG) else "the picture is no PNG"
        return readable(workspace.take(f"{number}.txt", limits.KIB) or b"")
    except DroplineError as error:
        if type(error) is not DroplineError:  # such as a machine that has gone away
            raise
        return f"the picture is unusable: {error}"
