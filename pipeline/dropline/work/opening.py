"""The move that begins an attempt: it is counted, and the log says what runs, before anything does."""

import os

from msgspec.structs import replace

from dropline.agents.base import describe_agent
from dropline.config import Config
from dropline.folders import WORKING
from dropline.store.task import Change, Task
from dropline.task.record import Round
from dropline.task.wishes import Wishes


def opening(task: Task, wishes: Wishes, config: Config, paused_model: str = "") -> Change:
    """With a `paused_model`, the agent in `config` has been given its fallback."""
    record = task.record
    number = record.round + (record.open_round is None and not record.round_goes_on)
    open_round = record.open_round or Round()
    open_round = replace(open_round, attempts=open_round.attempts + 1)
    ran = describe_agent(config, wishes.agent) + (f" on {wishes.machine}" if wishes.machine else "")
    sandbox = config.machines.get(wishes.machine, config).sandbox
    note = f"round {number}, attempt {open_round.attempts}: {ran}, sandbox {sandbox}"
    note += f"; the fallback, while models.{paused_model} is paused" if paused_model else ""
    facts = {"round": number, "open_round": open_round, "ran": ran, "worker": os.urandom(6).hex()}
    return task.move(WORKING, note, is_reply=False, round_goes_on=False, machine=wishes.machine, **facts)
