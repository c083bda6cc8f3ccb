"""Load dropline.yaml, and load it again when it changes."""

import os
import re
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from dropline.config import checks, plugins, tree
from dropline.config.core import AgentSettings, Config, learnt_folder
from dropline.config.values import absolute_path
from dropline.util import limits
from dropline.util.errors import BadText, ConfigError
from dropline.util.text import decode


def load(path: Path) -> Config:
    try:
        with path.open("rb") as file:
            data = file.read(limits.CONFIG_BYTES + 1)
        if len(data) > limits.CONFIG_BYTES:
            raise BadText(f"the file is larger than {limits.CONFIG_BYTES // limits.MIB} MiB. Shorten it.")
        return _with_state(parse(decode(data), path.parent), path.parent)
    except BadText as error:
        raise ConfigError(error.at(path.name)) from None
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}. `dropline init` writes one.") from None


def parse(text: str, home: Path) -> Config:
    """Paths come back absolute: a relative one is taken from the home."""
    from dropline.config import parser  # loads PyYAML, which the far side of a machine does not have

    config, lines = parser.read(text, Config)
    if "default" not in config.agents and (not config.agents or "worker" in config.models):
        config = replace(config, agents={"default": plugins.load(AgentSettings, "builtin")(), **config.agents})
    default_repo = next(iter(config.repos), "")
    channels = {name: replace(each, repo=each.repo or default_repo) for name, each in config.channels.items()}
    config = replace(config, channels=channels)
    for key, problem in chain(checks.problems(config), tree.problems(config)):
        raise BadText(f"{'.'.join(key)}: {problem}", lines.get(key))
    return _anchored(config, home)


def _with_state(config: Config, home: Path) -> Config:
    return replace(config, channels={name: each.with_state(home, name) for name, each in config.channels.items()})


def is_local(url: str) -> bool:
    """Git reads `host:path` as SSH unless a slash comes before the colon."""
    return not re.match(r"[^/]*:", url)


def _anchored(config: Config, home: Path) -> Config:
    repos = {
        name: replace(repo, url=absolute_path(repo.url, home)) if is_local(repo.url) else repo
        for name, repo in config.repos.items()
    }
    whole: Config = tree.anchored(replace(config, repos=repos), home)
    return whole


class LiveConfig:
    """The last good configuration, and what is wrong with the file if it has been broken since."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._learnt = learnt_folder(path.parent)
        self._signature = self._file_signature()
        self.current = load(path)
        self.problem = ""

    def refresh(self) -> bool:
        """Whether the file has changed since the last look."""
        signature = self._file_signature()
        if signature == self._signature:
            return False
        self._signature = signature
        try:
            self.current, self.problem = load(self.path), ""
        except ConfigError as error:
            self.problem = str(error)
        return True

    def _file_signature(self) -> tuple[int, ...]:
        signature: list[int] = []
        for path in (self.path, self._learnt):
            try:
                status = os.stat(path)
            except OSError:
                continue
            signature += (status.st_ino, status.st_ctime_ns, status.st_size)
        return tuple(signature)
