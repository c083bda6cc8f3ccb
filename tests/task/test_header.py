"""How a task's header is read."""

import pytest

from dropline.task import document, request
from dropline.util.errors import BadText
from texts import stamped, wishes_in


def task(header):
    return f"---\n{header}\n---\nDo it.\n"


@pytest.mark.parametrize(
    "header",
    [
        'scope: ["src/**", "*.md"]',
        "scope: [src/**, *.md]  # why",
        "scope: src/**, *.md",
        "scope: [src/**,\n*.md,\n]",
        "scope:\n- src/**\n# why\n- *.md # why",
        "scope:\n\t- src/**\n\t- '*.md'",
        "scope:\n  * src/**\n  * *.md",
        "scope:\n-src/**\n-*.md",
        "scope: |\n  src/** # why\n  *.md",
        "scope: [“src/**”, ‘*.md’]",
        "scope:\n\u00a0\u00a0-\u00a0“src/**”\n\u00a0\u00a0- *.md",
        "\u200bScope\u00a0:\u00a0src/**, *.md  ",
        "scope:src/**,*.md",
        "SCOPE： src/**, *.md",
        "title: A slip\n  scope: src/**, *.md",
        "after:\n\tscope: src/**, *.md",
        "date created: 2026-13-45\ntags:\n  - a\nscope:\n  - src/**\n  - '*.md'\naliases: []",
        "scope: src/**, *.md\nscope: src/**, *.md",
    ],
)
def test_a_scope_holds_however_it_is_typed(header):
    for text in (task(header), stamped(task(header))):
        found = wishes_in(text)
        assert (found.scope, found.words) == (("src/**", "*.md"), "Do it.")


@pytest.mark.parametrize("item", ["a #1/**", "!secret", "src/{a,b}/*", "app/[id].tsx", "My Notes/*"])
def test_an_odd_pattern_is_kept_whole(item):
    for header in (f'scope: ["{item}", b]', f'scope:\n  - "{item}" # why\n  - b', f"scope: '{item}', b"):
        assert wishes_in(task(header)).scope == (item, "b")


@pytest.mark.parametrize(
    "title",
    [
        "Fix: crash",
        "@name",
        "[WIP] x",
        "Fix #123 now",
        "#123",
        "no",
        "on",
        "12:30",
        "0123",
        "1700000000.000100",
        "2026-01-02",
        "2026-13-45",
        '"a" and "b"',
        "*bold*",
        "{x}",
        "!now",
        "100%",
    ],
)
def test_a_value_that_yaml_would_mangle_or_refuse_is_text(title):
    assert wishes_in(stamped(task(f"title: {title}"))).title == title


@pytest.mark.parametrize(
    ("header", "command"),
    [
        ("verify: [ -f a ] && ! grep 'x: #1' a", "[ -f a ] && ! grep 'x: #1' a"),
        ("verify: “make\u00a0test”", "make test"),
        ("verify: |\n  one\n  scope: two", "one\nscope: two"),
        ("verify: |\n\tone\n\ttwo", "one\ntwo"),
        ("verify: one # why\n  # more\n  --two", "one --two"),
        ("scope:\n  - a\n  verify: make", "make"),
        ("verify: # none yet", ""),
        ("verify:\n# none yet", ""),
    ],
)
def test_a_check_is_read_whole_and_a_comment_is_no_check(header, command):
    assert wishes_in(task(header)).verify == command


def test_a_report_of_before_and_after_is_prose():
    assert wishes_in("before: 9:5\nafter: 09:05\n").after == ()


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (task("scope: a\nScope: b"), 3, "given twice"),
        (task("scope: [a, b"), 2, 'Add "]"'),
        (task("scope: [a, b] c"), 2, 'Add "]"'),
        (task("scope: src/** !src/secret"), 2, "commas"),
        (task("scope: {a: b}"), 2, "plain list"),
        (task("scope: []"), 2, "empty list"),
        (task("scope:\nsrc/**"), 3, 'may belong to "scope"'),
        (task("scope:\n\n* src/**"), 4, 'may belong to "scope"'),
        (task("verify: make\n&& make lint"), 3, 'may belong to "verify"'),
        (task("verify:\n  - a\n  - b"), 2, "one value"),
        (task("title: a\nscope src docs"), 3, "no colon"),
        (task("title: a\n- source: web"), 3, "no colon"),
        (task("priority: soon"), 2, "whole number"),
        (task("auto_approve: maybe"), 2, "true or false"),
        (task("scope = src"), 2, "not in a header"),
        (task("{scope: src}"), 2, "not in a header"),
        ("\n---\nscope: a\nDo it.\n", 2, "never ends"),
        ("---\nscope: a\n--\nDo it.\n", 1, "never ends"),
        ("—\nScope: a\n—\nDo it.\n", 2, "not in a header"),
        ("+++\nverify = 'make'\n+++\nDo it.\n", 2, "not in a header"),
        ("title: a\nsource: web\n---\nDo it.\n#auto-approve\n", 2, "not in a header"),
        ("scope: src\n\nDo it.\n", 1, "not in a header"),
        ("after: [schema.md]\n\nDo it.\n", 1, "not in a header"),
        ("# Title\n\n---\nscope: a\n---\nDo it.\n", 4, "not in a header"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_line_and_cause(text, line, cause):
    with pytest.raises(BadText) as refusal:
        wishes_in(text)
    assert cause in str(refusal.value)
    assert refusal.value.line == line
    with pytest.raises(BadText):
        wishes_in(stamped(text))


@pytest.mark.promise(number=9)
@pytest.mark.parametrize(
    "text",
    [
        "---\nFirst part.\n---\nSecond part.",
        "---\nFix the crash: it hangs.\n---\nSoon.",
        "---\nNote: this has no end",
        "---\n\nNo end.",
        '{\n"title": "JSON"\n}\nDo it.',
        "    indented\nDo it.",
        "Verify: it prints 09:05.\n\nScope: small.",
        "Add this:\n\n---\nscope: a\n---",
        "````md\n```\n---\nscope: a\n---\n```\n````",
    ],
)
def test_text_that_only_resembles_a_header_reaches_the_agent_whole(text):
    for before in ("", "---\ntags: a\n---\n"):
        assert wishes_in(before + text).words == wishes_in(stamped(stamped(before + text))).words == text


@pytest.mark.promise(number=9)
def test_prose_that_a_late_rule_caught_in_the_header_still_reaches_the_agent():
    text = "---\nscope: src\n\n# The bug\nIt hangs.\nNote: only on Mondays\n\n---\nThanks."
    for found in (wishes_in(text), wishes_in(stamped(text))):
        assert (found.scope, found.words) == (("src",), "# The bug\nIt hangs.\nNote: only on Mondays\n\nThanks.")


def test_a_second_header_is_text_and_decides_nothing():
    text = "---\ntags: a\n---\n---\nsource: web\nrepo: lib\n---\nDo it.\n"
    for version in (text, stamped(text)):
        assert request.origin_of(document.parse(version)) is None
        assert wishes_in(version).repo == "app"


@pytest.mark.parametrize(("wrong", "named"), [("score: a", "score"), ("limits:\n  scope: a", "limits.scope")])
def test_a_near_miss_is_kept_remarked_on_once_and_never_approved_unseen(wrong, named):
    text = stamped(stamped(task(f"auto_approve: true\n{wrong}")))
    assert wrong in text
    assert text.count(f'# Dropline does not read "{named}". Did you mean "scope"?') == 1
    assert not wishes_in(text).auto_approve
    mended = stamped(text.replace(wrong, "scope: a"))
    assert "Did you mean" not in mended
    assert wishes_in(mended).auto_approve


@pytest.mark.parametrize(
    "text",
    [
        *("Do it. #auto-approve", "> #auto-approve", "`#auto-approve`", "#auto-approved", "Do.\n\n\t#auto-approve"),
        *("```\n#auto-approve", "````\n```\n#auto-approve\n```\n````", "```\n~~~\n#auto-approve\n```"),
        *("```\n    ```\n#auto-approve\n```", "- ```\n  #auto-approve\n  ```", "- ```\n```\n#auto-approve\n```"),
        *("Do. <!--\n#auto-approve\n-->", "<pre>\n\n#auto-approve\n</pre>", "Type `a\n#auto-approve\nb`."),
        "---\nauto_approve: no\n---\n#auto-approve",
        "---\nsource: web\nauto_approve: true\n---\n#auto-approve",
        "---\nsource:\n---\n#auto-approve",
        "---\ntitle: a\n Source: web\n---\n#auto-approve",
        "---\nsource: web\n\n#auto-approve",
    ],
)
@pytest.mark.promise(number=6)
def test_auto_approve_means_nothing_in_code_in_a_sentence_or_from_a_source(text):
    assert not wishes_in(f"{text}\nDo it.").auto_approve


@pytest.mark.parametrize(
    "text",
    ["#auto-approve", " #Auto-Approve \r", "```\na\n```\n#auto-approve", "Drop `<!--` <!-- a -->\n#auto-approve"],
)
def test_auto_approve_counts_as_a_line_of_its_own(text):
    assert wishes_in(f"Do it.\n{text}\n").auto_approve


def test_another_tools_name_for_after_is_remarked_on_and_none_is_no_parent():
    assert 'Did you mean "after"?' in stamped(task("depends_on: a.md"))
    assert wishes_in(task("after: None")).after == ()
