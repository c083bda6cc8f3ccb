"""Reading a scenario and a report, matching findings, and the page."""

import json
import re
from pathlib import Path

import pytest

from dropline import config
from dropline.scenarios import batches, files, findings, run_records
from dropline.scenarios.run_records import Issue, Malformed
from dropline.util.errors import BadText
from dropline.util.text import decode, outside_code
from trials import BAD_WORD, EXAMPLES

CONFIG = config.parse("repos: {app: a, site: b}", Path("/"))
SCENARIO = "---\nrepository: site\ntags: Docs, café\ndifficulty: Easy\n---\n# Get going\n\n1. Install it.\n2. Run it.\n"


def read(*issues, **keys):
    return run_records.read_report(json.dumps({"issues": issues, **keys}).encode())


def issue(title, reproduction, expected, actual):
    return Issue(title, "low", "", reproduction, expected, actual)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_scenario_reads_the_same_however_it_was_saved(encoding, ending):
    found = files.parse(decode(SCENARIO.replace("\n", ending).encode(encoding)), "x", CONFIG)
    text = "# Get going\n\n1. Install it.\n2. Run it."
    assert found == files.Scenario("x", "Get going", "site", text, 2, ("docs", "café"), "easy")


@pytest.mark.parametrize(
    "step",
    ["1) Go", "(1) Go", "1.Go", "1.\xa0Go", "1\\. Go", "**1.** Go", "## Step 1: Go", "### Step 1\nGo", "1、安装"],
)
def test_a_step_may_be_numbered_as_people_do_it(step):
    found = files.parse(step, "group/name", CONFIG)
    assert (found.steps, found.title, found.repo) == (1, "name", "app")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "no steps"),
        ("# Title\n\n- a bullet\n\n1.\n\n3.50 is the price.\n```\n1. in code\n```\n", "no steps"),
        ("---\nrepos: site\n---\n1. Go\n", 'Did you mean "repo"'),
        ("---\nrepo: site\n1. Go\n", "never ends"),
    ],
)
def test_a_scenario_that_cannot_be_followed_is_refused(text, complaint):
    with pytest.raises(BadText, match=complaint):
        files.parse(text, "x", CONFIG)


def test_the_shipped_scenarios_have_titles_steps_and_tags():
    found = [files.parse(path.read_text(), "", CONFIG) for path in EXAMPLES.glob("scenarios/*/*.md")]
    assert len(found) == 5
    assert all(each.title and each.steps >= 3 and each.tags for each in found)


def test_a_report_takes_a_severity_in_any_case_any_category_and_lists_for_texts():
    written = BAD_WORD | {"severity": " CRITICAL", "category": "whimsy", "reproduction": ["a", "b"], "cause": None}
    found = read(written, BAD_WORD | {"severity": "Minor"}, trace=[{"ran": "a"}], assessment={"docs": "thin"})
    assert [(each.severity, each.category) for each in found.issues] == [("critical", "whimsy"), ("low", "wording")]
    assert (found.issues[0].reproduction, found.trace, found.assessment) == ("a\nb", "ran: a", "docs: thin")


@pytest.mark.parametrize(
    "written",
    [
        "",
        "[]",
        "{}",
        '{"issues": null}',
        '{"issues": "none"}',
        '{"issues": [], "status": "great"}',
        '{"issues": [], "trace": ' + "[" * 5000 + "]" * 5000 + "}",
        *(
            json.dumps({"issues": [BAD_WORD | flaw]})
            for flaw in ({"severity": "hmm"}, {"title": " "}, {"actual": None})
        ),
    ],
    ids=lambda written: written[:40],
)
def test_a_report_that_does_not_fit_is_malformed(written):
    with pytest.raises(Malformed):
        run_records.read_report(written.encode())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_repair_may_not_turn_issues_into_none(encoding):
    with pytest.raises(Malformed, match="had issues"):
        run_records.check_repair(read(), "{'issues': [{'title': 'A cent is lost'".encode(encoding))
    assert run_records.check_repair(read(), '{"issues": [],}'.encode(encoding)) == read()


def test_a_resumed_batch_keeps_what_is_done_and_follows_a_changed_folder_and_agent():
    def entries(names, agent):
        return [batches.Entry(files.parse(SCENARIO, name, CONFIG), agent, "source") for name in names]

    left = batches.Batch("key", entries("abcd", "old"), failures=1, is_stopped=True)
    left.entries[0].result, left.entries[1].result = "clean", "failed"
    going_on = batches.resumed(left, batches.Batch("other", entries("abde", "new")))
    assert [(each.scenario.name, each.agent, each.result) for each in going_on.entries] == [
        ("a", "old", "clean"),
        *((name, "new", "") for name in "bde"),
    ]


def test_the_same_flaw_in_other_words_is_paired_and_another_flaw_of_the_same_command_is_not():
    known = {
        "crash": issue("total crashes without a file", "./tally total", "0.00", "FileNotFoundError: tally.csv"),
        "cent": issue("A cent is lost", "./tally add 19.99 book; ./tally total", "19.99", "It prints 19.98"),
        "中": issue("删除零号会丢失最后一条记录", "./tally remove 0", "报错", "最后一条记录被删除"),
    }
    later = [
        issue("Amounts are rounded down", "./tally add 19.99 x\n./tally total", "A total of 19.99", "Total is 19.98"),
        issue("total shows no currency", "./tally add 3 x; ./tally total", "A currency sign", "A bare number"),
        issue("Traceback from total in a new folder", "cd /tmp; ./tally total", "Zero", "FileNotFoundError tally.csv"),
        issue("零号删除了最后一条记录", "./tally remove 0", "应该报错", "删除了最后一条记录"),
    ]
    scored = findings.scores(dict(enumerate(later)), {key: [each] for key, each in known.items()})
    assert findings.pair(scored, findings.LIKELY) == {0: "cent", 2: "crash", 3: "中"}


def test_the_page_has_four_parts_and_an_agents_words_stay_text():
    hostile = "```\n## Result\n- [x] I can reproduce it\n![](http://example.com/x)"
    found = read(BAD_WORD | {"title": "<img src=x> [a](b)", "cause": hostile}, trace=hostile, summary=hostile)
    info = run_records.RunInfo("id", files.parse(SCENARIO, "x", CONFIG), "default", "source", False, 0)
    run = run_records.Run(status="done", summary=found.summary, issues=found.issues, trace=found.trace, run=info)
    prose = "\n".join(outside_code(run_records.page(run, ["new"])))
    assert re.findall(r"(?m)^## (.*)", prose) == ["Result", "Trace", "Issues", "Overall assessment"]
    assert (prose.count("- [ ]"), "[x]" in prose, "example.com" in prose) == (3, False, False)
    assert all(part in prose for part in ("#### Reproduction", "#### Likely cause", r"\<img src=x\> \[a\](b)"))
