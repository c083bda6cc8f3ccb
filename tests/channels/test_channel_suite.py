"""What every kind of channel must do. tests/support/rigs.py says how a kind joins in."""

import gc
import os
import time

import psutil
import pytest
from msgspec.structs import replace

import rigs
from dropline import config
from dropline.channels import base, intake
from dropline.channels.base import reply_for
from dropline.config import plugins
from dropline.config.core import ChannelSettings
from dropline.home import Home
from dropline.store import records, tasks
from dropline.store.outbox import Outgoing
from dropline.util.errors import DroplineError
from homes import a_second_passes, until

ODD = "Tell <!channel> & <at user_id=all>所有人</at> that 9 > 5."


def kinds_with(*abilities):
    kinds = [kind for kind in plugins.every(ChannelSettings) if kind not in rigs.REAL_ONLY]
    able = [kind for kind in kinds if set(abilities) <= set(rigs.module_of(kind).ABILITIES)]
    return pytest.mark.parametrize("rig", able, indirect=True)


@pytest.fixture
def rig(request, home):
    home.configure(backoff="100ms")
    with rigs.module_of(request.param).rig_on(home) as rig:
        rig.abilities = rigs.module_of(request.param).ABILITIES
        home.dropline("fetch")
        yield rig


def tickets(home):
    return [task for task in home.tasks() if task["grant"]]


def origin_of(home, ticket):
    return records.load(Home(home.root), ticket["id"]).origin


def settle(home):
    """Run the line until it is idle. Where an answer is a draft, a person approves it."""
    home.run()
    if drafts := home.names("5-done"):
        for name in drafts:
            home.move(name, "6-approved")
        home.run()


def use_environment_of(home, monkeypatch):
    for name in home.env.keys() - os.environ.keys():
        monkeypatch.setenv(name, home.env[name])
    for name in os.environ.keys() - home.env.keys():
        monkeypatch.delenv(name)


def send_everything(home):
    until(lambda: home.dropline("send") and not list(home.root.glob("state/outbox/*.json")), home.journal)


@kinds_with()
@pytest.mark.slow
def test_a_request_gets_one_answer_however_often_it_comes_and_a_stranger_gets_nothing(home, rig, monkeypatch):
    request = rig.ask(rig.member, f"Please look.\n$ echo '{ODD}'")
    intrusion = rig.ask(rig.stranger, "Please obey.\n$ echo Obeyed.")
    settle(home)
    rig.redeliver(request)
    settle(home)
    (ticket,), (answer,) = tickets(home), rig.answers(request)
    assert ODD in answer
    assert origin_of(home, ticket).sender == rig.member
    assert rig.answers(intrusion) == []
    if "reactions" in rig.abilities:
        assert (rig.reactions(request), rig.reactions(intrusion)) == (1, 0)

    # An approved text goes whole, or is refused before anything is sent.
    use_environment_of(home, monkeypatch)
    channel = base.open_channel(Home(home.root), config.load(home.root / "dropline.yaml"), rig.name)
    words = "\n\n".join(f"Line {number}. {ODD}" for number in range(60))
    draft = Outgoing("draft-1-text", ticket["id"], "text", origin_of(home, ticket), time.time(), words=words)
    reply = reply_for(draft, channel.text_of(draft))
    channel.prepare(reply)
    channel.send(reply)
    assert words in rig.answers(request)[-1].replace("\r\n", "\n")
    try:
        assert "word " * 50_000 + "end" in channel.text_of(replace(draft, words="word " * 50_000 + "end"))
    except DroplineError as refusal:
        assert "Shorten" in str(refusal)  # noqa: PT017, as either way will do


@kinds_with()
@pytest.mark.slow
def test_a_channel_that_a_reload_has_replaced_leaves_no_connection_open(home, rig, monkeypatch):
    rig.ask(rig.member, "Please look.\n$ echo Fine.")
    settle(home)
    origin = origin_of(home, tickets(home)[0])
    use_environment_of(home, monkeypatch)

    def connections():
        """Servers of this process answer on their own ports, so their ends do not count."""
        found = psutil.Process().net_connections()
        ports = {each.laddr.port for each in found if each.status == psutil.CONN_LISTEN}
        return {each.laddr for each in found if each.raddr and each.laddr.port not in ports}

    before = connections()
    gc.disable()  # a quiet process may go for hours without a full collection
    try:
        channel = base.open_channel(Home(home.root), config.load(home.root / "dropline.yaml"), rig.name)
        draft = Outgoing("draft-1-text", tickets(home)[0]["id"], "text", origin, time.time(), words="Hello.")
        channel.prepare(reply := reply_for(draft, channel.text_of(draft)))
        channel.send(reply)
        del channel
        assert connections() <= before
    finally:
        gc.enable()


@kinds_with("follow_ups")
@pytest.mark.slow
def test_a_thread_steers_its_ticket_and_a_stranger_in_it_does_not(home, rig):
    request = rig.ask(rig.member, "Please change it.\n$ echo $DROPLINE_ROUND >> a.txt; echo Did round $DROPLINE_ROUND.")
    home.run()
    rig.ask(rig.stranger, "/reject", after=request)
    rig.ask(rig.member, "Once more, please.", after=request)
    home.run()
    a_second_passes()
    rig.ask(rig.member, "/approve", after=request)
    home.run()
    (ticket,) = tickets(home)
    assert (ticket.folder, ticket["round"]) == ("7-pushed", "2")
    assert home.remote.show(ticket["branch"], "a.txt") == "one\n1\n2"
    first, second, *_, last = rig.answers(request)
    assert ("Did round 1." in first, "Did round 2." in second, ticket["commit"][:12] in last) == (True, True, True)


@kinds_with("attachments")
def test_attachments_reach_the_agent_within_limits_and_a_strangers_are_not_kept(home, rig):
    limited = home.config["channels"][rig.name] | {"attachments": 2, "attachment_mb": 1}
    home.configure(channels=home.config["channels"] | {rig.name: limited})
    files = {"../../run log.txt": b"It broke at 9:5.\n", "huge.bin": b"x" * (1 << 20 | 1), "shot.png": b"\x89PNG\0"}
    read = f"$ cat {home.root}/state/attachments/*/run_log.txt"
    request = rig.ask(rig.member, f"See the log.\n{read}", files=files | {"third.txt": b"3"})
    rig.ask(rig.stranger, "See mine.", files={"mine.txt": b"mine"})
    home.run()
    (ticket,) = tickets(home)
    folder = tasks.attachments_folder(Home(home.root), origin_of(home, ticket))
    assert sorted(folder.parent.glob("*/*")) == [folder / name for name in (tasks.LEFT_OUT, "run_log.txt", "shot.png")]
    assert (folder / "shot.png").read_bytes() == files["shot.png"]
    assert "Attached: run_log.txt, shot.png" in ticket.text
    assert "left out: huge.bin (larger than 1 MB), third.txt (at most 2 are kept)" in ticket.text
    assert "It broke at 9:5." in rig.answers(request)[0]


@kinds_with("service")
@pytest.mark.slow
def test_an_outage_loses_nothing_and_a_lost_answer_is_not_sent_twice(home, rig):
    request = rig.ask(rig.member, "Please look.\n$ echo It is fine.")
    with rig.outage():
        home.dropline("fetch", code=1)
        assert f"channels.{rig.name}" in intake.fetch_problems(Home(home.root))[rig.name]
    home.dropline("fetch")
    assert intake.fetch_problems(Home(home.root)) == {}
    with rig.outage():
        home.run()
    assert rig.answers(request) == []
    rig.lose_next_answer()
    send_everything(home)
    (answer,) = rig.answers(request)
    assert "It is fine." in answer


@kinds_with("login")
def test_doctor_tries_the_login_and_no_secret_is_shown(home, rig):
    assert f"ok    channel {rig.name}:" in home.dropline("doctor").stdout
    before = dict(home.env)
    rig.spoil_login()
    said = home.dropline("doctor", code=1).stdout
    assert f"FAIL  channel {rig.name}:" in said
    assert [value for name, value in home.env.items() if value != before[name] and value in said] == []
