"""An index of the open tickets that have a pull request, so that `fetch` need not read every record."""

from collections.abc import Iterator

from dropline.home import Home
from dropline.store import records
from dropline.store.leads import Leads


def pulls_of(home: Home) -> Leads:
    def on_record() -> Iterator[tuple[str, bytes]]:
        return ((record.id, b"") for record in records.every(home, ended=False) if record.pull)

    return Leads(home, "pulls", on_record)
