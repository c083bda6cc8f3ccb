"""The model's tools: their arguments and schemas, how they run in the sandbox, and background jobs.

The host opens no path of the workspace, since any of them may be a link.
"""

import contextvars
import functools
import json
import os
import re
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent import futures
from dataclasses import dataclass
from importlib import resources
from typing import Annotated, Any, NamedTuple, get_args

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict

from dropline import programs
from dropline.agents.job import Job
from dropline.agents.prompt import Criterion, Mistake
from dropline.llm.api import Message
from dropline.llm.replies import Call, closed_object, load_json
from dropline.programs import Finished, Sink
from dropline.task.record import Status
from dropline.util.errors import DroplineError
from dropline.util.text import ends_of, one_line, visible
from dropline_prompts import Prompts

Positive = Annotated[int, Meta(ge=1)]
Words = Annotated[str, Meta(min_length=1)]
JOB_SECONDS = 30 * 60
READ_ONLY = "Read-only file system"  # how programs report a write that came before the plan
# Linux takes no argument over 128 KiB, and a character can be four bytes.
_ARGUMENT_CHARACTERS = 30_000

STATUSES: tuple[Status, ...] = get_args(Status)

_CHILD_SOURCE = resources.files(__package__).joinpath("tools_child.py").read_text(encoding="utf-8")
# Models write for bash, so it is used where the host has it.
_BEST_SHELL = 'command -v bash >/dev/null && exec bash -c "$1"; exec /bin/sh -c "$1"'
_GREP = ("git", "grep", "--untracked", "--no-color", "--line-number", "-I", "--extended-regexp")
_LIST_FILES = ("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard")
_GUIDES = ("AGENTS.md", "CLAUDE.md")
_TOOL_SECONDS = 60
_FILE_SUCCESSES = ("page", "picture", "binary", "past_the_end", "edited", "created")

FOREGROUND_SECONDS = 5.0
MOST_AT_ONCE = 8


class Action(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Read(Action, frozen=True):
    path: str
    line: Positive = 1
    column: Positive = 1
    count: Positive = sys.maxsize  # of lines


class Search(Action, frozen=True):
    pattern: str
    path: str = "."
    around: Annotated[int, Meta(ge=0, le=200)] = 0  # lines


class Shell(Action, frozen=True):
    command: str
    seconds: Positive = JOB_SECONDS


class Wait(Action, frozen=True):
    pass


class Stop(Action, frozen=True):
    job: int


class Delegate(Action, frozen=True):
    brief: Words


class Propose(Action, frozen=True):
    title: Words
    text: Words


class Recall(Action, frozen=True):
    id: str = ""
    search: str = ""
    start: Annotated[int, Meta(ge=0)] = 0


class Plan(Action, frozen=True):
    criteria: Annotated[list[Criterion], Meta(min_length=1)]
    approach: str = ""


class Edit(Action, frozen=True):
    path: str
    old: Annotated[str, Meta(min_length=1)]
    new: str


class Create(Action, frozen=True):
    path: str
    content: str


class Finish(Action, frozen=True):
    status: Status
    summary: Words
    subject: str = ""


TOOLS: Mapping[str, type[Action]] = {
    kind.__name__.lower(): kind
    for kind in (Read, Search, Shell, Wait, Stop, Recall, Delegate, Plan, Edit, Create, Propose, Finish)
}


def parse_call(call: Call, offered: Sequence[str]) -> Action:
    if call.name not in offered:
        raise Mistake("unknown_tool", names=offered)
    try:
        arguments = load_json(call.arguments)
        if isinstance(arguments, dict):  # models write null for an argument that they mean to leave out
            arguments = {name: value for name, value in arguments.items() if value is not None}
        action = msgspec.convert(arguments, TOOLS[call.name], strict=False)
    except (ValueError, msgspec.ValidationError) as error:
        raise Mistake("bad_arguments", problem=str(error)[:300]) from None
    for name in ("path", "pattern", "command"):
        value = getattr(action, name, "")
        if "\0" in value or len(value) > _ARGUMENT_CHARACTERS:
            raise Mistake("unpassable", argument=name, most=_ARGUMENT_CHARACTERS)
    for name in ("brief", "title", "text", "summary"):
        if getattr(action, name, "").isspace():
            raise Mistake("blank", argument=name)
    return action


def describe_tools(prompts: Prompts, names: Iterable[str]) -> dict[str, str]:
    return {name: prompts.render("worker/tools", tool=name) for name in names}


def native_tools(prompts: Prompts, names: Iterable[str]) -> list[Message]:
    return [
        {"type": "function", "function": {"name": name, "description": text, "parameters": _parameters(name)}}
        for name, text in describe_tools(prompts, names).items()
    ]


def reply_schema(names: Iterable[str], statuses: Iterable[Status], quotes: Sequence[str]) -> dict[str, Any]:
    """One call as a JSON reply, for a server without native tool calls."""
    choices = []
    for name in names:
        arguments = _parameters(name)
        if name == "finish":
            arguments["properties"]["status"] = {"type": "string", "enum": list(statuses)}
        if name == "plan" and quotes:
            criteria = arguments["properties"]["criteria"]
            criteria["items"]["properties"]["quote"]["enum"] = list(quotes)
            criteria["maxItems"] = len(quotes)  # or a weak model repeats one until it is cut off
        choices.append(closed_object({"tool": {"type": "string", "enum": [name]}, "arguments": arguments}))
    return {"type": "object", "anyOf": choices}  # OpenAI takes no other root


@functools.cache
def _components(name: str) -> tuple[tuple[dict[str, Any], ...], dict[str, Any]]:
    return msgspec.json.schema_components([TOOLS[name]], ref_template="{name}")


def _parameters(name: str) -> dict[str, Any]:
    """Written out in full and with every type named, because many servers follow no `$ref`."""
    (root,), definitions = _components(name)

    def plain(node: dict[str, Any]) -> dict[str, Any]:
        node = definitions[node["$ref"]] if "$ref" in node else node
        node = {"type": "string"} | {key: value for key, value in node.items() if key not in ("title", "default")}
        if "items" in node:
            node["items"] = plain(node["items"])
        if "properties" in node:
            node["properties"] = {key: plain(value) for key, value in node["properties"].items()}
            node["additionalProperties"] = False
        return node

    return plain(root)


def outline(paths: Sequence[str], most: int) -> str:
    """The paths, one a line, in about `most` characters. Folders are opened shallowest and smallest first."""
    sizes: Counter[str] = Counter()
    inside: dict[str, set[str]] = defaultdict(set)
    for path in paths:
        parent = ""
        for name in re.findall(r"[^/]+/?", path):
            inside[parent].add(parent + name)
            parent += name
            sizes[parent] += 1

    def line(entry: str) -> str:
        return f"{entry} ({sizes[entry]} files)\n" if entry in inside else f"{entry}\n"

    shown = set(inside.pop("", ()))
    room = most - sum(len(line(entry)) for entry in shown)
    for folder in sorted(inside, key=lambda each: (each.count("/"), len(inside[each]), each)):
        needed = sum(len(line(entry)) for entry in inside[folder]) - len(line(folder))
        if folder in shown and needed <= room:
            shown.remove(folder)
            shown |= inside[folder]
            room -= needed
    return ends_of("".join(map(line, sorted(shown))).rstrip("\n"), most)


class Result(NamedTuple):
    text: str
    failed: bool = False
    picture: str = ""  # a data URL
    guides: Sequence[str] = ()  # the guidance files that hold for the path, below the checkout's top


@dataclass(frozen=True)
class Tools:
    job: Job
    shown: int  # the most characters of one result

    def shell(self, action: Shell, *, writable: bool) -> Finished:
        argv = ["/bin/sh", "-c", _BEST_SHELL, "sh", action.command]
        return self._run(argv, seconds=min(action.seconds, JOB_SECONDS), writable=writable)

    def use(self, action: Action, *, writable: bool) -> Result:
        if isinstance(action, Propose):
            draft = self.job.propose(action.title, action.text)
            if not draft:
                raise Mistake("enough_drafts")
            return Result(self._note("proposed", id=draft))
        if isinstance(action, Recall):
            recalled = self.job.recall(action.id or self.job.assignment.task_id, action.search, action.start)
            return Result(visible(ends_of(recalled, self.shown)) if recalled else self._note("nothing_found"))
        if isinstance(action, Search):
            found = self._run([*_GREP, f"--context={action.around}", "-e", action.pattern, "--", action.path or "."])
            is_empty = found.exit_code == 1 and not found.stdout
            return Result(self._note("nothing_found")) if is_empty else self.report(found)
        result = self._on_file(action, writable=writable)
        failed = result["note"] not in _FILE_SUCCESSES
        return Result(self._note(**result), failed, result.get("picture", ""), result.get("guides", ()))

    def guide(self, paths: Iterable[str] = _GUIDES) -> str:
        """The start of each of these guidance files that exists. One that repeats another is left out."""
        pages: dict[str, str] = {}
        for path in paths:
            if self.job.workspace.surely_lacks(path.partition("/")[0]):
                continue
            page = self._on_file(Read(path), writable=False)
            if page["note"] == "crashed":
                raise DroplineError(
                    f"the agent's tools cannot run in the sandbox: {one_line(page['problem'])}. Run `dropline doctor`."
                )
            if page["note"] == "page":
                pages.setdefault(page["text"], self._note(**page))
        return "\n".join(pages.values())

    def file_list(self) -> str:
        chunks: list[bytes] = []
        self._run(_LIST_FILES, apart=True, on_stdout=chunks.append)
        paths = sorted(set(b"".join(chunks).decode(errors="replace").split("\0")[:-1]))
        return visible(outline(paths, self.shown // 3))

    def _on_file(self, action: Action, *, writable: bool) -> dict[str, Any]:
        request = {**asdict(action), "roots": [self.job.workspace.inside("repo")]}
        if isinstance(action, Read):
            elsewhere = [self.job.workspace.inside("out"), *self.job.assignment.attachments]
            request |= {"most": self.shown, "roots": [*request["roots"], *elsewhere]}
        argv = [self.job.workspace.python, "-I", "-S", "-c", _CHILD_SOURCE, type(action).__name__.lower()]
        chunks: list[bytes] = []  # `finished` keeps only the ends of a result as long as a picture
        stdin = json.dumps(request).encode()
        finished = self._run(argv, stdin=stdin, writable=writable, apart=True, on_stdout=chunks.append)
        if not finished.ok:
            note = "tool_failed" if finished.cut else "crashed"
            return {"note": note, "problem": f"{finished.ending} {finished.output[-500:]}"}
        result: dict[str, Any] = json.loads(b"".join(chunks))
        return result | {"text": visible(result.get("text", "")), "path": request["path"]}

    def report(self, finished: Finished, *, locked: bool = False) -> Result:
        output, spill = finished.output, ""
        if len(output) > self.shown:
            path = f"{self.job.workspace.inside('out')}/output-{os.urandom(4).hex()}.txt"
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
        on_stdout: Sink | None = None,
    ) -> Finished:
        timeout = min(seconds, self.job.deadline - time.monotonic())
        return self.job.workspace.run(
            argv, timeout=timeout, stdin=stdin, writable=writable, apart=apart, on_stdout=on_stdout
        )

    def _note(self, note: str, **values: object) -> str:
        return self.job.prompts.render("worker/notes", note=note, **values)


class _Running(NamedTuple):
    call: Call
    result: futures.Future[Finished]
    stop_signal: int
    stopper: int  # closing it gives the signal


class BackgroundJobs:
    """Commands that go on while the agent does something else.

    Leaving the `with` block ends every job, and returns only when their processes are gone.
    """

    def __init__(self) -> None:
        self.open: dict[int, _Running] = {}  # until the result has been taken
        self._last = 0
        # A sandbox dies with the thread that started it, so each command keeps one thread from start to end.
        self._threads = futures.ThreadPoolExecutor(MOST_AT_ONCE)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        for number in list(self.open):
            self._close(number)
        self._threads.shutdown()

    def start(self, call: Call, command: Callable[[], Finished]) -> Finished | int:
        """The result if it comes soon, and otherwise the job's number."""
        if len(self.open) >= MOST_AT_ONCE:
            raise Mistake("too_many_jobs", most=MOST_AT_ONCE)
        stop_signal, stopper = os.pipe()
        context = contextvars.copy_context()
        context.run(programs.stop_signal.set, stop_signal)
        number, result = self._last + 1, self._threads.submit(context.run, command)
        self.open[number] = _Running(call, result, stop_signal, stopper)
        if futures.wait([result], FOREGROUND_SECONDS).done:
            return self.stop(number)
        self._last = number
        return number

    def wait(self, seconds: float) -> bool:
        """Whether a job has ended."""
        return bool(futures.wait([job.result for job in self.open.values()], seconds, futures.FIRST_COMPLETED).done)

    def take_ended(self) -> list[tuple[int, Call, Finished]]:
        return [(number, job.call, self.stop(number)) for number, job in list(self.open.items()) if job.result.done()]

    def stop(self, number: int) -> Finished:
        if number not in self.open:
            raise Mistake("no_such_job", running=list(self.open))
        return self._close(number).result()

    def _close(self, number: int) -> futures.Future[Finished]:
        job = self.open.pop(number)
        os.close(job.stopper)
        futures.wait([job.result])
        os.close(job.stop_signal)
        return job.result
