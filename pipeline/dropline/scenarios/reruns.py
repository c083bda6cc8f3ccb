"""Which scenarios are due to run again, because a fix for one of their findings has reached the base."""

import time

from msgspec.structs import replace

from dropline.config.core import scenario_agent
from dropline.git.mirror import Mirror
from dropline.scenarios import findings
from dropline.scenarios.batches import Entry
from dropline.scenarios.findings import Finding
from dropline.store import records
from dropline.store.store import Store
from dropline.task.change import first_line
from dropline.util.errors import DroplineError


def claim_due(store: Store) -> tuple[list[Entry], str]:
    """One run for each such scenario, already counted against its findings; and why a base could not be fetched."""
    home, config, now = store.home, store.config, time.time()
    tips: dict[str, str] = {}
    due: dict[tuple[str, str, str], Entry] = {}
    trouble = ""
    for finding in findings.load_all(home):
        scenario, ticket = finding.scenario, records.load(home, finding.ticket)
        if not ticket or findings.state_of(finding, ticket) != "delivered" or scenario.repo not in config.repos:
            continue
        mirror = Mirror(home, scenario.repo, config.repos[scenario.repo])
        if scenario.repo not in tips:
            try:
                tips[scenario.repo] = mirror.fetch_base()
            except DroplineError as error:
                tips[scenario.repo] = ""
                trouble = f"cannot tell whether a fix has reached the base: {first_line(str(error))}"
        is_time = (tip := tips[scenario.repo]) and _may_rerun(finding, tip, now, config.retries)
        if is_time and findings.has_landed(mirror, finding, ticket, tip, now):
            reruns = finding.reruns + 1
            findings.save(
                home, replace(finding, reruns=reruns, landed_in=tip, not_before=now + config.retry_delay(reruns))
            )
            agent = finding.agent if finding.agent in config.agents else scenario_agent(config, scenario.repo)
            due.setdefault((scenario.repo, scenario.name, scenario.text), Entry(scenario, agent, "source"))
    return list(due.values()), trouble


def _may_rerun(finding: Finding, tip: str, now: float, retries: int) -> bool:
    """Once reruns have failed too often, each new commit on the base is worth one more."""
    return now >= finding.not_before and (finding.reruns <= retries or tip != finding.landed_in)
