"""What the channel asks, and what the stand-in answers, fit GitHub's published description."""

import pytest

from forge import forge_on, tell_the_whole_story
from real.github_schema import violations


@pytest.mark.timeout(900)
def test_the_whole_story_keeps_to_githubs_description(home):
    with forge_on(home) as forge:
        github = forge.github
        tell_the_whole_story(forge)
        issue, pull = forge.delivered()
        github.comment(pull, "alice", "/reject")
        github.permissions["carol"] = "write"
        forge.configure(members_with="write", claim=True)
        github.label(github.issue("stranger", "Another", None), "carol", "agent")
        forge.turn()
        forge.fetch("--label", "agent", "--issue", issue)
        home.dropline("doctor")
    assert {request.method for request in github.requests} == {"GET", "POST", "PATCH"}
    assert violations(github.requests) == []
