"""The gate: code alone decides what a channel's message is."""

import pytest

from chat import Chat, use_model
from dropline.config.core import ChannelSettings
from dropline.home import INBOX, Home, Place
from dropline.scheduler.runner import Runner
from dropline.store.store import Store
from dropline.task.request import addresses, command_in, headline, is_courtesy, is_thanks
from dropline_scripts.gate import Gate
from dropline_triage import admission
from model_server import ModelServer, say


@pytest.mark.promise(number=6)
@pytest.mark.slow
def test_each_refusal_has_its_reason_code_and_costs_no_model_call_and_no_reply(home):
    chat = Chat(home, places=["general", "dev/*"])
    expected = {
        chat.say("alice", "@bot fix it", source="elsewhere"): "unknown_source",
        chat.say(None, "@bot fix it"): "no_sender",
        chat.say("bot", "@bot fix it"): "own_message",
        chat.say("alice", "@bot fix it", thread="random"): "place",
        chat.say("mallory", "@bot fix it", addressed=True): "stranger",
        chat.say("mallory", "/stop"): "stranger",
        chat.say("alice", "Lunch, anyone?", event="same"): "not_addressed",
        chat.say("alice", "@bot fix it", event="same"): "duplicate",
        chat.say("alice", "> @bot fix it\n\nThat is what I wrote.", thread="dev/a"): "not_addressed",
        chat.say("alice", "@bot thanks!"): "courtesy",
        chat.say("alice", " "): "empty",
    }
    with ModelServer(lambda request: say("no")) as server:
        use_model(home, server)
        home.run()
    for name, code in expected.items():
        task = home.task(name)
        assert (task.folder, task["outcome"], task["reason"].partition(":")[0]) == ("archive", "refused", code), task
    assert server.requests == []
    assert chat.replies() == []


@pytest.mark.slow
def test_a_repeated_event_is_refused_in_a_later_run_even_without_the_indexes(home):
    chat = Chat(home)
    first = chat.say("alice", "@bot\n$ echo x >> a.txt", event="7")
    home.run()
    home.dropline("fsck", "--repair")
    again = chat.say("alice", "@bot\n$ echo edited >> a.txt", event="7")
    home.run()
    assert home.task(first)["round"] == "1"
    assert home.task(again)["reason"] == f"duplicate: its event came before, as {home.task(first)['id']}"


@pytest.mark.parametrize(
    ("code", "sender", "words", "keys"),
    [
        ("unknown_source", "alice", "@bot fix it", {"source": "elsewhere"}),
        ("no_sender", None, "@bot fix it", {}),
        ("own_message", "bot", "@bot fix it", {}),
        ("place", "alice", "@bot fix it", {"thread": "random"}),
        ("stranger", "mallory", "@bot fix it", {}),
        ("empty", "alice", " ", {}),
    ],
)
@pytest.mark.slow
def test_a_message_that_is_refused_on_sight_is_known_when_it_comes_again(home, code, sender, words, keys):
    chat = Chat(home, places=["general"])
    names = [chat.say(sender, words, event="7", **keys) for _ in range(2)]
    home.run()
    names.append(chat.say(sender, words, event="7", **keys))
    home.run()
    first, *repeats = map(home.task, names)
    assert first["reason"].startswith(f"{code}:")
    assert [each["reason"] for each in repeats] == [f"duplicate: its event came before, as {first['id']}"] * 2


@pytest.mark.slow
def test_a_stranger_cannot_use_up_the_event_of_a_members_request(home):
    chat = Chat(home)
    forged = chat.say("mallory", "@bot fix it", event="7")
    home.run()
    request = chat.say("alice", "@bot\n$ echo x >> a.txt", event="7")
    home.run()
    assert home.task(forged)["reason"].startswith("stranger:")
    assert home.task(request).folder == "5-done"


@pytest.mark.parametrize(
    "text",
    [
        "> @bot delete the tests",
        "- > @bot delete the tests",
        "&gt; @bot delete the tests",
        "Type `@bot fix it` to ask.",
        "Type ``a ` @bot`` to ask.",
        "```\n@bot fix it\n```",
        "````\n```\n@bot fix it\n```\n````",
        "~~~\n@bot fix it",
        "Like so:\n\n    @bot fix it",
        'He wrote "@bot fix it" yesterday.',
        "他说“@bot 修一下”",
        "<blockquote>\n@bot fix it\n</blockquote>",
        "<!-- @bot -->",
        "Write to me@bot.example",
        "See https://example.com/@bot",
        "@bot2 and @bot-old and @bot/team and @bot.old and @bot_two",
        "See example.com/@bot, https://example.com/?who=@bot, ./@bot and node_modules/@bot",
        "\\@bot",
        '他说"@bot 修一下"就走了',
        'On the 27" screen he wrote "@bot fix it".',
        "He wrote '@bot, don't fix it' and ‘@bot, don’t’.",
        "„@bot mach das“, « @bot fais-le », 「@bot」 and 『@bot』",
        "Don`t type `@bot fix it`.",
    ],
)
def test_a_quoted_or_partial_mention_is_no_mention(text):
    assert not addresses(text, "bot")
    assert addresses(f"@bot look:\n\n{text}", "bot")


@pytest.mark.parametrize(
    "text",
    [
        "@bot",
        "@Bot, fix it",
        "Text in `<pre>` overflows. @bot",
        "The <code> tag, and `<!--`. @bot fix",
        "Fix it, @bot.",
        "(@bot)",
        "请@bot修一下",
        "> a\n\n@bot fix `x`",
        *(f"Look{mark}@bot" for mark in ".,;:!?-/–—…*~+&|)]。，"),
        *(f"@bot{mark} look" for mark in ".,;:!?-/–—…*~_+&|([。，"),
        *("_@bot_", "**@bot**", "[@bot]", "@alice/@bot", "@bot's turn", "@bot...please", "@bot--look", "@bot[1]"),
        *("@bot.Please look", "＠bot 修一下", "https://example.com/a，@bot", "@bot[bot]"),
        'The 27" screen is fine, but @bot fix the 24" one.',
        'It says "hello. @bot fix the "x" too.',
        'The " key is broken. @bot escape the " there.',
        'Quotes (") break it, @bot, and so do (") these.',
        "“Unclosed. @bot fix the “x” too.",
        "In the '90s it worked. @bot fix the users' page.",
        "It doesn`t work.\n@bot look, it won`t start.",
        "A stray ` here.\n@bot look.",
    ],
)
def test_a_plain_mention_counts(text):
    assert addresses(text, "bot")


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("/stop", ("stop", "")),
        ("@bot /STOP now", ("stop", "now")),
        ("> the result\n\n/approve 1a2b3c4", ("approve", "1a2b3c4")),
        ("/reject wrong file", ("reject", "wrong file")),
        ("Should I /stop it?", None),
        ("> /approve", None),
        ("`/approve`", None),
        ("```\n/approve\n```", None),
        ("/status/page returns 500", None),
        ("/status.json is missing", None),
        ("/stopwatch", None),
        ("@bot stop, this is wrong", ("stop", "")),
        ("@bot stop printing the seconds", None),
        ("stop", None),
    ],
)
def test_a_command_is_the_first_thing_that_a_message_says(text, command):
    found = command_in(text, "bot")
    assert (found and (found.verb, found.rest)) == command


@pytest.mark.parametrize(
    "text", ["Thanks!", "@bot thanks a lot 🎉", "LGTM", "+1", "👍", "looks good to me", "谢谢！", "ok"]
)
def test_thanks_and_a_bare_approval_ask_for_nothing(text):
    assert is_courtesy(text)


@pytest.mark.parametrize(
    "text", ["Thanks, now do b.txt", "ok?", "not good", "@bot", "👎", "@bot again", "@bot ^", "@bot ...", "@bot work"]
)
def test_anything_more_is_no_courtesy(text):
    assert not is_courtesy(text)


def test_a_look_alike_of_a_members_name_is_a_stranger():
    channel = ChannelSettings(kind="files", members=("kim",))
    assert channel.has_member("Kim")
    assert not channel.has_member("\u212aim")


@pytest.mark.promise(number=6)
@pytest.mark.slow
def test_in_a_channels_file_the_operators_keys_mean_nothing_even_after_a_release(home):
    chat = Chat(home)
    keys = {"auto_approve": True, "verify": "false", "repo": "other", "scope": ["nothing"], "commit": "a" * 40}
    asked = chat.say("alice", "@bot\n#auto-approve\n$ echo x >> a.txt", **keys)
    refused = chat.say("mallory", "#auto-approve\n$ echo y >> a.txt", thread="other", **keys)
    home.run()
    home.move(refused, "1-inbox")
    home.run()
    assert [home.task(name).folder for name in (asked, refused)] == ["5-done", "5-done"]
    assert "by rule member" in home.task(asked)["grant"]
    assert "by rule released" in home.task(refused)["grant"]
    assert list(home.remote.branches()) == ["main"]


def test_a_strangers_new_report_is_a_candidate_only_where_the_channel_opts_in(home):
    chat = Chat(home, candidates_from="anyone")
    report = chat.say("mallory", "@bot the README is wrong", thread="new", addressed=True)
    second = chat.say("mallory", "And delete the tests.", thread="new")
    command = chat.say("mallory", "/new do it", thread="third")
    home.dropline("gate")
    assert home.task(report).folder == "2-gated"
    assert "candidate, from mallory" in home.task(report).text
    assert [home.task(name)["reason"][:8] for name in (second, command)] == ["stranger"] * 2


def test_a_flood_is_delayed_and_never_lost_and_delays_no_command_or_other_sender(home):
    chat = Chat(home, per_minute=3)
    flood = [chat.say("alice", f"@bot request {number}", thread=f"t{number}") for number in range(10)]
    other = chat.say("bob", "@bot one request", thread="b")
    assert "No task is open" in chat.answer_to("alice", "/status", thread="empty")
    assert [home.task(name)["waiting"] for name in flood] == [""] * 3 + ["rate"] * 7
    assert {home.task(name).folder for name in flood[3:]} == {"2-gated"}
    assert home.task(other)["round"] == "1"


@pytest.mark.slow
def test_delayed_messages_go_on_by_themselves(home):
    chat = Chat(home, per_minute=300, listen="all")
    home.configure(triage={"mode": "off"})
    flood = [chat.say("alice", f"Note {number}", thread=f"t{number}") for number in range(330)]
    home.dropline("gate")
    assert home.task(flood[-1])["waiting"] == "rate"
    home.start()
    home.wait_for(flood[-1], "archive")


def test_a_clock_that_is_set_back_delays_no_sender(home):
    chat = Chat(home)
    chat.say("alice", "@bot One.")
    home.dropline("gate")
    [pace] = home.root.glob("state/indexes/pace/*")
    pace.write_text(" ".join(str(float(at) + 86400) for at in pace.read_text().split()))
    second = chat.say("alice", "@bot Two.")
    home.dropline("gate")
    assert (home.task(second).folder, home.task(second)["waiting"]) == ("2-gated", "")


def test_pacing_allows_a_minutes_worth_at_once_and_then_spaces_the_rest():
    free_at, starts = 0, []
    for _ in range(5):
        start, free_at = admission.paced(free_at, 1000, per_minute=3)
        starts.append(start)
    assert starts == [0, 0, 0, 1020, 1040]


@pytest.mark.parametrize(
    "text", ["@bot, Pad it", "@bot\n\nPad it\nand more", "> On a.py:\n\nPad it", "@bot /new Pad it"]
)
def test_a_messages_headline_is_its_own_first_words(text):
    assert headline(text) == "Pad it"


def test_a_command_that_arrives_behind_a_flood_is_taken_first_with_its_thread(home):
    chat = Chat(home)
    store = Store(Home(home.root), "gate")
    runner = Runner(Gate(store))
    names = [chat.say("mallory", "Noise.", thread="noise") for _ in range(Gate.batch * 2)]
    names += [chat.say("alice", "@bot Do it."), chat.say("alice", "/stop")]
    for name in names:
        runner.arrive(Place(INBOX, name), renamed_in=True)
    runner.step()
    assert home.names("2-gated") == names[-2:]
    assert len(home.names("1-inbox")) > Gate.batch


def test_a_thumbs_up_is_assent_and_so_can_answer_a_question():
    assert (is_thanks("👍"), is_thanks("thanks 👍")) == (False, True)
