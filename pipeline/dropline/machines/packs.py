"""Send a machine the objects that its cache lacks. It never reaches the repository's remote, and needs no key."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress

from dropline.machines import messages as m
from dropline.machines.session import Session
from dropline.workspace import git, process
from dropline.workspace.mirror import Mirror

_MOST_TAG_BYTES = 1_500_000  # a request must fit into one message


def supply(session: Session, mirror: Mirror, wanted: Sequence[str], *, is_doubted: bool) -> None:
    files = {}
    for name in ("shallow", "tags"):
        with suppress(FileNotFoundError):
            data = (mirror.path / name).read_bytes()
            files[name] = data[: data.rfind(b"\n", 0, _MOST_TAG_BYTES) + 1]
    tags = [row.partition(b" ")[0].decode() for row in files.get("tags", b"").splitlines()]
    wanted = list(dict.fromkeys([*wanted, *tags]))
    with session.ask(m.Objects(mirror.path.name, wanted, files, is_doubted)) as channel:
        there = set(session.expect(channel, m.Ids).ids)
        if lacking := [name for name in wanted if name not in there]:
            asked = "".join(f"{name}\n" for name in there).encode()
            rows = git.word(git.local(mirror.path, "cat-file", "--batch-check=%(objectname)", stdin=asked)).split("\n")
            revisions = [*lacking, *(f"^{row}" for row in rows if row in there)]
            # Through a file, so that the time allowed for git does not depend on the speed of the line.
            with tempfile.TemporaryFile(dir=mirror.path) as pack:
                packed = process.run(
                    [git.program(), "pack-objects", "-q", "--revs", "--delta-base-offset", "--stdout"],
                    env={**git.ISOLATED, "GIT_DIR": str(mirror.path)},
                    cwd="/",
                    stdin="".join(f"{revision}\n" for revision in revisions).encode(),
                    timeout=1800,
                    apart=True,
                    on_stdout=pack.write,
                    most=1 << 60,
                )
                if not packed.ok:
                    raise git.failure("git pack-objects", packed)
                pack.flush()
                os.lseek(pack.fileno(), 0, os.SEEK_SET)
                m.pour_in(channel, pack.fileno())
        session.expect(channel, m.Done)
