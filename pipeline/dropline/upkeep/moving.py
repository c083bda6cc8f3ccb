"""A home that has been copied or mounted at another path: what names the old one is put right."""

import os
from contextlib import suppress

from msgspec.structs import replace

from dropline import fs
from dropline.config import Config, is_local, load
from dropline.home import Home
from dropline.running import presence
from dropline.store import journal


def settle_in(home: Home) -> None:
    """Not under a running scheduler: that is one home seen by two paths, as from outside its container."""
    note, before = home.state / "root", ""
    with suppress(FileNotFoundError):
        before = os.fsdecode(note.read_bytes())
    if before == str(home.root) or presence.holder(home):
        return
    if before:
        renamed = _rename_mirrors(home, load(home.config), before)
        for link in (workspace / "objects" for workspace in home.workspaces.glob("*")):
            if link.is_symlink():
                name = link.readlink().parent.name
                link.unlink()
                link.symlink_to(home.mirrors / renamed.get(name, name) / "objects")
        journal.remark(home, "run", f"the home has moved here from {before}")
    home.state.mkdir(mode=0o700, exist_ok=True)
    fs.replace(note, os.fsencode(home.root))


def _rename_mirrors(home: Home, config: Config, before: str) -> dict[str, str]:
    """A mirror is named for its remote, and a remote written relative to the home has moved with it."""
    from dropline.workspace.mirror import Mirror  # here, since every command passes through this module

    renamed = {}
    for name, repo in config.repos.items():
        if is_local(repo.url):
            url = os.path.normpath(os.path.join(before, os.path.relpath(repo.url, home.root)))
            old, new = Mirror(home, name, replace(repo, url=url)).path, Mirror(home, name, repo).path
            renamed[old.name] = new.name
            if old.exists() and not new.exists():
                old.rename(new)
    return {old: new for old, new in renamed.items() if not (home.mirrors / old).exists()}
