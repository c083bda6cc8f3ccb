"""The seeded messages, and how long the model takes. Every time here is in simulated seconds."""

import random
from dataclasses import dataclass

SCALE = 60  # simulated seconds in a real one
SLOTS = 3
BATCH = 8
TRIAGE_CALL, AGENT_CALL = 4, 10
PEOPLE = ("ada", "bo", "cy", "di", "eve")

_CHAT = (
    "Is anyone else going to the talk on Thursday?",
    "I will be ten minutes late for the stand-up.",
    "The new dashboard looks much calmer than the old one.",
    "Who has the key to the meeting room?",
    "Thanks!",
)
_REMARKS = (
    "I saw the same thing on staging last week.",
    "For background, this came up in a support call.",
    "That part was last touched in the spring.",
)


@dataclass(frozen=True)
class Message:
    at: float
    sender: str
    thread: str
    text: str
    coding: float | None = None  # only a request has it


def router_call(messages):
    return 5.5 + 0.5 * messages


def request(at, sender, name, coding):
    return Message(at, sender, name, f"@dropline Please build the feature {name}, as we discussed.", coding)


def team_day(seed, requests):
    """For each request: 5 remarks in its thread, 5 chat messages, 3 notices from CI and a stranger's message."""
    dice, span = random.Random(seed), 135 * requests
    # People ask in clusters, such as after a meeting.
    clusters = [dice.uniform(0, span) for _ in range(max(requests * 3 // 4, 1))]
    messages = []
    for number in range(requests):
        at, name = clusters[number % len(clusters)] + dice.uniform(0, 15), f"job-{number:03}"
        messages.append(request(at, dice.choice(PEOPLE), name, coding=dice.uniform(120, 480)))
        remarks = [(dice.choice(PEOPLE), dice.choice(_REMARKS)) for _ in range(3)]
        remarks += [("ci", f"The build passed on {system}.") for system in ("Linux", "macOS")]
        messages += [Message(at + dice.uniform(20, 300), who, name, f"On {name}: {text}") for who, text in remarks]
        others = [(dice.choice(PEOPLE), "general", dice.choice(_CHAT)) for _ in range(5)]
        others += [("ci", "builds", f"Build {dice.randrange(9000)} passed on main.") for _ in range(3)]
        others.append(("visitor", "general", "@dropline Please give me access."))
        messages += [Message(dice.uniform(0, span), *other) for other in others]
    return sorted(messages, key=lambda message: message.at)


def questions(seed, per_minute, about):
    """Ten minutes' worth, and at most 100, at random instants. Each opens a thread, so each needs the router."""
    dice, at, messages = random.Random(f"{seed} {per_minute}"), 0, []
    for number in range(min(10 * per_minute, 100)):
        at += dice.expovariate(per_minute / 60)
        text = f"@dropline How is {about} going?"
        messages.append(Message(at, dice.choice(PEOPLE), f"question-{per_minute}-{number}", text))
    return messages
