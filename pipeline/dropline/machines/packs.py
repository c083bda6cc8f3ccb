"""Send a machine the objects that its cache lacks. It never reaches the repository's remote, and needs no key."""

import os
import tempfile
from contextlib import suppress

from dropline.machines import messages as m
from dropline.machines.session import Session
from dropline.workspace import checkout, git, process
from dropline.workspace.mirror import Mirror

_MOST_REF_BYTES = 1_500_000  # a request must fit into one message


def supply(session: Session, mirror: Mirror, *, is_doubted: bool) -> str:
    """Only the remote's branches and tags, since every ticket there can read the cache. Returns the base's tip."""
    files = {}
    for name in ("shallow", checkout.REFS):
        with suppress(FileNotFoundError):
            data = (mirror.path / name).read_bytes()
            files[name] = data[: data.rfind(b"\n", 0, _MOST_REF_BYTES) + 1]
    wanted = list(dict.fromkeys(row.partition(b" ")[0].decode() for row in files.get(checkout.REFS, b"").splitlines()))
    if not wanted:
        raise git.GitError("the mirror has gone")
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
    return wanted[0]
