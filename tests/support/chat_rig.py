"""The rig for Slack and for Feishu. Members ALICE and BOB of `server`."""

import time
from contextlib import contextmanager

from homes import until
from rigs import Rig

ABILITIES = {"follow_ups", "attachments", "reactions", "login", "service"}


class ChatRig(Rig):
    def __init__(self, home, server, settings, secrets):
        self.home, self.server, self.secrets = home, server, secrets
        self.name, self.member, self.stranger = settings["kind"], server.ALICE, server.STRANGER
        # With a proxy's variable, the SDKs would leave this machine.
        home.env = {name: value for name, value in home.env.items() if not name.lower().endswith("_proxy")} | secrets
        self.settings = settings | {"api_url": server.url, "members": [server.ALICE, server.BOB], "write_pause": 0}
        home.config["backoff"] = "100ms"
        self.configure()

    def configure(self, **settings):
        self.settings = self.settings | settings
        self.home.configure(channels=self.home.config.get("channels", {}) | {self.name: self.settings})

    def ask(self, sender, text, *, after=None, files=None, **options):
        words = f"{self.server.MENTION}{' ' if text[0] == '/' else chr(10)}{self.server.typed(text)}"
        return self.server.say(sender, words, under=after, files=files, **options)

    def redeliver(self, message):
        (self.home.root / f"state/channels/{self.name}.cursors").unlink()
        self.server.announce(message)

    def answers(self, message):
        return [self.server.shown(post) for post in self.server.posts(message)]

    def reactions(self, message):
        return len(message.reactions)

    @contextmanager
    def outage(self):
        self.server.fault = lambda request: 503
        yield
        self.server.fault = None

    def lose_next_answer(self):
        chat, before = self.server, len(self.server.posts())
        chat.fault = lambda request: chat.is_post(request) and len(chat.posts()) == before and "drop_after"

    def spoil_login(self):
        self.home.env |= dict.fromkeys(self.secrets, "dummy-wrong-secret")

    def fetch(self, *arguments, **options):
        return self.home.dropline("fetch", *arguments, **options)

    def begin(self, ago=1):
        """As if the channel had first been fetched so long ago."""
        (folder := self.home.root / "state/channels").mkdir(parents=True, exist_ok=True)
        (folder / f"{self.name}.began").write_text(str(time.time() - ago))

    def go_live(self):
        """Start the line, and wait until it is connected and has caught up."""
        (fetched := self.home.root / f"state/channels/{self.name}.fetched").unlink(missing_ok=True)
        process = self.home.start()
        until(lambda: self.server.sockets and fetched.exists(), self.home.journal)
        return process

    def files(self, message):
        """The triggers that it became, its edits included."""
        return self.home.tasks(prefix=f"{self.name}-{message.id}")
