"""Which of a person's events stand in the way of an invitation."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import tzinfo

from dropline.channels.calendar import events
from dropline.channels.calendar.events import Occurrence, Series
from dropline.errors import BadText


@dataclass(frozen=True)
class Clash:
    wanted: Occurrence
    taken: Occurrence


def find(
    wanted: Sequence[Occurrence], others: Sequence[Series], owners: Collection[str], zone: tzinfo
) -> tuple[list[Clash], list[str]]:
    """The clashes in order, and what could not be looked at. Events that only touch do not clash."""
    clashes, problems = {}, []
    for series in others:
        try:
            taken = series.between(wanted[0].start, max(each.end for each in wanted), zone)
        except BadText as error:
            problems.append(str(error))
            continue
        for busy in (each for each in taken if _takes_time(each, owners)):
            for each in wanted:
                if busy.start < each.end and each.start < busy.end:
                    clashes[each.start, busy.start, series.uid] = Clash(each, busy)  # once, if two feeds have it
    return [clashes[key] for key in sorted(clashes)], problems


def _takes_time(occurrence: Occurrence, owners: Collection[str]) -> bool:
    event = occurrence.event
    is_free = events.text_of(event, "TRANSP").upper() == "TRANSPARENT"
    return not is_free and events.answer_of(event, owners) != "DECLINED"
