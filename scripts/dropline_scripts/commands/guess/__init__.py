"""Guess a repository's settings from its own files: lock files, dependency groups, the Makefile and CI workflows.

The commands name those files, and never the packages in them, so that they stay right as the project changes.
`setup` reads no sources, or an edit would cost an install. It updates a lock file only once the manifest has changed,
so that an agent can add a dependency. `verify` needs no network.
"""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace

from dropline_scripts.commands.guess import ci, indexes, node, python, services
from dropline_scripts.commands.guess.ci import Command, Job, Makefile
from dropline_scripts.commands.guess.project import Files, Guess, Host, toml

__all__ = ["Files", "Guess", "Host", "guess"]

_TARGETS = ("test", "tests", "check")
# What a Makefile's recipe may run beside the tests, and be sure to work with no network and no other tool.
_HARMLESS = ("make", "echo", "printf", "mkdir", "rm", "cp", "touch", "true", "test")
_RUNNERS = ("python", "python3", "pytest", "coverage", "go", "cargo", "node", "npm")
_DOWNLOADS = {"install", "ci", "pip", "get", "download", "tidy", "fetch", "update", "tox", "nox", "venv", "nextest"}


@dataclass(frozen=True)
class _Language:
    markers: tuple[str, ...]
    is_test: Callable[[Command], bool]
    guess: Callable[[Files, Job, Host], tuple[Guess, str]]


def guess(files: Files, host: Host) -> Guess:
    language = _language(files)
    job = ci.test_job(files, language.is_test)
    makefile = Makefile(files)
    target = ci.test_target(makefile, job, language.is_test)
    recipe = makefile.commands(target)
    if not any(map(language.is_test, job.commands)):
        job = replace(job, commands=(*job.commands, *recipe))
    found, prefix = language.guess(files, job, host)
    if target and all(map(_works_offline, recipe)):
        found = replace(found, verify=f"{prefix}make {shlex.quote(target)}")

    suggested, notes = services.suggest(job, host)
    exports = services.exports(next((each.env for each in job.commands if language.is_test(each)), {}), suggested)
    settings = indexes.settings_for(found.installers, files, host)
    return replace(
        found,
        setup=(*settings.setup, *found.setup),
        verify=found.verify and exports + found.verify,
        verify_files=found.verify_files and exports + found.verify_files,
        read=tuple(dict.fromkeys(settings.read)),
        env=tuple(dict.fromkeys(settings.env)),
        protected=ci.protected(files),
        services=suggested,
        notes=tuple(dict.fromkeys([*found.notes, *settings.notes, *notes])),
    )


def _language(files: Files) -> _Language:
    """Of those whose files are at the top, the first that CI tests, or else the first."""
    languages = [
        _Language(("uv.lock",), python.is_test, python.guess),
        _Language(("Cargo.toml",), lambda command: _calls(command, "cargo", "test"), _rust),
        _Language(("go.mod",), lambda command: _calls(command, "go", "test"), _go),
        _Language(python.MARKERS, python.is_test, python.guess),
        _Language(node.MARKERS, node.is_test, node.guess),
    ]
    present = [each for each in languages if any(name in files for name in each.markers)]
    tested = [each for each in present if any(map(each.is_test, ci.test_job(files, each.is_test).commands))]
    # Python is often tested through tox or the like, which is no reason to take it for its web pages' language.
    if tested and tested[0].markers == node.MARKERS and any(map(python.is_test_file, files)):
        return present[0]
    return next(iter([*tested, *present]), _Language((), _calls_make, _make))


def _calls(command: Command, program: str, subcommand: str) -> bool:
    return command.program == program and subcommand in command.words[1:3]


def _calls_make(command: Command) -> bool:
    return any(_calls(command, "make", target) for target in _TARGETS)


def _works_offline(command: Command) -> bool:
    if command.words[0] in _HARMLESS:
        return True
    downloads = _DOWNLOADS & set(command.words) or any("@" in word or "$" in word for word in command.words)
    return command.words[0] in _RUNNERS and not downloads


def _make(files: Files, job: Job, host: Host) -> tuple[Guess, str]:
    target = next((name for name in _TARGETS if name in Makefile(files)), "")
    return (Guess("make", (), f"make {target}") if target else Guess()), ""


def _go(files: Files, job: Job, host: Host) -> tuple[Guess, str]:
    call = next((each for each in job.commands if _calls(each, "go", "test")), Command(("go", "test")))
    words = ["go", "test", *(f"-tags={shlex.quote(tags)}" for tags in call.values("-tags", "--tags"))]
    if "-short" in call.words:
        words.append("-short")
    # Only `tidy` completes go.sum, but it reads every source. So it runs only when an agent asks.
    update, download = "go mod tidy", ["go mod download"]
    if "vendor/modules.txt" in files:
        update, download = "{ go mod tidy && go mod vendor; }", []
    # Go ships no compiled standard library, and each check would compile it again.
    setup = (f'[ -z "$DROPLINE_SETUP" ] || {update}', *download, "go build std")
    test = " ".join(words)
    packages = "$(dirname {files} | sed 's,^,./,' | sort -u)"
    return Guess("Go", setup, f"{test} ./...", f"{test} {packages}", ("go",)), ""


def _rust(files: Files, job: Job, host: Host) -> tuple[Guess, str]:
    """There is no `verify_files`, since most tests are inside the sources."""
    calls = [each for each in job.commands if _calls(each, "cargo", "test") and each.words[1] != "+nightly"]
    words = ["cargo test --offline --no-fail-fast --target-dir ~/target"]
    if "workspace" in toml(files["Cargo.toml"]) and not any(call.values("--exclude") for call in calls):
        words.append("--workspace")
    if calls and "--all-features" in calls[0].words:
        words.append("--all-features")
    elif calls:
        words += [f"--features {shlex.quote(names)}" for names in calls[0].values("--features", "-F")]
    return Guess("Rust", ("cargo fetch",), " ".join(words), installers=("cargo",)), ""
