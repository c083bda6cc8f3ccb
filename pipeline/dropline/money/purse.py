"""What stands around each model call: leave to make it, and the account of how it went. Any thread may use it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from dropline.errors import DroplineError
from dropline.line import Line
from dropline.models.faults import OutOfCredit
from dropline.models.settings import ModelSettings
from dropline.models.usage import Usage
from dropline.money import accounts, breaker, pauses
from dropline.money.pauses import Paused
from dropline.money.totals import Total, reached
from dropline.store.logbook import Logbook


class OverBudget(DroplineError):
    """One ticket has spent its own budget."""

    def __init__(self, message: str, ticket: str, calls: int) -> None:
        super().__init__(message)
        # Saved with the hold, so that a release counts from here and a crash alone never does.
        self.files = {_allowance(ticket): b"%d\n" % calls}


class Purse:
    """The calls are charged to `tickets` in equal shares. A `capped` one stops at its own budget."""

    def __init__(self, line: Line, model: ModelSettings | None, tickets: Sequence[str], *, capped: bool) -> None:
        self.line = line
        self.model = model
        self.tickets = tickets
        self._capped = tickets if capped else ()
        self._refusal: DroplineError | None = None
        self._last_failed = False

    def permit(self) -> None:
        try:
            self._check()
        except (Paused, OverBudget) as refusal:
            self._refusal = refusal
            raise
        self._refusal = None

    def meter(self, usage: Usage) -> None:
        shares = len(self.tickets)
        for number, ticket in enumerate(self.tickets):
            tokens = {key: (getattr(usage, key) + number) // shares for key in ("input", "cached", "output")}
            share = replace(usage, cost=usage.cost and usage.cost / shares, **tokens)
            accounts.record(self.line.home, ticket, share, is_share=number > 0)
            Logbook(self.line.home, ticket).meter(share)
        if not usage.is_cut:
            self._note(None)

    def report(self, fault: DroplineError) -> None:
        self._note(fault)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Raise the cause in place of whatever an agent made of a refused or failed call."""
        try:
            yield
        except DroplineError as error:
            if isinstance(error, OutOfCredit) and not self._last_failed:
                self.report(error)
            self.raise_if_cut_off()
            raise

    def raise_if_cut_off(self) -> None:
        if self._refusal:
            raise self._refusal
        if (
            self._last_failed
            and self.model
            and (pause := pauses.by_breaker(self.line.home, self.model, may_probe=False))
        ):
            raise Paused(pause)

    def _check(self) -> None:
        self.line.live.refresh()  # a changed budget holds for runs that are under way
        home, budget, model = self.line.home, self.line.config.budget, self.model
        for ticket in self._capped if budget.caps("task") != (None, None) else ():
            calls, counted_from = Logbook(home, ticket).calls(), 0
            with suppress(FileNotFoundError, ValueError):
                counted_from = int((home.state / _allowance(ticket)).read_bytes())
            spent = Total().plus(calls[counted_from:] if counted_from <= len(calls) else calls)
            if cap := reached(budget, "task", spent, model.price if model else None):
                raise OverBudget(f"{cap}; this ticket's cost so far: {Total().plus(calls)}", ticket, len(calls))
        pause = pauses.of_model(home, budget, model, may_probe=True) if model else pauses.by_budget(home, budget, None)
        if pause:
            raise Paused(pause)

    def _note(self, fault: DroplineError | None) -> None:
        self._last_failed = fault is not None
        if self.model:
            breaker.note(self.line.home, self.line.config, self.model, fault)


def _allowance(ticket: str) -> str:
    return f"usage/{ticket}.allowance"
