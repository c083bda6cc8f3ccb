"""A home for one evaluation: the user's models, agent, prompts and budget around the packaged repository."""

import json
from pathlib import Path
from typing import Any

import msgspec

from dropline import git
from dropline.config import Config, tree
from dropline.config.core import Command
from dropline.home import Home
from dropline.llm import accounts
from dropline.store.store import Store
from dropline.util import fs
from dropline_scripts.evaluation import suite
from dropline_scripts.evaluation.suite import Project, Suite

REPO, AGENT = "shed", "default"
_BORROWED = ("models", "budget", "limits", "retries", "backoff", "repairs", "timeout", "sandbox", "watch")


def make_home(root: Path, own: Home, config: Config, agent: str, chosen: Suite) -> Store:
    home = Home(root / "home")
    home.create()
    _make_repository(root / REPO, chosen.project)
    settings = _settings(own, config, agent, chosen)
    fs.write(home.config, json.dumps(settings, indent=2, ensure_ascii=False).encode())
    home.prompts.symlink_to(own.prompts)
    # One account for both homes, or each evaluation would get a fresh day's budget and hide what it spent.
    with accounts.lock(own):
        accounts.folder_of(home).symlink_to(accounts.folder_of(own))
    return Store(home, "eval")


def _settings(own: Home, config: Config, agent: str, chosen: Suite) -> dict[str, Any]:
    """It has no channel and no remote but the packaged repository, so nothing can leave it."""
    usual = config.repos[config.default_repo]
    repo = {
        "url": f"../{REPO}",
        "base": "main",
        "verify": chosen.project.verify,
        "protected": chosen.project.protected,
        "hide": [str(suite.FOLDER), str(own.root), *tree.secret_files(config), *map(str, usual.hide)],
        # An agent may need these to reach its own tools and provider.
        **{key: _plain(getattr(usual, key)) for key in ("read", "env", "network")},
    }
    return {
        "repos": {REPO: repo},
        "agents": {AGENT: {key: value for key, value in _plain(config.agents[agent]).items() if value != ""}},
        "triage": {"rules": chosen.rules, "threshold": _plain(config.triage.threshold)},
        **{key: _plain(getattr(config, key)) for key in _BORROWED},
    }


def _plain(settings: object) -> Any:
    def as_base(value: object) -> object:
        if isinstance(value, Command):
            return list(value)
        return float(value) if isinstance(value, float) else str(value)

    return msgspec.to_builtins(settings, enc_hook=as_base)


def _make_repository(folder: Path, project: Project) -> None:
    for name, text in project.files.items():
        fs.write(folder / name, text.encode(errors="surrogateescape"))
    identity = ("-c", "user.name=Dropline", "-c", "user.email=dropline@localhost")
    for words in (("init", "-q", "-b", "main"), ("add", "-A"), (*identity, "commit", "-q", "-m", "Keep the books")):
        git.local(folder / ".git", *words, env={"GIT_WORK_TREE": str(folder)})
