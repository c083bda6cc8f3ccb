"""Put tickets straight into the states that a night leaves, through the real ledger, and receive notifications."""

import json
from contextlib import contextmanager
from http.server import ThreadingHTTPServer

import servers
from dropline.home import Folder, Home, Place
from dropline.store.store import Store
from planting import moved


def line_of(home):
    return Store(Home(home.root), "test")


def leave(home, name, folder, title="Do it", **fields):
    """A ticket that `work` has just moved to this folder. Returns its id."""
    line = line_of(home)
    home.drop(name, f"{title}\n", "4-working")
    if folder == Folder.ERROR:
        fields.setdefault("outcome", "failed")
    change = moved(
        line.ledger.read(Place(Folder.WORKING, name)), Folder(folder), fields.get("reason") or "moved", **fields
    )
    change.by = "work"
    return line.ledger.apply(change).id


class Webhook(servers.QuietHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.status == 200:
            self.server.messages.append(message)
        self.send_response(self.server.status)
        self.send_header("Content-Length", "0")
        self.end_headers()


@contextmanager
def webhook(url_file):
    """A local service, whose URL is put in that file."""
    with servers.serving(ThreadingHTTPServer(("127.0.0.1", 0), Webhook)) as server:
        server.messages, server.status = [], 200
        server.url = f"json://127.0.0.1:{server.server_port}/hook/hush-hush-token"
        url_file.write_text(f"{server.url}\n")
        yield server
