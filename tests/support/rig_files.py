from contextlib import contextmanager
from itertools import count

from chat import Chat
from rigs import Rig

ABILITIES = {"follow_ups", "reactions"}


class FilesRig(Rig):
    def __init__(self, home):
        self.chat, self._numbers = Chat(home), count()

    def ask(self, sender, text, *, after=None, files=None):
        event = f"m{next(self._numbers)}"
        message = {"sender": sender, "text": text, "event": event, "thread": after["thread"] if after else event}
        self.redeliver(message)
        return message

    def redeliver(self, message):
        self.chat.say(**message, addressed=True)

    def answers(self, message):
        posts = self.chat.replies(thread=message["thread"])
        return [post.content for post in posts if post["kind"] != "acknowledgement"]

    def reactions(self, message):
        return len(self.chat.replies("acknowledgement", in_reply_to=message["event"]))


@contextmanager
def rig_on(home):
    yield FilesRig(home)
