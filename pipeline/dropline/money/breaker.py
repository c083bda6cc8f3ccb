"""Whether a model's provider is failing, shared by every process of a home."""

import hashlib
import time
from pathlib import Path

import msgspec
from msgspec.structs import replace

from dropline import jsonfiles
from dropline.config import Config
from dropline.errors import DroplineError, Transient
from dropline.home import Home
from dropline.leaks import Leaks
from dropline.models.faults import OutOfCredit, Unavailable, Unreachable, Unusable
from dropline.models.settings import ModelSettings
from dropline.money import accounts
from dropline.text import one_line

_FAILURES_IN_A_ROW = 3
_SHORTEST_WAIT, _LONGEST_WAIT, _LONGEST_ASKED_FOR = 0.1, 300, 3600


class Breaker(msgspec.Struct, frozen=True):
    failures: int = 0
    waiting: str = ""  # "credit", "outage" or "unreachable", once it has tripped
    why: str = ""
    wait: float = 0
    probe_at: float = 0
    never_answered: bool = False  # so a silence is more likely a wrong address than an outage


def after(breaker: Breaker, fault: DroplineError | None, now: float, backoff: float) -> Breaker:
    """The state after a call. Any answer about the request itself shows that the provider is there."""
    if not isinstance(fault, OutOfCredit | Transient) or isinstance(fault, Unusable):
        return Breaker()
    if breaker.waiting and now < breaker.probe_at:
        return breaker  # the call began before it tripped
    never_answered = breaker.never_answered and isinstance(fault, Unreachable)
    breaker = replace(breaker, failures=breaker.failures + 1, never_answered=never_answered)
    waiting = "credit" if isinstance(fault, OutOfCredit) else "unreachable" if never_answered else "outage"
    if waiting != "credit" and not breaker.waiting and breaker.failures < _FAILURES_IN_A_ROW:
        return breaker
    wait = max(min(2 * breaker.wait, _LONGEST_WAIT), backoff, _SHORTEST_WAIT)
    asked_for = min(fault.retry_after or 0, _LONGEST_ASKED_FOR) if isinstance(fault, Unavailable) else 0
    # The first words stay, or each probe's request id would rewrite every waiting file.
    why = breaker.why if waiting == breaker.waiting else one_line(str(fault), 400)
    return Breaker(breaker.failures, waiting, why, wait, now + max(wait, asked_for), never_answered)


def load(home: Home, model: ModelSettings) -> Breaker:
    return jsonfiles.load(_path(home, model), Breaker) or Breaker(never_answered=True)


def note(home: Home, config: Config, model: ModelSettings, fault: DroplineError | None) -> None:
    with accounts.lock(home):
        before = load(home, model)
        if (now := after(before, fault, time.time(), float(config.backoff))) != before:
            now = replace(now, why=now.why and Leaks.of(config).blocked(now.why))
            jsonfiles.save(_path(home, model), now, durable=False)


def _path(home: Home, model: ModelSettings) -> Path:
    """Named by what is called, so that an entry which is pointed elsewhere starts afresh."""
    called = ascii((model.base_url, model.model, model.api_key_env, model.api_key_file))
    return accounts.folder_of(home) / f"breaker-{hashlib.sha256(called.encode()).hexdigest()[:16]}.json"
