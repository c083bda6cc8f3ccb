"""`dropline machine add` and `dropline machine check`."""

import os
import sys

import click

from dropline import config as configs
from dropline.config import Config
from dropline.config.core import MACHINE_NAME, machine_problem
from dropline.home import Home
from dropline.machines.entry import save_config, with_entry
from dropline.util.errors import BadText, ConfigError, DroplineError
from dropline.util.text import decode
from dropline_scripts.commands.context import say, typed, with_home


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
    from dropline.machines import client, install

    if path := texts["ssh_config"]:
        texts["ssh_config"] = os.path.abspath(path)
    keys: dict[str, str | int] = {key: typed(texts[key] or "") for key in sorted(texts, key="ssh".__ne__) if texts[key]}
    keys |= {"workers": workers} if workers else {}
    config = configs.load(home.config)
    if is_new := name not in config.machines:
        config = _with_machine(home, name, keys)[0]
    elif changed := [key for key, value in keys.items() if getattr(config.machines[name], key) != value]:
        raise ConfigError(
            f'"{name}" is already in dropline.yaml, with another `{changed[0]}`. Edit it there, or choose another name.'
        )
    home.create()
    if (settings := config.machines[name]).ssh:
        if sys.stdin.isatty():
            install.meet(name, settings)
        if not settings.python:
            say(f"Preparing {settings.folder} on {name}...")
            install.install(name, settings)
    described = client.probe(home, config, name)
    if is_new:  # read again, as preparing may have taken minutes
        save_config(home, _with_machine(home, name, keys)[1])
    say(f"{name} is ready: {described}. Write `machine: {name}` on a task or a repository to use it.")


@machine.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@with_home
def check(home: Home, names: tuple[str, ...]) -> None:
    """Say whether each machine is ready, and what to do if not."""
    from dropline.machines import client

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
