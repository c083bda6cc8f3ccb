"""A `files` channel on a test home, and scripts for the model that triages and routes."""

import json
import re
from itertools import count

import frontmatter

from homes import until
from model_server import say_json

HANG = "$ echo started; exec {}"  # with a `long_sleep`, an agent that runs until it is stopped


class Chat:
    """Members alice and bob, and the agent's account is @bot."""

    def __init__(self, home, name="chat", **settings):
        self.home, self.name = home, name
        self.settings = {"kind": "files", "members": ["alice", "bob"], "account": "bot", "replies": f"./out-{name}"}
        self._events = count(1)
        self.configure(**settings)

    def configure(self, **settings):
        self.settings = self.settings | settings
        self.home.configure(channels=self.home.config.get("channels", {}) | {self.name: self.settings})

    def say(self, sender, text, thread="general", **keys):
        """Drop a message, and return its file's name."""
        number = next(self._events)
        keys = {"source": self.name, "event": f"e{number}", "thread": thread, "sender": sender} | keys
        header = "".join(f"{key}: {json.dumps(value)}\n" for key, value in keys.items() if value is not None)
        return self.home.drop(f"{self.name}-{number}.md", f"---\n{header}---\n{text}\n").name

    def replies(self, kind=None, **keys):
        paths = sorted((self.home.root / f"out-{self.name}").glob("*.md"), key=lambda path: path.stat().st_mtime_ns)
        keys |= {"kind": kind} if kind else {}
        posts = map(frontmatter.load, paths)
        return [post for post in posts if all(post.get(key) == value for key, value in keys.items())]

    def kinds(self):
        return sorted(post["kind"] for post in self.replies())

    def wait_for(self, kind, number=1, **keys):
        """The newest reply of this kind, once there are `number` of them."""
        until(lambda: len(self.replies(kind, **keys)) >= number, lambda: f"a {kind}: {self.home.journal()}")
        return self.replies(kind, **keys)[-1]

    def answer_to(self, sender, text, thread="general"):
        """Give a command, run the line, and return the reply's text."""
        event = f"e{self.say(sender, text, thread).removesuffix('.md').rpartition('-')[2]}"
        if not self.home.started:
            self.home.run()
        return self.wait_for("reply", in_reply_to=event).content


def use_model(home, server, **settings):
    home.configure(models={"router": {"base_url": server.url, "model": "desk"}}, **settings)


def is_routing(request):
    return "You route messages" in request.text


def cases_in(request):
    """For a router's call: each message's id, with its part of the prompt."""
    parts = re.split(r"(?m)^# Message (\w+),", request.last.partition("\n# Rules\n")[0])
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def route_all(action, ticket=""):
    return lambda request: say_json({case: {"action": action, "ticket": ticket} for case in cases_in(request)})


def scores(quote, relevance="high", risk="low", **rules):
    return say_json({"quote": quote, "relevance": relevance, "risk": risk, "rules": rules})
