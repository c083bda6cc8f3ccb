"""Search over tickets and messages, the archive included. The catalog follows the journal, when someone asks."""

import math
import re
from collections import Counter
from collections.abc import Iterator

import msgspec

from dropline.home import Home
from dropline.recall.entries import is_remembered, task_of
from dropline.store import journal, records
from dropline.store.index import SecondaryIndex

_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]+|[^\W_\u3040-\u30ff\u3400-\u9fff]+")
_MOST_TERMS = 60
_MOST_TEXT = 2000


def terms_in(text: str) -> list[str]:
    """Words without a plural's s, and pairs of characters for scripts that have no spaces."""
    terms = []
    for word in _WORD.findall(text.casefold()):
        if "\u3040" <= word[0] <= "\u9fff":
            terms += [word[at : at + 2] for at in range(max(len(word) - 1, 1))]
        else:
            terms.append(word.removesuffix("s") if len(word) > 3 else word)
    return list(dict.fromkeys(terms))


class Catalog:
    """One line for each: the id, T or M, and its terms. A later line replaces an earlier one."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._index = SecondaryIndex(home, "search", self._derive)

    def search(self, query: str, *, only_tickets: bool = False) -> Iterator[str]:
        """Ids, the best first: a rare term counts for more, and the newer wins a tie."""
        rows = self._rows(only_tickets)
        wanted = {term.encode() for term in terms_in(query)[:_MOST_TERMS]}
        hits = [(task_id, shared) for task_id, row in rows.items() if (shared := wanted.intersection(row.split()))]
        spread = Counter(term for _, shared in hits for term in shared)
        worth = {term: math.log(1 + len(rows) / count) for term, count in spread.items()}
        hits.reverse()
        hits.sort(key=lambda hit: -round(sum(worth[term] for term in hit[1]), 6))
        return (task_id.decode() for task_id, _ in hits)

    def newest_tickets(self) -> Iterator[str]:
        return (task_id.decode() for task_id in reversed(self._rows(only_tickets=True)))

    def _rows(self, only_tickets: bool) -> dict[bytes, bytes]:
        self._catch_up()
        rows: dict[bytes, bytes] = {}
        for line in self._index.lines("terms"):
            if line[8:10] == b" T" or (line[8:10] == b" M" and not only_tickets):
                rows.pop(line[:8], None)
                rows[line[:8]] = line[11:]
        return rows

    def _derive(self) -> Iterator[tuple[str, bytes]]:
        sizes = self._journal_sizes()  # first, so that what happens meanwhile is caught up with later
        yield "terms", self._lines_for([*records.ids(self.home, ended=True), *records.ids(self.home, ended=False)])
        yield "progress", msgspec.json.encode(sizes)

    def _catch_up(self) -> None:
        """Two processes may do this at once: the same line twice does no harm."""
        try:
            read = msgspec.json.decode(self._index.lines("progress")[-1], type=dict[str, int])
        except (IndexError, msgspec.MsgspecError, UnicodeDecodeError):
            read = {}
        sizes = self._journal_sizes()
        if read != sizes:
            changed = [task_id for name in sizes for task_id in self._ids_in(name, read.get(name, 0), sizes[name])]
            self._index.add("terms", self._lines_for(changed))
            self._index.put("progress", msgspec.json.encode(sizes))

    def _journal_sizes(self) -> dict[str, int]:
        return {path.name: path.stat().st_size for path in sorted(self.home.journal.glob("*.jsonl"))}

    def _lines_for(self, ids: list[str]) -> bytes:
        found = records.among(self.home, dict.fromkeys(ids))
        lines = []
        for record in sorted(filter(is_remembered, found), key=lambda record: record.moved):
            task = task_of(self.home, record)
            request = f"{task.title} {task.place.file_name} {task.words}" if task else ""
            said = " ".join(said.text[:500] for said in reversed(record.inputs) if said.kind != "system")
            terms = terms_in(f"{record.id} {request[:_MOST_TEXT]} {said[:_MOST_TEXT]}")
            lines.append(f"{record.id} {'T' if record.grant else 'M'} {' '.join(terms)}")
        return "\n".join(lines).encode()

    def _ids_in(self, name: str, start: int, end: int) -> list[str]:
        if start == end:
            return []
        with (self.home.journal / name).open("rb") as file:
            file.seek(start if start < end else 0)
            return [event.id for event in journal.events_in(file.read()) if event.id]
