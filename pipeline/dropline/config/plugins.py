"""From the `kind` of a channel or an agent to its class.

A built-in kind is listed here. An installed package names a module with one such class in the entry point group
`dropline.channels` or `dropline.agents`. Only a kind that is asked for is imported.
"""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

from msgspec import Struct

from dropline.util.errors import suggest
from dropline.util.text import one_line

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

# These names are public: installed packages have them in their metadata.
AGENTS_GROUP = "dropline.agents"
CHANNELS_GROUP = "dropline.channels"
_GROUP_OF_FAMILY = {"AgentSettings": AGENTS_GROUP, "ChannelSettings": CHANNELS_GROUP}

BUILT_IN_AGENTS = {
    "acp": "dropline.agents.acp:AcpAgent",
    "builtin": "dropline.agents.builtin:BuiltinAgent",
    "claude": "dropline.agents.claude:ClaudeAgent",
    "codex": "dropline.agents.codex:CodexAgent",
    "command": "dropline.agents.command:CommandAgent",
    "opencode": "dropline.agents.opencode:OpenCodeAgent",
}
BUILT_IN_CHANNELS = {
    "calendar": "dropline.channels.calendar.channel:CalendarChannel",
    "feishu": "dropline.channels.chat.channel:FeishuChannel",
    "files": "dropline.channels.files:FilesChannel",
    "gitea": "dropline.channels.forges.gitea:GiteaChannel",
    "github": "dropline.channels.forges.github:GitHubChannel",
    "gitlab": "dropline.channels.forges.gitlab:GitLabChannel",
    "mail": "dropline.channels.mail.channel:MailChannel",
    "slack": "dropline.channels.chat.channel:SlackChannel",
}


class Kinded(Struct, frozen=True, kw_only=True):
    """Settings whose `kind` says which other keys they have. Each direct subclass is the base of a family."""

    kind: str


Settings = TypeVar("Settings", bound=Kinded)


def is_family(settings: object) -> bool:
    return Kinded in getattr(settings, "__bases__", ())


def names(family: type[Kinded]) -> list[str]:
    return sorted({*_built_in(family), *_installed(family).names})


def every(family: type[Settings]) -> dict[str, type[Settings]]:
    """The built-in kinds. For an installed package's, `load` each of `names`."""
    return {name: load(family, name) for name in _built_in(family)}


def load(family: type[Settings], name: str) -> type[Settings]:
    """Raises ValueError, in words for the operator."""
    target = _built_in(family).get(name) or _installed_module(family, name)
    module, _, class_name = target.partition(":")
    try:
        defined = vars(import_module(module))
    except Exception as error:
        raise ValueError(f'the kind "{name}" cannot be loaded from {module} ({one_line(repr(error))}).') from None
    if class_name:
        return cast(type[Settings], defined[class_name])
    found = [
        each
        for key, each in defined.items()
        if isinstance(each, type) and issubclass(each, family) and each.__module__ == module and key[0] != "_"
    ]
    if len(found) != 1:
        raise ValueError(f"{module} must define one kind of {_group(family)}, and defines {len(found)}.")
    for key in found[0].__struct_fields__:
        if any(hasattr(base, key) and key not in getattr(base, "__struct_fields__", ()) for base in found[0].mro()):
            raise ValueError(f'{module} has a key "{key}", a name that Dropline uses itself. Rename the key.')
    return found[0]


def _group(family: type[Kinded]) -> str:
    return _GROUP_OF_FAMILY[family.__name__]


def _built_in(family: type[Kinded]) -> dict[str, str]:
    return BUILT_IN_AGENTS if _group(family) == AGENTS_GROUP else BUILT_IN_CHANNELS


def _installed(family: type[Kinded]) -> "EntryPoints":
    from importlib.metadata import entry_points  # slow to import, and most homes use only built-in kinds

    return entry_points(group=_group(family))


def _installed_module(family: type[Kinded], name: str) -> str:
    modules = sorted({point.module for point in _installed(family).select(name=name)})
    if not modules:
        raise ValueError(f'"{one_line(name, 60)}" is not a choice. {suggest(name, names(family))}')
    if len(modules) > 1:
        raise ValueError(f'{" and ".join(modules)} each offer the kind "{name}". Uninstall all but one.')
    # Finding a top-level name runs none of its code.
    spec = find_spec(modules[0].partition(".")[0])
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    for place in places:
        if place and _is_in_a_homes_state(Path(place).resolve()):
            raise ValueError(f'the kind "{name}" lies in {place}, where agents write. Install a copy that you trust.')
    return modules[0]


def _is_in_a_homes_state(path: Path) -> bool:
    return any(folder.name == "state" and (folder.parent / "dropline.yaml").exists() for folder in path.parents)
