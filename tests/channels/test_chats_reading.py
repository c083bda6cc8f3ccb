"""Slack and Feishu without a server: their markup, the names of attachments, and their settings."""

import json
import sys

import pytest

from dropline import config
from dropline.channels import base, intake
from dropline.channels.chat.feishu import read_content
from dropline.channels.chat.slack import to_markdown
from dropline.task import request
from dropline.util.errors import BadText, ConfigError


@pytest.mark.parametrize(
    ("sent", "plain", "is_addressed"),
    [
        ("<@UBOT> is 1 &lt; 2 &amp;&amp; &amp;lt;?", "@bot is 1 < 2 && &lt;?", True),
        ("<@UBOT|bot> see <http://setup.py|setup.py> in <#C1|dev>", "@bot see setup.py in #dev", True),
        ("<!here> <@U2> <https://a.example/x|this>", "@here @U2 this (https://a.example/x)", False),
        ("&gt; <@UBOT> stop\nwhy?", "> @bot stop\nwhy?", False),
        ("&gt; ```<@UBOT>```", "> ```@bot```", False),
        ("```one\n<@UBOT>``` odd", "```\none\n@bot\n```\n odd", False),
        ("```one\ntwo```\n<@UBOT> fix", "```\none\ntwo\n```\n@bot fix", True),
    ],
)
def test_slacks_markup_becomes_plain_text(sent, plain, is_addressed):
    assert to_markdown(sent, "UBOT", "bot") == plain
    assert request.addresses(plain, "bot") == is_addressed


@pytest.mark.parametrize(
    ("kind", "content", "words", "files"),
    [
        ("text", {"text": "@_user_1 and @_user_10 and @_all"}, "@bot and @_user_10 and @all", []),
        ("post", {"title": "T", "content": [[{"tag": "a", "text": "x", "href": "h://y"}]]}, "T\nx (h://y)", []),
        ("post", {"en_us": {"content": [[{"tag": "code_block", "text": "@bot"}]]}}, "```\n@bot\n```", []),
        ("post", {"content": [[{"tag": "img", "image_key": "k"}]]}, "", [("image.png", "k", "image")]),
        ("file", {"file_key": "k", "file_name": "a.log"}, "", [("a.log", "k", "file")]),
        ("sticker", {"file_key": "k"}, "", []),
        ("text", [], "", []),
    ],
)
def test_feishus_content_becomes_plain_text(kind, content, words, files):
    found = read_content(kind, json.dumps(content), {"@_user_1": "bot"})
    assert (found.words, found.files, found.unreadable) == (words, files, "" if content else kind)


def test_an_attachments_name_is_only_a_name():
    given = [
        "../../etc/passwd",
        "C:\\x\\.bashrc",
        "-rf $(x).sh",
        "",
        "..",
        "日志.log",
        "A.LOG",
        "a.log",
        "é" * 300 + ".png",
    ]
    names = []
    for name in given:
        names.append(intake.safe_name(name, names))
    assert names[:8] == ["passwd", "bashrc", "rf_x_.sh", "file", "file-2", "日志.log", "A.LOG", "a-2.log"]
    assert names[8] == "é" * 50 + ".png"


SLACK = "kind: slack, token_env: A, app_token_env: B"


@pytest.mark.parametrize(
    ("entry", "fix"),
    [
        (f"{SLACK}, members: [alice]", "Copy member ID"),
        (f"{SLACK}, candidates_in: [bugs]", "foot of its details"),
        (f"{SLACK}, slug: a/b", 'unknown key "slug"'),
        ("kind: slack, token: xoxb-1", 'use "token_env"'),
        ("kind: slack, token_env: xoxb-1, app_token_env: B", "not the secret"),
        ("kind: slack, token_env: A", "`app_token_env`"),
        ("kind: feishu, app_secret_env: A", "`app_id`"),
        ("kind: slak", 'Did you mean "slack"'),
        ("members: [a]", '"kind" is missing'),
    ],
)
def test_a_wrong_setting_is_named_with_its_fix(tmp_path, entry, fix):
    with pytest.raises(BadText, match=fix):
        config.parse(f"repos: {{app: ./app}}\nchannels:\n  team: {{{entry}}}\n", tmp_path)


def test_a_missing_extra_says_what_to_install(tmp_path, monkeypatch):
    settings = config.parse(f"repos: {{app: ./app}}\nchannels:\n  team: {{{SLACK}}}\n", tmp_path)
    monkeypatch.setitem(sys.modules, "slack_sdk", None)
    with pytest.raises(ConfigError, match=r'pip install "\.\[slack\]"'):
        base.check_secrets(settings)
