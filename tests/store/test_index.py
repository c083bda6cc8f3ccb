"""The indexes that are made from the records."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from dropline.home import Home
from dropline.store.index import SecondaryIndex, discard_all
from dropline.util import fs

ON_RECORD = [("a", b"one"), ("b", b"two"), ("a", b"three")]


@pytest.mark.promise(number=2)
def test_an_index_that_was_cut_short_deleted_or_only_partly_written_is_filled_again(tmp_path):
    home = Home(tmp_path)

    def crashing():
        yield ON_RECORD[0]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        SecondaryIndex(home, "test", crashing).ensure()
    index = SecondaryIndex(home, "test", lambda: ON_RECORD)
    assert (index.has("b"), set(index.lines("a")), index.ensure()) == (True, {b"one", b"three"}, False)

    discard_all(home)
    fs.write(home.indexes / "test" / "c", b"")  # as the ledger does with a side file
    with ThreadPoolExecutor(4) as pool:
        assert [sorted(keys) for keys in pool.map(lambda _: index.listed(), range(4))] == [["a", "b", "c"]] * 4

    index.add("a", b"four")
    index.remove("b")
    assert (index.lines("a", last_bytes=5), index.has("b"), index.lines("b")) == ([b"four"], False, [])
    index.put("a", b"five")
    assert index.lines("a") == [b"five"]
