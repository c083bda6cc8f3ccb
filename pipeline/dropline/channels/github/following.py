"""Follow the pull requests of open tickets: their checks, and their end."""

from collections.abc import Iterator
from contextlib import suppress

from dropline.channels import triggers
from dropline.channels.github import wording
from dropline.channels.github.listing import Listing
from dropline.channels.github.shapes import CheckRun, CheckRuns, Pull, Statuses
from dropline.channels.protocol import Denied, Gone
from dropline.channels.triggers import Trigger
from dropline.line import Line
from dropline.task.record import Origin
from dropline.text import fenced, one_line

_RED = ("failure", "timed_out", "error")


def state_of(listing: Listing, number: int) -> tuple[str, str]:
    """open, merged or closed, and the head."""

    def gist(pull: Pull) -> str:
        return f"{'merged' if pull.merged_at else pull.state} {pull.head.sha}"

    state, _, head = listing.gist(f"{listing.api.repo}/pulls/{number}", Pull, gist).partition(" ")
    return state, head


def failed_checks(line: Line, listing: Listing, pull: Origin, head: str) -> Iterator[Trigger]:
    commit = f"{listing.api.repo}/commits/{head}"
    note = line.prompts.notes("channel/notes")

    def trigger(event: str, name: str, url: str | None, output: str) -> Trigger:
        origin = Origin(pull.source, event, pull.thread, "checks[bot]", url=url or "", signal="check")
        heading = note("red_check", name=one_line(name), commit=head)
        return Trigger(origin, f"{heading}\n\n{fenced(output)}", listing.api.now)

    for page in listing.changed(f"{commit}/check-runs", CheckRuns) or ():
        for run in page.check_runs:
            if run.conclusion in _RED and not triggers.is_known(line, trigger(f"check:{run.id}", "", "", "")):
                yield trigger(f"check:{run.id}", run.name, run.html_url, _output_of(listing, run) or note("no_output"))
    for statuses in listing.changed(f"{commit}/status", Statuses) or ():
        for status in statuses.statuses:
            if status.state in _RED:
                yield trigger(f"status:{status.id}", status.context, status.target_url, status.description or "")


def _output_of(listing: Listing, run: CheckRun) -> str:
    log = b""
    if run.app and run.app.slug == "github-actions":  # its check run has the job's id
        with suppress(Gone, Denied):
            log = listing.api.download(f"{listing.api.repo}/actions/jobs/{run.id}/logs")
    told = "\n".join(filter(None, [run.output.title, run.output.summary, run.output.text]))
    return wording.relevant_part(log or told.encode())
