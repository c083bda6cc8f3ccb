"""Addresses as senders and recipients."""

import re

UNVERIFIED = "unverified:"  # no address has a colon, so a sender that starts with this equals no member

_ADDRESS = re.compile(r"[a-z0-9!#$%&'*+/=^_`{|}~.-]{1,64}@[a-z0-9][a-z0-9.-]{0,252}", re.ASCII | re.IGNORECASE)


def plain(text: str) -> str:
    """The address in lower case, or "" for anything that two programs might read differently."""
    return text.lower() if _ADDRESS.fullmatch(text) else ""


def domain_of(address: str) -> str:
    return address.rpartition("@")[2]


def sender_for(address: str, *, is_verified: bool) -> str:
    return address if address and is_verified else f"{UNVERIFIED}{address or 'nobody'}"
