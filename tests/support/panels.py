"""`dropline panel` on a test home, and tasks that leave something to look at."""

import re
import struct
import zlib

import httpx2

from dropline.home import Home
from dropline.store import records
from dropline.store.store import Store
from homes import until
from planting import changed

# Without these, Chromium calls its maker's servers at every start.
QUIET = [f"--disable-{each}" for each in ("gpu", "quic", "background-networking", "component-update", "sync")]
CHANGE = "Add a line\n\n$ echo round $DROPLINE_ROUND >> a.txt; echo Added a line.\n"
QUESTION = """Pick a colour
$ echo '{"status": "question", "summary": "Which colour?"}' > $DROPLINE_RESULT
"""
FAILURE = """Do the impossible
$ echo '{"status": "failed", "summary": "It cannot be done."}' > $DROPLINE_RESULT
"""


class Panel:
    """Its `client` has the token. Every other client is a stranger."""

    def __init__(self, home, *arguments):
        before = home.output.stat().st_size if home.output.exists() else 0
        self.process = home.start(*(arguments or ("panel", "--port", "0")))

        def announced():
            output = home.output.read_bytes()[before:].decode()
            assert self.process.poll() is None, output
            return re.search(r"(http://127\.0\.0\.1:\d+)/\?token=(\S+)\n", output)

        self.url, self.token = until(announced, "the panel's address", timeout=150).groups()
        self.link = f"{self.url}/?token={self.token}"
        self.client = self.stranger()
        self.client.get(self.link)

    def stranger(self):
        return httpx2.Client(base_url=self.url, trust_env=False, timeout=60)

    def get(self, path, **query):
        return self.client.get(path, params=query or None, follow_redirects=True)

    def post(self, path, **form):
        return self.client.post(path, data={"token": self.token} | form, headers={"Origin": self.url})


def press(page, title, button, text=None):
    """A row's button, and then the one in its box."""
    page.get_by_role("article", name=title).get_by_role("button", name=button, exact=True).click()
    box = page.get_by_role("dialog")
    if text:
        box.get_by_role("textbox").fill(text)
    box.get_by_role("button", name=button).click()


def next_round(home, name, notes="Once more."):
    home.dropline("reply", name, notes)
    home.run()
    return home.task(name)


def amend(home, name, **facts):
    """Put facts on record that the test's repository and agent cannot give rise to."""
    store = Store(Home(home.root), "command")
    assert store.ledger.amend(changed(records.load(store.home, home.task(name)["id"]), **facts))


def png(width, height, colour):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    head = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    rows = chunk(b"IDAT", zlib.compress((b"\0" + bytes(colour) * width) * height))
    return b"\x89PNG\r\n\x1a\n" + head + rows + chunk(b"IEND", b"")
