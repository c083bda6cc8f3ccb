"""No command, option, configuration key, route or Python name that a release had is ever taken away.

Before a release, `python tests/test_public_surface.py` adds the new ones to tests/formats/public.txt.
"""

import re
import typing

import click
import msgspec

from dropline import config, kinds
from dropline_scripts import cli
from pages import ROOT, named, text_of

RELEASED = ROOT / "tests/formats/public.txt"


def commands(command, path="command dropline"):
    yield path
    options = (each for each in command.params if isinstance(each, click.Option) and not each.hidden)
    yield from (f"{path} {spelling}" for option in options for spelling in (*option.opts, *option.secondary_opts))
    context = click.Context(command)
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from commands(command.get_command(context, name), f"{path} {name}")


def keys(kind, path="key "):
    if kinds.is_family(kind):
        for name, each in kinds.every(kind).items():
            yield from keys(each, f"{path}({name}).")
    elif isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        for field in msgspec.structs.fields(kind):
            yield path + field.encode_name
            yield from keys(field.type, f"{path}{field.encode_name}.")
    elif typing.get_origin(kind) is typing.Literal:
        yield from (f"{path.removesuffix('.')}: {word}" for word in typing.get_args(kind))
    else:
        for inner in typing.get_args(kind):
            yield from keys(inner, path)


def surface():
    routes = re.findall(r'Route\("([^"{]+)', text_of("pipeline/dropline/panel/app.py"))
    # Another test holds that page to the code. A parameter may be added, so each stands by itself.
    names = [re.findall(r"(?<![=\w])[\w.]+", span) for span in named(text_of("docs/python.md"), "Name")]
    python = [f"python {name} {each}".strip() for name, *parameters in names for each in ("", *parameters)]
    return {*commands(cli.dropline), *keys(config.Config), *(f"route {route}" for route in routes), *python}


def test_all_that_was_released_is_still_there():
    released = set(RELEASED.read_text().splitlines())
    assert {line.split()[0] for line in released} == {"command", "key", "route", "python"}
    assert sorted(released - surface()) == []


if __name__ == "__main__":
    RELEASED.write_text("".join(f"{line}\n" for line in sorted({*RELEASED.read_text().splitlines(), *surface()})))
