"""The docs cover what the code has."""

import re
import typing
from pathlib import Path

import click
import msgspec

from dropline import config, kinds
from dropline_scripts import cli

ROOT = Path(__file__).parent.parent


def keys_of(kind):
    if kinds.is_family(kind):
        for each in kinds.every(kind).values():
            yield from keys_of(each)
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        for field in msgspec.structs.fields(kind):
            yield field.name
            yield from keys_of(field.type)
    for inner in typing.get_args(kind):
        yield from keys_of(inner)


def test_every_command_and_option_is_documented():
    rows = re.findall(r"(?m)^\| `(\w+)(.*)", (ROOT / "docs/commands.md").read_text())
    context = click.Context(cli.dropline)
    for name in cli.dropline.list_commands(context):
        described = " ".join(rest for command, rest in rows if command == name)
        assert described, name
        for option in cli.dropline.get_command(context, name).params:
            if isinstance(option, click.Option) and "--home" not in option.opts:
                assert any(spelling in described for spelling in option.opts), (name, option.opts)


def test_every_configuration_key_is_documented():
    manual = "\n".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    tables = re.findall(r"(?m)^\| (?:Key|Setting)s?\b.*\n(?:\|.*\n)+", manual)
    first_cells = " ".join(re.findall(r"(?m)^\| (.*?) \|", "".join(tables)))
    keys = set(keys_of(config.Config))
    assert {"workers", "verify", "cached"} <= keys
    assert keys - set(re.findall(r"\w+", first_cells)) == set()


def test_the_example_configuration_is_valid(tmp_path):
    example = re.search(r"(?s)```yaml\n(.*?)```", (ROOT / "docs/configuration.md").read_text())
    assert config.parse(example[1], tmp_path).default_repo == "app"


def test_the_readme_links_to_every_page_and_to_nothing_missing():
    linked = set(re.findall(r"\]\((docs/[\w.-]+)", (ROOT / "README.md").read_text()))
    assert linked == {f"docs/{page.name}" for page in ROOT.glob("docs/*.*")}


def test_each_promise_has_a_test_that_names_it():
    promised = set(re.findall(r"(?m)^\| (\d+) \|", (ROOT / "docs/promises.md").read_text()))
    tests = "".join(path.read_text() for path in ROOT.glob("tests/test_*.py"))
    assert len(promised) == 11
    assert set(re.findall(r"mark\.promise\(number=(\d+)\)", tests)) == promised
