"""The mail channel against Dovecot and aiosmtpd, over TLS."""

import pytest

import test_mail
from real.dovecot import Dovecot
from rig_mail import ALICE, letter, rig_on

globals().update({name: test for name, test in vars(test_mail).items() if name.startswith("test_")})


@pytest.fixture
def rig(home):
    with rig_on(home, Dovecot, starttls=True) as rig:
        yield rig


def test_starttls_reads_a_folder_of_any_name_and_leaves_its_mail_unread(rig):
    folder = '"R&-D Entw&APw-rfe"'
    with rig.imap.client() as imap:
        imap.create(folder)
    rig.configure("mail", imap=f"imap://127.0.0.1:{rig.imap.plain_port}", folder="R&D Entwürfe")
    rig.fetch()
    rig.imap.deliver(letter(ALICE, "Hello").as_bytes(), folder=folder)
    rig.fetch()
    assert [task["sender"] for task in rig.files("1-inbox")] == [ALICE]
    with rig.imap.client() as imap:
        assert b"UNSEEN 1" in imap.status(folder, "(UNSEEN)")[1][0]
    rig.configure("mail", imap=f"imaps://127.0.0.1:{rig.imap.plain_port}")
    assert "Write imap:// for STARTTLS" in rig.fetch(code=2).stderr


def test_a_password_may_hold_any_letter_and_a_wrong_one_is_told(home, rig):
    rig.configure("mail", user="other")
    home.env["MAIL_PASSWORD"] = "pässwort"
    rig.fetch()
    rig.spoil_login()
    assert "refused the login of other" in rig.fetch(code=2).stderr


def test_mail_that_waited_through_an_outage_arrives_once(rig):
    rig.fetch()
    rig.ask(ALICE, "Hello")
    with rig.outage():
        assert "cannot be reached" in rig.fetch(code=1).stderr
    rig.fetch()
    rig.fetch()
    assert len(rig.files("1-inbox")) == 1
