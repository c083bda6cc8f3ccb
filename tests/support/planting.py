"""Put a record in any state, by its stored keys, without the steps that would lead there."""

from msgspec import structs

from dropline.task import stored
from dropline.task.change import Change

# Each stored value that follows from other keys, and is worked out again when one of those is given.
_DERIVED = {
    "trouble": {"problem": None},
    "review": {"details": None, "drafted": None},
    "cost": {"spending": None},
    "tokens": {"spending": None},
    "reason": {"ended_by": "", "missing_parents": (), "chain_break": ""},
}


def changed(record, **fields):
    outdated = {key: empty for name in fields for key, empty in _DERIVED.get(name, {}).items()}
    record = stored.from_stored(structs.replace(stored.to_stored(record), **(outdated | fields)))
    kept = stored.to_stored(record)
    assert [name for name, value in fields.items() if value and not getattr(kept, name)] == [], "an impossible state"
    return record


def moved(task, to, note, **fields):
    left_behind = {"waiting": "", "reason": "", "outcome": "", "not_before": 0, "trouble": ""}
    return Change(task, to, note, changed(task.record, **(left_behind | fields)))


def amended(task, note, **fields):
    return Change(task, task.place.folder, note, changed(task.record, **fields))
