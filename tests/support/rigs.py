"""What tests/channels/test_channel_suite.py needs of a kind of channel.

Each kind has a file tests/rig_KIND.py with a context manager `rig_on(home)`. It starts the kind's servers, puts one
channel in the home's configuration, and yields a `Rig`. The suite makes the first fetch.

A kind that is tested only on a real server has none, and tests/real runs the suite for it.
"""

from importlib import import_module

REAL_ONLY = ("gitea",)


class Rig:
    name = "chat"  # the channel's name in dropline.yaml
    member, stranger = "alice", "mallory"  # as the channel's triggers name them
    # Of "follow_ups" (a thread takes more messages), "attachments", "reactions", "login" and "service" (it can be
    # down, or lose an answer). A test that needs one runs for the kinds whose module lists it in ABILITIES.

    def ask(self, sender, text, *, after=None, files=None):
        """Say `text` to the agent, in a new thread or in that of `after`, with `files` ({name: bytes}) attached.

        Returns whatever identifies the message to this rig.
        """
        raise NotImplementedError

    def redeliver(self, message):
        """Have the next fetch meet this message again."""
        raise NotImplementedError

    def answers(self, message):
        """What the agent has said in this message's thread, oldest first, as a reader sees it. No acknowledgement."""
        raise NotImplementedError

    def reactions(self, message):
        """With "reactions": how often the agent has acknowledged it."""
        raise NotImplementedError

    def outage(self):
        """With "service": a context manager inside which the line can neither fetch nor send. `ask` still works."""
        raise NotImplementedError

    def lose_next_answer(self):
        """With "service": the next message that the agent sends arrives, but the line is not told so."""
        raise NotImplementedError

    def spoil_login(self):
        """With "login": make the configured credential a wrong one."""
        raise NotImplementedError


def module_of(kind):
    return import_module(f"rig_{kind}")
