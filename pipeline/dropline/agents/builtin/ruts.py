"""Catching a model that makes the same failing call again and again."""

from collections import Counter

from dropline.agents.plans import Mistake
from dropline.models.replies import Call

_TRIES = 3  # leaves room for a flaky test
_REFUSALS = 3
_CHANGING = ("plan", "edit", "create", "stop", "delegate")


class Ruts:
    """Results are not compared, because a time or an address in the output would hide the repeat."""

    def __init__(self) -> None:
        self.refused = ""  # the last refused call
        self._seen: set[str] = set()
        self._failures: Counter[str] = Counter()
        self._refusals = 0

    @property
    def is_hopeless(self) -> bool:
        return self._refusals >= _REFUSALS

    def check(self, call: Call) -> None:
        if self._failures[_spelled(call)] >= _TRIES:
            self._refusals += 1
            self.refused = _spelled(call)
            raise Mistake("failed_before", times=_TRIES)

    def note(self, call: Call, *, failed: bool) -> None:
        # A command may have changed something even if it failed.
        may_have_changed = call.name == "shell" or (call.name in _CHANGING and not failed)
        if may_have_changed and _spelled(call) not in self._seen:
            self._seen.add(_spelled(call))
            self.forget()
        self._failures[_spelled(call)] += failed

    def forget(self) -> None:
        """Something is new, so what failed before may work now."""
        self._failures.clear()
        self._refusals = 0


def _spelled(call: Call) -> str:
    return f"{call.name} {call.arguments}"
