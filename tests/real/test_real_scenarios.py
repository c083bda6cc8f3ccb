"""The real Codex, Claude Code and OpenCode as the newcomer, against a scripted server."""

import pytest

import guests
from trials import LOOK, kept, records, write_scenario
from wire_server import WireServer


@pytest.mark.timeout(600)
@pytest.mark.parametrize("kind", guests.KINDS)
def test_a_real_agent_hands_back_a_report_after_one_repair(home, kind):
    write_scenario(home, "look", f"if [ -e tried ]; then {LOOK}; else touch tried; echo no > $DROPLINE_RESULT; fi")
    with WireServer() as server:
        guests.use(home, kind, guests.install_real(), server)
        home.dropline("scenario", "run", timeout=500)
    [record] = records(home)
    assert [issue["title"] for issue in record.get("issues", ())] == ["a.txt says one"], record
    assert "your report cannot be used" in server.requests[-1].prompts[-1]
    assert (home.names("0-held"), kept(home, ".raw.txt")) == (["a-txt-says-one.md"], [])
    assert guests.files_holding(guests.KEY, home.folder) == []
