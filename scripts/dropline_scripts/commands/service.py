"""`dropline service`: write the units that keep the scheduler and the patrol running. It starts nothing."""

import os
import shlex
import sys
from pathlib import Path

import click

from dropline import config
from dropline.config import Config, tree
from dropline.home import Home
from dropline.patrol import service_units
from dropline.util import fs
from dropline.util.errors import ConfigError
from dropline_scripts.commands.context import say, with_home


@click.command()
@click.option("--for", "manager", type=click.Choice(["systemd", "launchd", "cron"]), help="Default: this system's.")
@click.option("--dir", "folder", type=click.Path(file_okay=False, path_type=Path), help="Write the units here.")
@click.option("--print", "only_print", is_flag=True, help="Print the units, and write nothing.")
@with_home
def service(home: Home, manager: str | None, folder: Path | None, only_print: bool) -> None:
    """Write systemd or launchd units for the scheduler and the patrol."""
    settings = config.load(home.config)
    manager = manager or ("launchd" if sys.platform == "darwin" else "systemd")
    path = os.pathsep.join(dict.fromkeys(filter(os.path.isabs, os.get_exec_path())))
    for text in (str(home.root), sys.executable, path):
        if not text.isprintable():
            raise ConfigError(f"a unit cannot hold the path {text!r}. Rename it, without the special character.")
    crontab = service_units.crontab(home, path, settings.patrol.every)
    if manager == "cron":
        say(crontab)
        if not only_print:
            click.echo(f"{_prepare(home, settings)}{_until_the_next_boot(home)}", err=True)
        return
    units_for = service_units.systemd if manager == "systemd" else service_units.launchd
    files = units_for(home, path, settings.patrol.every)
    if only_print:
        say("\n".join(f"# {name}\n{data.decode()}" for name, data in files.items()))
        return
    usual = _usual_folder(manager)
    paths = [(folder or usual).absolute() / name for name in files]
    for file in paths:
        fs.replace(file, files[file.name])
        say(f"Wrote {file}")
    say(f"\n{_prepare(home, settings)}To start them, now and whenever you log in:")
    say("".join(f"  {step}\n" for step in _steps(manager, paths, is_found=paths[0].parent == usual)))
    say(f"Or, with cron, add these lines with `crontab -e`:\n{crontab}\n{_until_the_next_boot(home)}")


def _until_the_next_boot(home: Home) -> str:
    start = shlex.join(["nohup", *service_units.command(home, "run")])
    return f"Cron starts the scheduler only at boot. To start it now:\n  {start} >/dev/null 2>&1 &"


def _usual_folder(manager: str) -> Path:
    if manager == "launchd":
        return Path.home() / "Library" / "LaunchAgents"
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd" / "user"


def _steps(manager: str, paths: list[Path], *, is_found: bool) -> list[str]:
    if manager == "launchd":
        return [shlex.join(["launchctl", "bootstrap", f"gui/{os.getuid()}", str(path)]) for path in paths]
    return [
        "systemctl --user daemon-reload" if is_found else f"systemctl --user link {shlex.join(map(str, paths))}",
        f"systemctl --user enable --now {paths[0].name} {paths[-1].name}",
        "loginctl enable-linger  # so that they start at boot, and go on after you log out",
    ]


def _prepare(home: Home, settings: Config) -> str:
    """Make the file for secrets, and say which it lacks. Their values are never written for the user."""
    home.create()
    file = service_units.variables_file(home)
    if not file.exists():
        file.touch(mode=0o600)
    needed = {name for repo in settings.repos.values() for name in repo.env} | set(tree.secret_variables(settings))
    written = {row.partition("=")[0].removeprefix("export ").strip() for row in file.read_text("latin-1").split("\n")}
    missing = sorted(needed - written)
    if not missing:
        return ""
    return f"A service does not see your shell's variables. Put NAME=VALUE in {file} for: {', '.join(missing)}\n\n"
