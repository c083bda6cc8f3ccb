"""A scenario's file: an optional header, a title and numbered steps."""

import difflib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from dropline.config import Config
from dropline.config.core import scenario_settings
from dropline.home import Home
from dropline.task import header as headers
from dropline.task.header import Header
from dropline.util import limits, names
from dropline.util.errors import BadText, ConfigError, suggest
from dropline.util.text import decode, one_line, outside_code, unix, visible

_KEYS = ("title", "repo", "repository", "tags", "difficulty")
_MOST_BYTES = 256 * limits.KIB
# "1. Do", "1) Do", "(1) Do", "## Step 1: Do", "**1.** Do", "1\. Do" as exporters write it, and "1、做".
_STEP = re.compile(
    r"[\s#>*_\u200b]*+(?:step\s*+\d{1,4}+\b|\(?\d{1,4}+\\?(?:[.):](?!\d)|[、．）]))(?=.*\w)|[\s#*_]*+step\s*+\d", re.I
)


class Scenario(Struct, frozen=True):
    name: str  # its path from the scenarios' folder, without the suffix
    title: str
    repo: str
    text: str  # all that is below the header, as written
    steps: int
    tags: tuple[str, ...] = ()
    difficulty: str = ""


def parse(text: str, name: str, config: Config) -> Scenario:
    """Raises `BadText` with the fix."""
    header, body = headers.split(text)
    unclosed = None if header.entries else headers.unclosed(text)
    if unclosed:
        raise BadText("the header never ends. Add a line `---` after its last key.", unclosed.entries[0].line)
    _reject_misspelt_keys(header)
    lines = [line for line in outside_code(body) if re.search(r"\w", line)]
    steps = sum(bool(_STEP.match(line)) for line in lines)
    if not steps:
        raise BadText("this scenario has no steps. Number what the newcomer should do, as in `1. Install it.`")
    key = "repo" if header.has("repo") else "repository"
    repo = header.word(key) or config.default_repo
    if repo not in config.repos:
        raise BadText(f'no repo "{one_line(repo, 60)}". {suggest(repo, config.repos)}', header.line(key))
    title = header.text("title")
    if not title and not _STEP.match(lines[0]):
        title = lines[0].strip().strip("#")
    tags = tuple(one_line(tag, 60).lower() for tag in header.items("tags") or ())
    difficulty = one_line(header.word("difficulty"), 60).lower()
    title = one_line(title or name.rpartition("/")[2], 120)
    return Scenario(name, title, repo, visible(unix(body)).strip("\n"), steps, tags, difficulty)


def _reject_misspelt_keys(header: Header) -> None:
    """Other keys are the writer's own. A misspelt `repo` would try the wrong product."""
    header.check_colons()
    for entry in header.entries:
        if entry.key not in _KEYS and (near := difflib.get_close_matches(entry.key, _KEYS, n=1, cutoff=0.75)):
            raise BadText(f'unknown key "{one_line(entry.key, 60)}". Did you mean "{near[0]}"?', entry.line)


def load(home: Home, config: Config, given: Sequence[str]) -> list[Scenario]:
    """The scenarios in these files and folders, or else all of the home's. Raises `ConfigError` with every flaw."""
    folder = (home.root / scenario_settings(config).folder).resolve()
    found: dict[str, Scenario] = {}
    problems = []
    for word in given or [str(folder)]:
        places = [Path(word), folder / word, folder / f"{word}.md"]
        place = next(filter(os.path.exists, places), None)
        if not place:
            problems.append(f"{word}: no such file or folder. Name a scenario, or put some in {folder}.")
            continue
        paths = list(_files_in(place))
        if not paths:
            problems.append(f"{word}: this folder holds no scenario. Add a .md file with numbered steps.")
        for path in paths:
            name = _name_of(path, (folder, home.root))
            try:
                scenario = parse(_read(path), name, config)
            except BadText as error:
                problems.append(error.at(str(path)))
                continue
            if found.setdefault(name, scenario) != scenario:
                problems.append(f'{path}: another file is the scenario "{name}" too. Rename one of them.')
    if problems:
        raise ConfigError("\n".join([*problems, "Nothing was run."]))
    return list(found.values())


def _files_in(place: Path) -> Iterator[Path]:
    if not place.is_dir():
        yield place
        return
    for path in sorted(place.rglob("*")):
        is_hidden = any(map(names.is_temporary, path.relative_to(place).parts))
        is_scenario = path.suffix.lower() in (".md", ".markdown") and path.stem.lower() != "readme"
        if is_scenario and not is_hidden and not path.name.endswith(".issues.md") and path.is_file():
            yield path


def _name_of(path: Path, roots: Sequence[Path]) -> str:
    """Elsewhere only its own folder counts, because the name may end up in a public pull request."""
    whole = path.parent.resolve() / path.stem
    root = next(filter(whole.is_relative_to, roots), whole.parent.parent)
    return one_line(str(whole.relative_to(root)), 1000)


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise BadText(f"it cannot be read ({error.strerror}). Change its owner or its mode.") from None
    if len(data) > _MOST_BYTES:
        raise BadText(f"the file is larger than {_MOST_BYTES // limits.KIB} KiB. Split it.")
    return decode(data)
