"""The texts that a proposal may change: the words of a prompt, and the `text` of a triage rule. Nothing else."""

import re
from pathlib import Path

from jinja2 import Environment, TemplateError
from msgspec.structs import replace

from dropline import config, fs, lenient_yaml
from dropline.config import Config, parser
from dropline.errors import BadText, DroplineError, suggest
from dropline.home import Home
from dropline.text import decode, lines_of, one_line, unix, visible
from dropline_prompts import Prompts, names, packaged

_PROMPT, _RULE = "prompts/", "triage.rules."
_LONGEST_RULE = 60  # lines


def targets(home: Home) -> dict[str, str]:
    """Each with its text as it stands. The patrol's own prompts are left out: it does not steer its own judge."""
    source = Prompts(home.prompts).source
    found = {f"{_PROMPT}{name}.md": unix(source(name)) for name in names() if not name.startswith("patrol/")}
    return found | {_RULE + name: rule.text for name, rule in config.load(home.config).triage.rules.items()}


def text_of(home: Home, target: str) -> str:
    if target not in (known := targets(home)):
        raise DroplineError(f'"{one_line(target, 80)}" is not a prompt or a triage rule. {suggest(target, known)}')
    return known[target]


def planned(home: Home, target: str, text: str) -> tuple[Path, bytes | None]:
    """The file to write so that `target` reads `text`, and its bytes, or None to remove it. Raises unless it loads."""
    before = text_of(home, target)
    if not text.strip() or visible(text) != text:
        raise DroplineError("the new text is empty, or holds characters that a diff would not show.")
    if target.startswith(_RULE):
        source = decode(home.config.read_bytes())
        return home.config.resolve(), _with_rule(source, target.removeprefix(_RULE), text, home.root).encode()
    check_template(before, text)
    name = target.removeprefix(_PROMPT)
    return home.prompts / name, None if text == packaged(name.removesuffix(".md")) else text.encode()


def write(home: Home, target: str, text: str) -> None:
    path, data = planned(home, target, text)
    if data is None:
        path.unlink(missing_ok=True)
        return
    fs.replace(path, data, like=path.stat() if path.exists() else None)


def check_template(before: str, after: str) -> None:
    """A template's code runs on the host, where the secrets are. So only the words around it may differ."""

    def code_of(source: str) -> list[tuple[str, str]]:
        return [(kind, value.strip()) for _, kind, value in Environment().lex(source) if kind != "data"]

    try:
        Environment().parse(after)
        if code_of(before) != code_of(after):
            raise DroplineError("it changes the template's code, in curly braces. Only words may change.")
    except TemplateError as error:
        raise DroplineError(f"the template would not load: {error}") from None


def _with_rule(source: str, name: str, text: str, root: Path) -> str:
    """Comments and layout stay. The old value ends where replacing it changes that text and no other setting."""
    was = config.parse(source, root)
    rules = {**was.triage.rules, name: replace(was.triage.rules[name], text=text)}
    wanted = replace(was, triage=replace(was.triage, rules=rules))
    lines, number = lines_of(source), parser.read(source, Config)[1][("triage", "rules", name, "text")] - 1
    above, rest = "".join(lines[:number]), "".join(lines[number:])
    reach = len("".join(lines[number : number + _LONGEST_RULE]))
    ends = [end.start() for end in re.finditer(r"[ \t]+#|\s*[,}]|[ \t]*(?:\r?\n|\Z)", rest[:reach])]
    for key in re.finditer(r"""\btext["']?\s*:[ \t]*""", lines[number]):
        for end in (end for end in ends if end >= key.end()):
            edited = f"{above}{rest[: key.end()].rstrip()} {lenient_yaml.scalar([text])[1:-1]}{rest[end:]}"
            try:
                if config.parse(edited, root) == wanted:
                    return edited
            except BadText:
                continue
    raise DroplineError(f"the text of {name} cannot be changed alone in dropline.yaml. Write it out in the rule.")
