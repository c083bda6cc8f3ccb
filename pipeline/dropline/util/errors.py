"""The faults that are shown as a sentence and never as a traceback."""

from collections.abc import Iterable, Iterator

Problems = Iterator[tuple[tuple[str, ...], str]]  # in a section of the configuration: the key, and what to do


class DroplineError(Exception):
    """A command could not do its job. The message says what happened, where, and what to do."""

    exit_code = 1


class ConfigError(DroplineError):
    """Bad usage or configuration."""

    exit_code = 2


class Transient(DroplineError):
    """A fault that may pass by itself, so the step is tried again later."""


class Killed(Transient):
    """A program was ended from outside. That says nothing about the change, the base or the machine."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what} was killed from outside, perhaps for lack of memory")


class TryAt(Transient):
    """Nothing was done, and nothing can be before a known time. Waiting for that uses up no retry."""

    def __init__(self, message: str, until: float) -> None:
        super().__init__(message)
        self.until = until


class BadText(DroplineError):
    """Something in a file is unusable. Whoever knows the file's name adds it with `at`."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line

    def at(self, place: str) -> str:
        return f"{place}, line {self.line}: {self}" if self.line else f"{place}: {self}"


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, or lists them all."""
    import difflib  # here, since every process of the line would carry it

    names = sorted(set(choices))
    if near := difflib.get_close_matches(word[:100].lower(), names, n=1):
        return f'Did you mean "{near[0]}"?'
    return f"Use one of: {', '.join(names)}." if names else "None is configured."
