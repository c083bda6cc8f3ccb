"""The primitive, interrupted at each of its system calls by a crash, a full disk or a person."""

import errno
import itertools
import os
import shutil

import pytest

import stressing
from crashes import at_call, crash
from dropline.home import GATED, HELD, INBOX, Home, Place
from dropline.store import records
from dropline.store.index import FolderListing
from dropline.store.ledger import check_kept_version, kept_versions
from dropline.store.store import Store
from dropline.task import transitions
from dropline.upkeep import fsck
from planting import amended, changed, moved


def fill_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


def fresh(home):
    """A line as a new process has it."""
    return Store(Home(home.root), "gate")


def start_again(home):
    shutil.rmtree(home.root / "state", ignore_errors=True)
    for path in home.paths():
        path.unlink()
    line, ids = fresh(home), []
    with at_call(-1, None):
        for name in ("t.md", "other.md"):
            home.drop(name, "Request.\n")
            ids.append(line.ledger.apply(amended(line.ledger.read(Place(INBOX, name)), "seen")).id)
    return line, *ids


def at_each_call(home, action):
    for number in itertools.count():
        started = start_again(home)
        interruption = at_call(number, action)
        reached = []

        def run(work, interruption=interruption, reached=reached):
            with interruption as calls:
                try:
                    work()
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
            reached += calls

        yield run, *started
        if not reached:
            assert number > 10
            return


@pytest.mark.promise(number=1)
@pytest.mark.parametrize("fault", [crash, fill_disk])
@pytest.mark.parametrize("note", ["admitted", ""])
def test_a_change_with_its_side_files_and_other_records_happens_exactly_once(home, fault, note):
    outbox = home.root / "state/outbox/message"

    def step(line, task_id, other_id):
        if not (task := line.find(task_id)).record.rounds.number:
            change = moved(task, GATED, note, round=1) if note else amended(task, "", round=1)
            other = records.load(line.home, other_id)
            change.also, change.files = (changed(other, returns=other.code.returns + 1),), {"outbox/message": b"whole"}
            assert line.ledger.apply(change)

    def send():
        """Like a reader that takes no lock."""
        if outbox.exists():
            sent.append(outbox.read_bytes())
            outbox.unlink()

    for run, line, *ids in at_each_call(home, fault):
        sent = []
        run(lambda line=line, ids=ids: step(line, *ids))
        send()
        step(fresh(home), *ids)
        send()
        assert sent == [b"whole"]
        assert records.load(line.home, ids[1]).code.returns == 1
        assert home.task("t.md").folder == ("2-gated" if note else "1-inbox")
        assert [event["note"] for event in home.journal()] == ["seen", "seen", *[note] * bool(note)]
        assert list(fsck.examine(fresh(home))) == []


@pytest.mark.promise(number=5)
@pytest.mark.parametrize("act", ["move", "delete", "append", "save"])
def test_a_person_wins_at_every_instant_of_a_change(home, act):
    def person():
        path = home.task("t.md").path
        if act in ("append", "save"):
            getattr(stressing, act)(path, "My words.\n")
        else:
            path.unlink() if act == "delete" else path.rename(home.queue("0-held") / "t.md")
        acted.append(act)

    for run, line, task_id, _ in at_each_call(home, person):
        acted = []
        run(lambda line=line, task_id=task_id: line.ledger.apply(moved(line.find(task_id), GATED, "admitted")))
        task = line.find(task_id)
        if not acted:
            continue
        if act == "delete":
            assert (task, len(home.paths())) == (None, 1)
        elif act == "move":
            assert (task.place.folder, task.record.wait_reason, len(home.paths())) == (HELD, "stopped", 2)
        else:
            kept = [name for name in kept_versions(line.home, only_due=False) if check_kept_version(line.home, name)]
            texts = [task.data, *((line.home.swap / name).read_bytes() for name in kept)]
            assert sum(b"My words." in text for text in texts) == 1


def test_a_reader_with_no_lock_never_sees_half_a_record_or_keeps_a_stale_card(home):
    def read():
        assert records.load(line.home, task_id)
        index.look("t.md")

    for run, line, task_id, _ in at_each_call(home, read):
        index = FolderListing(line.home, INBOX)
        run(lambda line=line, task_id=task_id: line.ledger.apply(amended(line.find(task_id), "waits", waiting="quota")))
        assert index.look("t.md").waiting == "quota"


def test_a_change_with_no_note_gives_a_new_file_its_id(home):
    home.drop("t.md", "Request.\n")
    ledger = fresh(home).ledger
    saved = ledger.apply(amended(ledger.read(Place(INBOX, "t.md")), "", round=1))
    assert ledger.read(Place(INBOX, "t.md")).record == saved


def test_a_change_is_refused_once_another_has_come_first(home):
    line, task_id, _ = start_again(home)
    task = line.find(task_id)
    assert line.ledger.apply(amended(task, "", round=1))
    assert line.ledger.apply(moved(task, GATED, "too late")) is None
    assert home.task("t.md").folder == "1-inbox"


def test_a_clash_of_names_replaces_nothing(home):
    line, task_id, _ = start_again(home)
    draft = home.drop("t.md", "A draft.\n", "0-held")
    saved = line.ledger.apply(transitions.hold_unchecked(line.find(task_id), "why?"))
    assert (saved.place, draft.read_text()) == (Place(HELD, f"t-{task_id}.md"), "A draft.\n")


def test_what_a_change_rests_on_is_synced_before_it_and_what_it_did_after_it(home, monkeypatch):
    line, task_id, _ = start_again(home)
    synced = {"1-inbox": set(), "2-gated": set()}
    monkeypatch.setattr(
        os, "fsync", lambda fd: synced[home.task("t.md").folder].add(os.readlink(f"/proc/self/fd/{fd}"))
    )
    line.ledger.apply(moved(line.find(task_id), GATED, "admitted"))
    assert {os.path.splitext(path)[1] for path in synced["1-inbox"]} == {".swap", ".json"}
    journal = next(line.home.journal.iterdir())
    record = records.path_of(line.home, task_id, ended=False)
    assert synced["2-gated"] >= set(map(str, [home.queue("1-inbox"), home.queue("2-gated"), journal, record]))
