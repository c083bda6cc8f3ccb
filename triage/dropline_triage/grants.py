"""What a ticket is allowed, and whether that still holds."""

import hashlib

import msgspec

from dropline.config import Config
from dropline.task.record import OPERATOR, Grant, Record
from dropline.task.wishes import Wishes


def policy_version(config: Config, repo: str) -> str:
    """Changes whenever a setting that decides who may change what does."""
    settings = config.repos[repo]
    return hashlib.sha256(msgspec.json.encode([settings.scope, settings.protected, settings.deliver])).hexdigest()[:8]


def grant_for(record: Record, wishes: Wishes, config: Config) -> Grant:
    rule = "released" if record.origin else OPERATOR
    scope = config.repos[wishes.repo].scope
    return Grant(record.asked_by, rule, policy_version(config, wishes.repo), wishes.repo, scope, wishes.scope)


def needs_new_ticket(grant: Grant, wishes: Wishes) -> bool:
    return (wishes.repo, set(wishes.scope or ())) != (grant.repo, set(grant.scope or ()))
