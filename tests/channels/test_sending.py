"""What `send` does with an approved text, and with a channel that hangs."""

import time

import msgspec

from chat import Chat
from dropline.channels.files import FilesChannel
from dropline.channels.forges.text import pull_body
from dropline.home import Home
from dropline.store.outbox import Outbox, Outgoing
from dropline.store.store import Store
from dropline.task.record import Origin, Record
from dropline.util import fs
from dropline.util.errors import Transient
from dropline_scripts import send
from planting import changed


def sender_with(home, *messages):
    (store := Store(Home(home.root), "send")).home.create()
    for number, (kind, channel, words) in enumerate(messages):
        message = Outgoing(f"key-{number}", "abcdefgh", kind, Origin(channel, thread=str(number)), number, words=words)
        fs.write(store.home.state / f"outbox/{message.key}.json", msgspec.json.encode(message))
    return send.Send(store)


def test_a_text_whose_approval_is_gone_is_dropped(home):
    chat, sender = Chat(home), sender_with(home, ("text", "chat", "Dear Bob"))
    sender.tick()
    assert (chat.replies(), sender.outbox.waiting()[0], sender.outbox.problems()) == ([], [], [])


def test_an_approved_text_that_holds_a_secret_is_refused_and_never_altered(home, monkeypatch):
    monkeypatch.setattr(Outbox, "is_withdrawn", lambda *_: False)
    chat, sender = Chat(home), sender_with(home, ("text", "chat", "Use ghp_" + "a1B2" * 9), ("text", "chat", "Hello"))
    sender.tick()
    refused, _ = sender.outbox.receipts("abcdefgh")
    assert (refused.state, "looks like a secret" in refused.fault) == ("failed", True)
    assert [post.content for post in chat.replies()] == ["Hello"]


def test_a_channel_that_hangs_costs_the_others_one_time_out(home, monkeypatch):
    tried, prepare = [], FilesChannel.prepare

    def hanging(channel, reply):
        if reply.origin.source == "slow":
            tried.append(reply.id)
            raise Transient("no answer.")
        prepare(channel, reply)

    monkeypatch.setattr(FilesChannel, "prepare", hanging)
    monkeypatch.setattr(send, "_HANGING", -1)
    chat, _ = Chat(home), Chat(home, "slow")
    sender = sender_with(home, *[("answer", "slow", "Late")] * 3, ("answer", "chat", "Prompt"))
    assert sender.tick() > time.time()
    assert (tried, len(chat.replies()), len(sender.outbox.waiting()[0])) == (["key-0"], 1, 3)


def test_a_pull_request_names_what_it_builds_on_and_links_its_own_part():
    record = changed(Record("abcdefgh", 1, 0), base="b" * 40, commit="c" * 40, built_on={"parent22": "a" * 40})
    body = pull_body(record, "More.", [], own_part="/acme/app/compare/b...c")
    assert "`parent22`" in body
    assert "(/acme/app/compare/b...c)" in body
