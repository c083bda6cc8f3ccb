"""`dropline machine add` and `dropline machine check`, and writing a new machine into dropline.yaml."""

import json
import os
import re
import sys
from collections.abc import Mapping

import click

from dropline import config as configs
from dropline.config import Config
from dropline.config.core import MACHINE_NAME, machine_problem
from dropline.home import Home
from dropline.machines import client, transports
from dropline.util import fs
from dropline.util.errors import BadText, ConfigError, DroplineError
from dropline.util.text import decode, lines_of
from dropline_scripts.commands.context import say, typed, with_home

_SECTION = re.compile(r"[\"']?machines[\"']?\s*:\s*(?P<value>[^#]*?)\s*(?P<comment>#[^\r\n]*)?\s*", re.IGNORECASE)
_INDENTED = re.compile(r"([ \t]+)[^\s#]")


@click.group()
def machine() -> None:
    """Add another machine to work on, or check one."""


@machine.command()
@click.argument("name")
@click.argument("ssh", required=False)
@click.option("--ssh-config", type=click.Path(exists=True, dir_okay=False), help="Default: your own SSH config.")
@click.option("--folder", metavar="PATH", help="Where it keeps its files. Default: ~/.local/share/dropline")
@click.option("--python", metavar="PATH", help="A Python there in which Dropline is installed; nothing is installed.")
@click.option("--workers", type=click.IntRange(min=1), help="How many tickets it works on at once. Default: 2")
@click.option("--sandbox", type=click.Choice(["auto", "none"]), help="none gives agents all your rights there.")
@with_home
def add(home: Home, name: str, workers: int | None, **texts: str | None) -> None:
    """Install the far side over SSH, try it, and write it into dropline.yaml.

    SSH is a Host from your SSH config, USER@HOST or ssh://USER@HOST:PORT. Without it, a listed one is prepared anew.
    """
    path = texts["ssh_config"]
    if path:
        texts["ssh_config"] = os.path.abspath(path)
    keys: dict[str, str | int] = {}
    for key in ("ssh", *texts):  # so that `ssh` is written first
        text = texts[key]
        if text:
            keys[key] = typed(text)
    if workers:
        keys["workers"] = workers
    config = configs.load(home.config)
    is_new = name not in config.machines
    if is_new:
        config = _with_machine(home, name, keys)[0]
    changed = [key for key, value in keys.items() if getattr(config.machines[name], key) != value]
    if changed and not is_new:
        raise ConfigError(
            f'"{name}" is already in dropline.yaml, with another `{changed[0]}`. Edit it there, or choose another name.'
        )
    home.create()
    settings = config.machines[name]
    if settings.ssh:
        if sys.stdin.isatty():
            transports.confirm_host_key(name, settings)
        if not settings.python:
            say(f"Preparing {settings.folder} on {name}...")
            transports.install(name, settings)
    described = client.probe(home, config, name)
    if is_new:  # read again, as preparing may have taken minutes
        save_config(home, _with_machine(home, name, keys)[1])
    say(f"{name} is ready: {described}. Write `machine: {name}` on a task or a repository to use it.")


@machine.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@with_home
def check(home: Home, names: tuple[str, ...]) -> None:
    """Say whether each machine is ready, and what to do if not."""
    config, failures = configs.load(home.config), 0
    for name in names:
        if name not in config.machines:
            raise ConfigError(machine_problem(name, config) or "`dropline doctor` checks this machine.")
    if not config.machines:
        say("No machine is configured. `dropline machine add NAME USER@HOST` adds one.")
    home.create()
    for name in names or config.machines:
        try:
            say(f"ok    machine {name}: {client.probe(home, config, name)}", "green")
        except DroplineError as error:
            say(f"FAIL  {error}", "red")
            failures += 1
    sys.exit(bool(failures))


def _with_machine(home: Home, name: str, keys: dict[str, str | int]) -> tuple[Config, str]:
    if not MACHINE_NAME.fullmatch(name):
        raise ConfigError(
            "a machine's name has letters, digits, dots and dashes: `dropline machine add NAME USER@HOST`."
        )
    if "ssh" not in keys:
        raise ConfigError(f"say how to reach it: `dropline machine add {name} USER@HOST`.")
    text = with_entry(decode(home.config.read_bytes()), name, keys)
    try:
        return configs.parse(text, home.root), text
    except BadText as error:
        raise ConfigError(f"nothing was added: {error}") from None


def with_entry(text: str, name: str, keys: Mapping[str, object]) -> str:
    """The text of dropline.yaml with one more machine. The rest of it stays as it is."""
    pairs = ", ".join(f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items())
    entry = f"{name}: {{{pairs}}}"
    ending = "\r\n" if "\r\n" in text else "\n"
    lines = lines_of(text if text.endswith(("\n", "\r")) else text + ending)
    found = next(((at, match) for at, line in enumerate(lines) if (match := _SECTION.fullmatch(line))), None)
    if not found:
        at = max((n + 1 for n, line in enumerate(lines) if line.strip() not in ("", "---", "...", "```")), default=0)
        lines.insert(at, f"machines:{ending}")
    elif found[1]["value"] in ("", "{}", "~", "null"):
        at = found[0]
        if found[1]["value"]:
            lines[at] = f"machines: {found[1]['comment'] or ''}".rstrip() + ending
    else:
        raise ConfigError(f"dropline.yaml, line {found[0] + 1}: add `{entry}` there, then run this command again.")
    indents = (match[1] for line in (*lines[at:], *lines) if (match := _INDENTED.match(line)))
    lines.insert(at + 1, f"{next(indents, '  ')}{entry}{ending}")
    return "".join(lines)


def save_config(home: Home, text: str) -> None:
    """Through a link, if dropline.yaml is one, and with the mode and owner that it had."""
    target = home.config.resolve()
    fs.replace(target, text.encode(), like=target.stat())
