"""An empty repository, so that a ticket with none gets a workspace like any other."""

import os
from contextlib import suppress

from msgspec.structs import replace

from dropline import fs
from dropline.config import Config, Repo
from dropline.config.core import NO_REPO
from dropline.home import Home
from dropline.workspace import git


def added_to(config: Config, home: Home) -> Config:
    path = home.indexes / "blank.git"
    if not path.exists():
        draft = path.with_suffix(f".{os.getpid()}")
        draft.mkdir(parents=True, exist_ok=True)
        git.local(draft, "init", "-q", "--bare", "--template=")
        commit = "commit refs/heads/main\ncommitter Dropline <dropline@localhost> 0 +0000\ndata 6\nEmpty\n"
        git.local(draft, "fast-import", "--quiet", stdin=commit.encode())
        with suppress(FileExistsError):
            fs.rename_new(draft, path)
        fs.remove_tree(draft)
    return replace(config, repos={**config.repos, NO_REPO: Repo(str(path), base="main")})
