import time
from contextlib import contextmanager

from forge import forge_on
from rigs import Rig

ABILITIES = {"follow_ups", "reactions", "login", "service"}


class GitHubRig(Rig):
    name = "github"

    def __init__(self, forge):
        self.home, self.github = forge.home, forge.github

    def ask(self, sender, text, *, after=None, files=None):
        self.github.advance(max(2, int(time.time()) - self.github.now))  # never behind our own clock
        issue = after[0] if after else self.github.issue(sender, "A request", "It follows.")
        return issue, self.github.comment(issue, sender, f"@acme-bot{' ' if text[0] == '/' else chr(10)}{text}")

    def redeliver(self, message):
        (self.home.root / "state/channels/github.json").unlink()

    def answers(self, message):
        return [comment["body"] for comment in self.github.comments_by_bot(message[0])]

    def reactions(self, message):
        return self.github.reactions.count(("comment", message[1], "eyes"))

    @contextmanager
    def outage(self):
        self.github.fault = lambda request: 503
        yield
        self.github.fault = None

    def lose_next_answer(self):
        faults = ["drop_after"]

        def fault(request):
            return faults.pop() if faults and request.method == "POST" and request.path.endswith("/comments") else None

        self.github.fault = fault

    def spoil_login(self):
        self.home.env["GITHUB_TOKEN"] = "dummy-wrong-token"


@contextmanager
def rig_on(home):
    with forge_on(home) as forge:
        yield GitHubRig(forge)
