"""Guess how a Node project is installed and tested: with npm, pnpm, Yarn or Bun."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from dropline_scripts.commands.guess import ci
from dropline_scripts.commands.guess.ci import Command, Job
from dropline_scripts.commands.guess.project import TOOLS, Files, Guess, Host, has_path, json_object, table

MARKERS = ("package.json",)

_LOCKS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}
_MANAGERS = ("npm", "pnpm", "yarn", "bun")
_PNPM_BY_LOCK = {"5": "pnpm@7", "6": "pnpm@8", "9": "pnpm@10"}  # another release would rewrite the lock file
_ON_PATH = f"export PATH={TOOLS}/bin:$PATH"  # scripts call their package manager by name
_PINNED = '"$(node -p \'require("./package.json").packageManager.split("+")[0]\')"'
_RUNNERS = ("jest", "vitest", "mocha", "ava")
_LINTERS = ("eslint", "xo", "standard", "prettier", "biome", "oxlint", "tsd")
_LOADS_A_FILE = ("-r", "--require", "--import", "--loader", "-c", "--config", "--file", "--env-file", "--root", "--dir")


def is_test(command: Command) -> bool:
    return _script(command).startswith("test") or bool(_runner(command))


def guess(files: Files, job: Job, host: Host) -> tuple[Guess, str]:
    """The guess, and what to put before another command, such as make, to run it in the same environment."""
    package = json_object(files["package.json"])
    scripts = {name: text for name, text in table(package, "scripts").items() if isinstance(text, str)}
    manager, setup = _manager(files, package, host)
    prefix = f"{_ON_PATH} && " if setup else ""
    setup.append(_install(manager, files, job))

    called = [name for name in map(_script, job.commands) if name in scripts]
    tests = [name for name in ("test", *called) if name.startswith("test") and name in scripts]
    test = next((name for name in tests if "no test specified" not in scripts[name]), "")
    verify = some_files = ""
    if test:
        commands = _commands(scripts, test)
        steps = ["npm test" if (manager, test) == ("npm", "test") else f"{manager} run {shlex.quote(test)}"]
        if any("react-scripts" in command.words for command in commands):
            steps[0] = f"CI=true {steps[0]}"  # or else it waits for changes
        before_tests = called[: next((at for at, name in enumerate(called) if name.startswith("test")), 0)]
        if "build" in before_tests:  # not in `setup`, or every edit would cost an install
            steps.insert(0, f"{manager} run build")
        else:
            some_files = _for_files(commands, files, "yarn " if ".yarnrc.yml" in files else "node_modules/.bin/")
        verify = prefix + " && ".join(steps)
    return Guess(f"Node with {manager}", tuple(setup), verify, some_files and prefix + some_files, ("npm",)), prefix


def _manager(files: Files, package: Mapping[str, Any], host: Host) -> tuple[str, list[str]]:
    """Its name, and the lines that install it."""
    pinned, _, pinned_release = str(package.get("packageManager")).partition("@")
    manager = pinned if pinned in _MANAGERS else next((name for lock, name in _LOCKS.items() if lock in files), "npm")
    # Corepack refuses a mirror that serves no signatures, so it is only for the Yarn that npm does not have.
    if pinned == "pnpm" or (pinned == "yarn" and pinned_release.startswith("1.")):
        return manager, [_ON_PATH, f"npm install -g --prefix {TOOLS} {_PINNED}"]
    if pinned == "yarn":
        corepack = f"mkdir -p {TOOLS}/bin" if host.which("corepack") else f"npm install -g --prefix {TOOLS} corepack"
        return manager, [_ON_PATH, corepack, f"corepack enable --install-directory {TOOLS}/bin"]
    if manager == "npm" or host.which(manager):
        return manager, []
    version = re.match(r"lockfileVersion: '?(\d+)", files.get("pnpm-lock.yaml", ""))
    release = _PNPM_BY_LOCK.get(version[1], manager) if version else manager
    return manager, [_ON_PATH, f"npm install -g --prefix {TOOLS} {release}"]


def _install(manager: str, files: Files, job: Job) -> str:
    """It follows the lock file, and brings that up to date only once package.json has changed."""
    words = [word for command in job.commands if command.program == manager for word in command.words]
    flags = "".join(f" {flag}" for flag in ("--legacy-peer-deps", "--ignore-scripts") if flag in words)
    if manager != "npm":
        return f"{manager} install{flags}"
    if "package-lock.json" in files or "npm-shrinkwrap.json" in files:
        return f"npm ci{flags} || npm install{flags}"  # alone, `npm install` rewrites an older npm's lock file
    return f"npm install --no-package-lock{flags}"


def _script(command: Command) -> str:
    """The script of package.json that it calls."""
    if command.program not in _MANAGERS:
        return ""
    words = [word for word in command.words[1:] if not word.startswith("-") and word not in ("run", "run-script")]
    return words[0] if words else ""


def _commands(scripts: Mapping[str, str], name: str, seen: set[str] | None = None) -> list[Command]:
    """All that a script runs, through the scripts that it calls."""
    seen = set() if seen is None else seen
    if name in seen or len(seen) > 100:
        return []
    seen.add(name)
    found = []
    for command in ci.commands_in(f"{scripts.get(f'pre{name}', '')}\n{scripts[name]}"):
        if _script(command) in scripts:
            inner = _commands(scripts, _script(command), seen)
            found += [Command(each.words, {**command.env, **each.env}) for each in inner]
        else:
            found.append(command)
    return found


def _runner(command: Command) -> tuple[str, ...]:
    """The test runner and its arguments, without what starts it, such as `nyc` or `npx`."""
    if command.program == "node":
        return command.words if "--test" in command.words else ()
    if command.program not in (*_RUNNERS, "npx", "nyc", "c8", "cross-env"):
        return ()
    return next((command.words[at:] for at, word in enumerate(command.words) if word in _RUNNERS), ())


def _for_files(commands: list[Command], files: Files, folder: str) -> str:
    """The script's one runner, with its options. Nothing if something comes first that the tests may need."""
    steps = [command for command in commands if command.program not in _LINTERS]
    if not steps or not _runner(steps[0]) or any(map(_runner, steps[1:])):
        return ""
    runner, *arguments = _runner(steps[0])
    env = dict(steps[0].env)
    if steps[0].program == "cross-env":
        env |= ci.commands_in(shlex.join(steps[0].words[1:]))[0].env
    if "$" in "".join([*arguments, *env.values()]):
        return ""
    kept = []
    for before, word in zip([runner, *arguments], arguments, strict=False):
        names_tests = not word.startswith("-") and ("*" in word or has_path(files, word))
        if (before in _LOADS_A_FILE or not names_tests) and not word.startswith("--coverage"):
            kept.append(shlex.quote(word))
    # A few tests would fall short of a coverage threshold.
    if runner == "jest":
        kept += ["--coverage=false", "--runTestsByPath"]
    if runner == "vitest":
        kept = ["run", *(word for word in kept if word not in ("run", "--run")), "--coverage.enabled=false"]
    assignments = [f"{name}={shlex.quote(value)}" for name, value in env.items()]
    return " ".join([*assignments, runner if runner == "node" else folder + runner, *kept, "{files}"])
