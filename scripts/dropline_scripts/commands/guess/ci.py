"""Read the commands by which a project tests itself, from its CI workflows and its Makefile."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

from dropline_scripts.commands.guess.project import Files, items, table

_WORKFLOW = re.compile(r"\.(github|gitea|forgejo)/workflows/[^/]+\.ya?ml")
_GITLAB = ".gitlab-ci.yml"
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_SIDE_JOB = re.compile(
    r"integration|e2e|end.to.end|bench|nightly|release|publish|deploy|docs|lint|downstream|ssl|wasm|miri|fuzz", re.I
)
_OTHER_PLATFORM = re.compile(r"windows|macos", re.IGNORECASE)
_MOST_DEPTH = 8


@dataclass(frozen=True)
class Command:
    """One simple command. A word with `$` in it is known only when it runs."""

    words: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=dict)

    @property
    def program(self) -> str:
        return self.words[0].rpartition("/")[2]

    def values(self, *options: str) -> list[str]:
        """What is given to these options, as `--option value` or `--option=value`."""
        found = []
        for word, following in zip(self.words, (*self.words[1:], ""), strict=True):
            name, equals, value = word.partition("=")
            if name in options:
                found.append(value if equals else following)
        return [value for value in found if value and "$" not in value]


@dataclass(frozen=True)
class Container:
    """A service that a job starts."""

    image: str
    ports: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    workflow: str = ""
    name: str = ""
    commands: tuple[Command, ...] = ()  # each call of make is followed by its recipes
    containers: tuple[Container, ...] = ()


def commands_in(script: str, env: Mapping[str, str] | None = None) -> list[Command]:
    """Those that run at the top of the repository. A line that cannot be split into words is left out."""
    script = re.sub(r"\$\{\{.*?\}\}", "$EXPRESSION", script.replace("\\\n", " "))
    commands: list[Command] = []
    for line in script.splitlines():
        for words in _split(line):
            own = {}
            while words and (assignment := _ASSIGNMENT.fullmatch(words[0])):
                own[assignment[1]] = assignment[2]
                words.pop(0)
            if words[:1] in (["cd"], ["pushd"]):
                return [*commands, Command(("cd",))]
            if words:
                commands.append(Command(tuple(words), {**(env or {}), **own}))
    return commands


def _split(line: str) -> list[list[str]]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|")
    lexer.whitespace_split = True
    parts: list[list[str]] = [[]]
    try:
        for word in lexer:
            if word and not word.strip(";&|"):
                parts.append([])
            else:
                parts[-1].append(word)
    except ValueError:
        return []
    return parts


class Makefile:
    """Enough of make to follow a target: rules, prerequisites and plain variables."""

    def __init__(self, files: Files) -> None:
        text = next((files[name] for name in _MAKEFILES if name in files), "")
        self._variables = {"MAKE": "make"}
        self._rules: dict[str, tuple[list[str], list[str]]] = {}
        targets: list[str] = []
        for line in text.replace("\r\n", "\n").replace("\\\n", " ").split("\n"):
            variable = re.match(r"(?:export +)?(\w+) *[:?]*= *([^#]*)", line)
            rule = re.match(r"([^\s:#=][^:#=]*)::?(?!=)([^#;]*)(?:;(.*))?", line)
            if line.startswith("\t"):
                for target in targets:
                    self._rules[target][1].append(line)
            elif variable:
                self._variables.setdefault(variable[1], variable[2].strip())
            elif rule:
                targets = rule[1].split()
                for target in targets:
                    needs, recipe = self._rules.setdefault(target, ([], []))
                    needs += rule[2].split()
                    recipe.append(rule[3] or "")

    def __contains__(self, target: str) -> bool:
        return target in self._rules

    def commands(self, target: str, seen: set[str] | None = None) -> list[Command]:
        """All that `make TARGET` runs."""
        seen = set() if seen is None else seen
        if target in seen or target not in self._rules or len(seen) > 200:
            return []
        seen.add(target)
        needs, recipe = self._rules[target]
        found = [command for need in self._expand(" ".join(needs)).split() for command in self.commands(need, seen)]
        for line in recipe:
            found += self.follow(commands_in(self._expand(line).lstrip("\t @+-")), seen)
        return found

    def follow(self, commands: Sequence[Command], seen: set[str] | None = None) -> list[Command]:
        """These commands, with each call of make followed by what it runs."""
        found = []
        for command in commands:
            found.append(command)
            for target in self.targets_of(command):
                found += [Command(each.words, {**command.env, **each.env}) for each in self.commands(target, seen)]
        return found

    def targets_of(self, command: Command) -> list[str]:
        if command.program != "make" or command.values("-C", "-f"):
            return []
        return [word for word in command.words[1:] if word in self]

    def _expand(self, text: str) -> str:
        for _ in range(_MOST_DEPTH):
            # As in make, a variable that is not set is empty.
            text = re.sub(r"(?<!\$)\$[({](\w+)[)}]", lambda name: self._variables.get(name[1], ""), text)[:10_000]
        return text


def test_job(files: Files, is_test: Callable[[Command], bool]) -> Job:
    """The job that most likely runs the project's ordinary tests."""

    def rank(job: Job) -> tuple[bool, ...]:
        return any(map(is_test, job.commands)), "test" in job.name.lower(), "test" in job.workflow.lower()

    jobs = [job for job in _jobs(files) if not _SIDE_JOB.search(job.name) and any(rank(job))]
    jobs = [job for job in jobs if "test" in job.name.lower() or not _SIDE_JOB.search(job.workflow)]
    return max(jobs, key=lambda job: (not _SIDE_JOB.search(job.workflow), *rank(job)), default=Job())


def test_target(makefile: Makefile, job: Job, is_test: Callable[[Command], bool]) -> str:
    """The target that runs the tests, if there is one. The usual names come before those that CI calls."""
    called = [target for command in job.commands for target in makefile.targets_of(command)]
    return next(
        (name for name in ("test", "tests", *called, "check") if any(map(is_test, makefile.commands(name)))), ""
    )


def protected(files: Files) -> tuple[str, ...]:
    """CI runs with secrets, and on a branch that nobody has merged yet."""
    others = {".gitea/": ".gitea/**", ".forgejo/": ".forgejo/**", ".gitlab/": ".gitlab/**", _GITLAB: _GITLAB}
    return (".github/**", *(glob for start, glob in others.items() if any(name.startswith(start) for name in files)))


def _jobs(files: Files) -> Iterator[Job]:
    makefile = Makefile(files)
    for path in sorted(filter(_WORKFLOW.fullmatch, files)):
        yield from _workflow_jobs(path, _load(files[path]), makefile)
    yield from _gitlab_jobs(_load(files.get(_GITLAB, "")), makefile)


def _load(text: str) -> dict[str, Any]:
    """Every value as text. Tags such as GitLab's `!reference` are ignored."""
    try:
        return table(yaml.load(text, yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError):
        return {}


def _workflow_jobs(path: str, workflow: dict[str, Any], makefile: Makefile) -> Iterator[Job]:
    for name in table(workflow, "jobs"):
        job = table(workflow, "jobs", name)
        if _OTHER_PLATFORM.search(_text(job.get("runs-on"))):
            continue
        services = [table(job, "services", each) for each in table(job, "services")]
        containers = [_container(each.get("image"), each.get("ports"), each.get("env")) for each in services]
        commands: list[Command] = []
        for step in map(table, items(job.get("steps"))):
            condition = _text(step.get("if"))
            if re.search("windows|macos|nightly", condition, re.IGNORECASE) and "!" not in condition:
                continue
            if "uses" in step:  # an action may start a service too
                containers.append(Container(_text(step["uses"])))
            places = (step, table(job, "defaults", "run"), table(workflow, "defaults", "run"))
            folder = next((_text(each["working-directory"]) for each in places if "working-directory" in each), ".")
            if folder in (".", "./"):
                env = _texts(workflow.get("env")) | _texts(job.get("env")) | _texts(step.get("env"))
                commands += commands_in(_text(step.get("run")), env)
        title = f"{path.rpartition('/')[2]} {_text(workflow.get('name'))}"
        yield Job(title, name, tuple(makefile.follow(commands)), tuple(containers))


def _gitlab_jobs(pipeline: dict[str, Any], makefile: Makefile) -> Iterator[Job]:
    for name in pipeline:
        own = table(pipeline, name)
        parents = [table(pipeline, _text(parent)) for parent in items(own.get("extends"))]
        layers = [pipeline, table(pipeline, "default"), *parents, table(own, "<<"), own]
        job = {key: value for layer in layers for key, value in layer.items()}
        if name.startswith(".") or "script" not in job:
            continue
        env = {key: value for layer in layers for key, value in _texts(layer.get("variables")).items()}
        lines = [_text(line) for key in ("before_script", "script") for line in items(job.get(key))]
        images = [table(each).get("name", each) for each in items(job.get("services"))]
        commands = makefile.follow(commands_in("\n".join(lines), env))
        yield Job("", name, tuple(commands), tuple(_container(image, None, env) for image in images))


def _container(image: object, ports: object, env: object) -> Container:
    return Container(_text(image), tuple(map(_text, items(ports))), _texts(env))


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""


def _texts(value: object) -> dict[str, str]:
    return {key: item for key, item in table(value).items() if isinstance(item, str)}
