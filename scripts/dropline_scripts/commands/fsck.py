"""`dropline fsck`: explain every inconsistency in a home, and mend the safe ones."""

from contextlib import suppress

import click

from dropline.home import Home
from dropline.store.store import Store
from dropline.upkeep.fsck import Finding, examine, rebuild_indexes
from dropline.util.errors import DroplineError, Transient
from dropline.util.text import one_line
from dropline_scripts.commands.context import with_home

_PASSES = 3  # one repair can uncover another, as when a damaged record is put away


@click.command()
@click.option("--repair", is_flag=True, help="Mend what is safe to mend, and rebuild the indexes.")
@with_home
def fsck(home: Home, repair: bool) -> None:
    """Check that the files and the records agree. Deletes no task file."""
    store = Store(home, "fsck")
    found = list(examine(store))
    for _ in range(_PASSES if repair else 0):
        if not any(finding.mend for finding in found):
            break
        for finding in found:
            with suppress(Transient):  # it is open in an editor, and is listed below
                if finding.mend:
                    finding.mend()
                    _tell(finding, f"Repair: {finding.remedy}.")
        found = list(examine(store))
    if repair:
        rebuild_indexes(home)
    for finding in found:
        _tell(finding, f"`dropline fsck --repair` will {finding.remedy}." if finding.mend else finding.remedy)
    if found:
        raise DroplineError(f"{len(found)} {'inconsistency remains' if len(found) == 1 else 'inconsistencies remain'}.")
    click.echo("The home is consistent.")


def _tell(finding: Finding, remedy: str) -> None:
    click.echo(one_line(f"{finding.where}: {finding.what.rstrip('.')}. {remedy}".rstrip(), 2000))
