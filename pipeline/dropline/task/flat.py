"""TEMPORARY: the stored, flat names of a record, for code that does not use its parts yet.

Delete this file, with `Record`'s base class and the temporary block of `Task`, once nothing needs it.
"""

from typing import TYPE_CHECKING, Any, cast

from msgspec import structs

if TYPE_CHECKING:
    from dropline.task.record import Admitted, Origin, Record, Round, Route, Verdict
    from dropline.task.review import Picture, Review

# Each stored value that follows from other keys, and is worked out again when one of those is given.
_DERIVED: dict[str, dict[str, Any]] = {
    "trouble": {"problem": None},
    "cost": {"spending": None},
    "tokens": {"spending": None},
    "reason": {"ended_by": "", "missing_parents": (), "chain_break": ""},
}


class FlatFields:
    __slots__ = ()

    if TYPE_CHECKING:
        admitted: Admitted
        by_stranger: bool
        released: bool
        verdict: Verdict | None
        route: Route | None
        desk_failures: int
        threads: tuple[str, ...]
        reply_to: Origin | None
        steerers: tuple[Origin, ...]
        audiences: tuple[tuple[str, str], ...]
        channel_repo: str
        owed: bool
        silent: bool
        is_reply: bool
        credits: tuple[str, ...]
        claimed: bool
        check_rounds: int
        announced: str
        waiting: str
        outcome: str
        trouble: str
        heard: int
        round: int
        open_round: Round | None
        round_goes_on: bool
        worker: str
        ran: str
        machine: str
        cost: str
        tokens: str
        base: str
        built_on: dict[str, str]
        merge: str
        commit: str
        review: str
        details: Review | None
        verified: bool
        checks: tuple[str, ...]
        evidence: str
        files: tuple[str, ...]
        overlaps: dict[str, str]
        pictures: tuple[Picture, ...]
        text: str
        changes: tuple[str, ...]
        destination: str
        shown: str
        approved: str
        approved_by: str
        push_attempts: int
        pushing: str
        returns: int
        pushed: str
        branch: str
        pull: Origin | None
    else:

        def __getattr__(self, name):
            from dropline.task import stored

            if name not in stored.StoredRecord.__struct_fields__:
                raise AttributeError(name)
            return getattr(stored.to_stored(self), name)

    def changed(self, **fields: object) -> "Record":
        """Raises `ValueError` for a state that a record cannot have."""
        from dropline.task import stored

        outdated = {key: empty for name in fields for key, empty in _DERIVED.get(name, {}).items()}
        record = stored.from_stored(structs.replace(stored.to_stored(cast("Record", self)), **(outdated | fields)))
        kept = stored.to_stored(record)
        lost = [name for name, value in fields.items() if value and not getattr(kept, name)]
        if lost:
            raise ValueError(f"task {record.id} cannot have {', '.join(lost)} in this state")
        return record
