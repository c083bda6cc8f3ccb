"""A path in dropline.yaml."""

import os
from pathlib import Path


class HomePath(str):
    """Written relative to the home or with `~`, and absolute once loaded."""


def anchored(path: str, home: Path) -> str:
    return os.path.normpath(home / os.path.expanduser(path))
