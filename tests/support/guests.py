"""A home whose agent is a guest: one of the real programs, or a stand-in."""

import json
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

KINDS = ("codex", "claude", "opencode", "acp")
KEY = "real-key-that-stays-on-the-host"
PRICE = {"input": 10, "output": 100, "cached": 1}
PINNED = ("@openai/codex@0.177.4", "@anthropic-ai/claude-code@2.1.358", "opencode-ai@1.19.5")
_CACHE = Path(__file__).resolve().parents[2] / ".cache" / "agents"


def install_real():
    """Returns the folder that holds the programs."""
    _CACHE.mkdir(parents=True, exist_ok=True)
    mark = _CACHE / "installed"
    with FileLock(_CACHE / "lock"):
        if not mark.exists() or mark.read_text() != str(PINNED):
            subprocess.run(["npm", "install", "--prefix", _CACHE, "--no-audit", "--no-fund", *PINNED], check=True)
            mark.write_text(str(PINNED))
    return _CACHE / "node_modules" / ".bin"


def install_stand_ins(folder):
    """Laid out as npm does it: links to a package that needs another one beside it."""
    programs, modules = folder / "bin", folder / "lib" / "node_modules"
    for made in (programs, modules / "launcher", modules / "engine"):
        made.mkdir(parents=True)
    (engine := modules / "engine" / "main.py").write_text(Path(__file__).with_name("stand_in.py").read_text())
    (launcher := modules / "launcher" / "cli").write_text(f"#!{sys.executable} -IS\nexec(open('{engine}').read())\n")
    launcher.chmod(0o755)
    for name in ("codex", "claude", "opencode"):
        (programs / name).symlink_to(launcher)
    return programs


def use(home, kind, programs, server, **settings):
    agent = {"kind": kind, **({"run": ["opencode", "acp", "--pure"]} if kind == "acp" else {}), **settings}
    home.env |= {"PATH": f"{programs}:{home.env['PATH']}", "MODEL_KEY": KEY}
    model = {"base_url": server.url, "model": "scripted", "api_key_env": "MODEL_KEY", "price": PRICE}
    home.configure(models={"worker": model}, agents={"default": agent}, retries=0)


def next_round(home, name, notes):
    home.note(name, notes)
    home.move(name, "1-inbox")
    home.run()
    return home.task(name)


def metered(home, name):
    path = home.root / "state" / "usage" / f"{home.task(name)['id']}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()]


def files_holding(text, folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return [path for path in files if text.encode() in path.read_bytes()]
