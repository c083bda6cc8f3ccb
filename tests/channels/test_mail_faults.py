"""What only a stand-in can be made to do, and mistakes in the configuration."""

import smtplib

import pytest
import yaml

from dropline import config
from dropline.channels.base import reply_for
from dropline.home import Home
from dropline.store.outbox import Outgoing
from dropline.task.record import Origin
from dropline.util.errors import BadText, Transient
from mail_servers import AGENT, PASSWORD
from rig_mail import ALICE, rig_on

MAIL = {"kind": "mail", "address": AGENT, "imap": "imaps://a", "smtp": "smtp://a:25", "authserv_id": "a"}
MAIL["password_env"] = "P"


def test_a_server_that_wants_to_know_its_client_is_told(home):
    with rig_on(home) as rig:
        rig.imap.wants_id = True
        rig.fetch()
        rig.ask(ALICE, "Hello")
        rig.fetch()
        assert len(rig.files("1-inbox")) == 1


@pytest.mark.promise(number=1)
def test_a_dropped_connection_and_a_damaged_cursor_lose_and_double_nothing(home):
    with rig_on(home) as rig:
        rig.fetch()
        for number in range(3):
            rig.ask(ALICE, f"mail {number}")
        rig.imap.reads_before_drop = 1
        assert "broke off" in rig.fetch(code=1).stderr
        assert len(rig.files("1-inbox")) == 1
        (home.root / "state/channels/mail.mailbox").write_text("{")
        rig.fetch()
        assert [task.document.request.strip() for task in rig.files("1-inbox")] == ["mail 0", "mail 1", "mail 2"]


@pytest.mark.promise(number=1)
def test_before_the_final_dot_a_mail_is_known_not_to_have_gone(home, monkeypatch):
    def cut(smtp, data):
        raise smtplib.SMTPServerDisconnected

    monkeypatch.setenv("MAIL_PASSWORD", PASSWORD)
    message = Outgoing("key", "task", "text", Origin("mail", recipients=(ALICE,)), 0)
    with rig_on(home, starttls=True) as rig:
        loaded = config.parse((home.root / "dropline.yaml").read_text(), home.root)
        channel, after_restart = (loaded.channels["mail"].open(Home(home.root), loaded, "mail") for _ in range(2))
        channel.prepare(reply_for(message, "text"))
        assert after_restart.was_sent(reply_for(message, "text", 0)) is False
        with monkeypatch.context() as patched:
            patched.setattr(smtplib.SMTP, "send", cut)
            with pytest.raises(Transient):
                channel.send(reply_for(message, "text"))
        assert after_restart.was_sent(reply_for(message, "text", 0)) is False
        text = f".\n..\nFrom here  \n{'长' * 2000}"
        after_restart.prepare(reply_for(message, text))
        after_restart.send(reply_for(message, text))
        assert channel.was_sent(reply_for(message, "text", 0)) is None
        assert [mail.text for mail in rig.smtp.taken] == [text]


@pytest.mark.parametrize(
    ("mail", "calendar", "advice"),
    [
        ({"address": "Bot <a@b>"}, {}, "own `address`"),
        ({"imap": "imap.example.com"}, {}, "imaps://HOST"),
        ({"smtp": "smtps://me:secret@example.com"}, {}, "smtps://HOST"),
        ({"smtp": "smtps://example.com:port"}, {}, "smtps://HOST"),
        ({"authserv_id": None}, {}, "topmost Authentication-Results"),
        ({"password_env": None}, {}, "`password_env`"),
        ({"members": ["alice"]}, {}, "no bare address"),
        ({"members": [AGENT]}, {}, "own address"),
        ({}, {"mail": "mial"}, 'Did you mean "mail"'),
        ({}, {"timezone": "Berlin"}, "Europe/Berlin"),
        ({}, {"reminders": True}, "`owner`"),
        ({}, {"reminders": True, "owner": ALICE}, "trust_feeds"),
    ],
)
def test_a_mistake_in_the_settings_says_what_to_write(tmp_path, mail, calendar, advice):
    channels = {"mail": {key: value for key, value in (MAIL | mail).items() if value}}
    channels["calendar"] = {"kind": "calendar", "mail": "mail"} | calendar
    with pytest.raises(BadText, match=advice):
        config.parse(yaml.safe_dump({"repos": {"app": {"url": "."}}, "channels": channels}), tmp_path)
