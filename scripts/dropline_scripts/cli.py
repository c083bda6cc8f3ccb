"""The `dropline` command: finds the subcommand, and turns a fault into a sentence and an exit code."""

import importlib
import sys

import click

from dropline.errors import ConfigError, DroplineError, suggest
from dropline.text import one_line
from dropline_prompts import PromptError
from dropline_scripts.commands.context import HOME_HELP, complain

# Each command's module under `commands`, in the order of `--help`.
COMMANDS = {
    "Start here": {"init": "init", "doctor": "doctor", "run": "run", "status": "status", "demo": "demo"},
    "Tasks": {
        "panel": "panel",
        "add": "add",
        **dict.fromkeys(("show", "logs"), "show"),
        **dict.fromkeys(("approve", "reject", "reply", "retry", "stop"), "steer"),
        "edit": "edit",
    },
    "The morning": {"digest": "morning", "review": "review"},
    "Scripts, which `run` starts for you": {
        "fetch": "fetch",
        "gate": "scripts",
        "triage": "triage",
        **dict.fromkeys(("route", "work", "push", "send", "notice", "archive"), "scripts"),
        "schedule": "schedule",
        "notify": "morning",
        "scenario": "scenario",
    },
    "Measure": {"eval": "eval"},
    "Upkeep": {
        "service": "service",
        "patrol": "patrol",
        **dict.fromkeys(("backup", "restore"), "backup"),
        **dict.fromkeys(("pause", "resume"), "pause"),
        "machine": "machine",
        **dict.fromkeys(("fleet", "worker"), "fleet"),
        "cost": "cost",
        "fsck": "fsck",
    },
}
_MODULES = {name: module for group in COMMANDS.values() for name, module in group.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"dropline_scripts.commands.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _MODULES and not args[0].startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f'no command "{one_line(args[0], 60)}". {suggest(args[0], _MODULES)}')
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, names in COMMANDS.items():
            commands = {name: self.get_command(ctx, name) for name in names}
            with formatter.section(heading):
                formatter.write_dl([(name, found.get_short_help_str(100)) for name, found in commands.items() if found])


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--home", metavar="DIR", help=HOME_HELP)
@click.version_option(package_name="dropline")
@click.pass_context
def dropline(context: click.Context, home: str | None) -> None:
    """Drop a file in queues/1-inbox, get a checked commit in 5-done, and move it to 6-approved to push it."""
    context.meta["home"] = home


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        dropline(prog_name="dropline")
    except DroplineError as error:
        complain(error)
        sys.exit(error.exit_code)
    except PromptError as error:
        complain(error)
        sys.exit(ConfigError.exit_code)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
        sys.exit(1)
