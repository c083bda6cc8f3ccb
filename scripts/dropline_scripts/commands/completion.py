"""`dropline completion`, and what the Tab key offers. It only reads, and offers nothing where there is no home."""

import os
import re
from collections.abc import Callable, Iterable

import click
from click.shell_completion import CompletionItem, get_completion_class

from dropline.home import QUEUES, Folder, Home
from dropline.util.errors import DroplineError

Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]

_VARIABLE = "_DROPLINE_COMPLETE"
# A file's name may be a stranger's, and bash puts what it is offered on the command line unquoted.
_HARMLESS = re.compile(r"\w[\w .+-]*")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, tasks and channels.

    \b
    dropline completion bash >> ~/.bashrc
    dropline completion zsh >> ~/.zshrc
    dropline completion fish >> ~/.config/fish/config.fish
    """
    kind = get_completion_class(shell)
    assert kind, "click has each of these"
    click.echo(kind(context.find_root().command, {}, "dropline", _VARIABLE).source())


def tasks(*folders: Folder) -> Completer:
    """The files in these folders, or in any queue."""
    return _from_home(lambda home: (place.name for folder in folders or QUEUES for place in home.list(folder)))


def configured(section: str) -> Completer:
    """The names under a key of dropline.yaml, such as `channels`."""

    def names(home: Home) -> Iterable[str]:
        from dropline import config  # here, as every command loads this module

        return list(getattr(config.load(home.config), section))

    return _from_home(names)


def agent_kinds(_context: click.Context, _parameter: click.Parameter, begun: str) -> list[CompletionItem]:
    from dropline.config import plugins  # here, as every command loads this module
    from dropline.config.core import AgentSettings

    offered = (name for name in plugins.names(AgentSettings) if name.startswith(begun) and _HARMLESS.fullmatch(name))
    return [CompletionItem(name) for name in offered]


def folders(_context: click.Context, _parameter: click.Parameter, begun: str) -> list[CompletionItem]:
    return [CompletionItem(begun, type="dir")]


def files(_context: click.Context, _parameter: click.Parameter, begun: str) -> list[CompletionItem]:
    return [CompletionItem(begun, type="file")]


def _from_home(names: Callable[[Home], Iterable[str]]) -> Completer:
    def complete(context: click.Context, parameter: click.Parameter, begun: str) -> list[CompletionItem]:
        if "/" in begun:
            return files(context, parameter, begun)
        try:
            found = set(names(Home.find(context.params.get("home") or context.find_root().params.get("home"))))
        except (DroplineError, OSError):
            return []
        offered = sorted(name for name in found if name.startswith(begun) and _HARMLESS.fullmatch(name))
        return [CompletionItem(name.replace(" ", _space())) for name in offered]

    return complete


def _space() -> str:
    """zsh and fish quote for themselves. Click's script for bash does not, and uses up one backslash."""
    if os.environ.get(_VARIABLE) != "bash_complete":
        return " "
    word = os.environ["COMP_WORDS"].split("\n")[int(os.environ["COMP_CWORD"]) :]
    return " " if word and word[0].startswith(("'", '"')) else "\\\\ "
