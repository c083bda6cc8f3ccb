"""How dropline.yaml is read."""

from pathlib import Path

import pytest

from dropline import config
from dropline.util.clock import Duration
from dropline.util.errors import BadText
from dropline.util.text import decode

CLEAN = """\
repos:
  app:
    url: /srv/app
    base: "0123"
    verify: "make test"
    protected: ["*.lock", ".github/**"]
agents:
  default:
    kind: command
    run: ["codespell", "*.md"]
timeout: 90m
"""
PROTECTED = '["*.lock", ".github/**"]'


def parse(text):
    return config.parse(decode(text if isinstance(text, bytes) else text.encode()), Path("/home"))


SAME = {
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    "windows-1252": f"# café\n{CLEAN}".encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n") + "\x1a",
    "blank lines": "\n\t\n" + CLEAN.replace("\n", " \t\n\t\n"),
    "comments": CLEAN.replace("\n", " # it's so\n\t# more\n"),
    "rules": f"---\n{CLEAN}---\n",
    "tabs": CLEAN.replace("  ", "\t"),
    "non-breaking spaces": CLEAN.replace(" ", "\u00a0"),
    "a copied fence": f"```yaml\n{CLEAN}```\n",
    "case": CLEAN.replace("repos", "Repos").replace("url", "URL").replace("command", "Command"),
    "no quotes": CLEAN.replace('"', ""),
    "curled quotes": CLEAN.replace(' "', " “").replace('["', "[“").replace('"', "”"),
    "a string for a list": CLEAN.replace(PROTECTED, "*.lock, .github/** # why"),
    "bullets": CLEAN.replace(PROTECTED, "\n    - *.lock # why\n    - .github/**"),
    "a block": CLEAN.replace(PROTECTED, "|\n      *.lock # why\n      .github/**"),
    "a longer duration": CLEAN.replace("90m", "1 hr 30 mins"),
}


@pytest.mark.parametrize("name", SAME)
def test_an_ordinary_file_gives_the_same_settings_as_a_clean_one(name):
    assert parse(SAME[name]) == parse(CLEAN)


@pytest.mark.parametrize(
    "command", ["! grep x a", "[ -f a ]", "[ -f a ] && b", "echo a: b", 'grep "a #1" b', '"a b" c', "no", "12:30"]
)
def test_a_command_that_yaml_would_mangle_or_refuse_is_text(command):
    for comment in ("", " # why"):
        assert parse(CLEAN.replace('"make test"', command + comment)).repos["app"].verify == command


def test_a_long_list_of_bare_globs_is_read():
    globs = tuple(f"*.x{number}" for number in range(80))
    assert parse(CLEAN.replace(PROTECTED, "".join(f"\n    - {glob}" for glob in globs))).repos["app"].protected == globs


def test_a_mapping_can_be_merged_and_overridden():
    repos = parse("repos:\n  a: &common\n    url: /a\n    base: x\n  b:\n    <<: *common\n    url: /b\n").repos
    assert (repos["b"].url, repos["b"].base) == ("/b", "x")


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (CLEAN.replace("verify", "verfy"), 5, 'Did you mean "verify"?'),
        (CLEAN.replace("kind: command", "kind: comand"), 9, 'Did you mean "command"?'),
        (CLEAN + "Timeout: 1m\n", 12, "given twice, first on line 11"),
        (CLEAN + "workers: many\n", 12, "a whole number"),
        (CLEAN + "workers:2\n", 12, "a space after the colon"),
        (CLEAN + "workers = 2\n", 12, "key: value"),
        (CLEAN.replace("90m", "12:30"), 11, "such as"),
        (CLEAN.replace("90m", "9" * 20), 11, "at most"),
        (CLEAN.replace("90m", '"90m'), 11, "quotes"),
        (CLEAN.replace("    base", "\tbase"), 4, "Indent with spaces"),
        (CLEAN.replace(PROTECTED, "a/** b/**"), 6, "commas"),
        (CLEAN.replace(PROTECTED, "[a, b"), 6, 'Add "]"'),
        (CLEAN.replace(PROTECTED, '["\\0"]'), 6, "NUL"),
        (CLEAN.replace(PROTECTED, "*.lock").replace("    run", "   run"), 10, "indentation"),
        (CLEAN.replace("make test", "make\u2028test"), 5, "U+2028"),
        ("repos:\n  app:\n    url:/a\n    verify:make\n", 3, "a space after the colon"),
        ("repos: &a\n  <<: *a\n", 2, "above it"),
        ("repos:\n  a: &a {url: /a}\n  b:\n    <<: *a\n    <<: *a\n", 5, "given twice"),
        ("", 1, '"repos" is missing'),
    ],
)
def test_a_mistake_is_named_with_its_line_and_a_fix(text, line, cause):
    with pytest.raises(BadText) as refusal:
        parse(text)
    assert cause in str(refusal.value)
    assert refusal.value.line == line


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("500ms", 0.5), ("1h30m", 5400), ("2 Weeks", 1209600)])
def test_a_duration_is_read_as_people_write_it(text, seconds):
    assert Duration.parse(text) == seconds
