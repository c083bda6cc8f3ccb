"""Follow a check's command through the base's Makefile, package scripts and shell scripts, to learn what it starts."""

import json
import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

Read = Callable[[str], str]  # a file of the base, or nothing

_WORD = re.compile(r"[\w:@.-]*\w")
_STARTED = re.compile(
    r"""(?mx)
    (?: (?: ^ | [;&|(] ) [ \t]* [@+-]? (?: \w+=\S* [ \t]+ )* (?= [\w.-]*/ )
      | (?: ^ | [\s;&|(/@] ) (?: (?:ba|z)?sh | source | \. | python[\d.]* | node | ruby | perl | go\ run | -?include )
        [ \t]+ (?: -(?!m\b|c\b|e\ ["'])\S+ [ \t]+ )*
    ) ["']? ( [\w./-]+ )"""
)
_RULE = re.compile(r"(?m)^([^\s:=#][^:=\n]*):(?!=)(.*(?:\n(?:\t.*|[ \t]*|#.*)$)*)")
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_TASK_FILES = {"just": "justfile", "tox": "tox.ini", "nox": "noxfile.py", "task": "Taskfile.yml", "rake": "Rakefile"}
_PACKAGE_MANAGERS = {"npm", "pnpm", "yarn", "bun", "run-s", "run-p", "npm-run-all"}
_MOST_FILES = 20


@dataclass
class Recipe:
    words: set[str] = field(default_factory=set)  # the tools, targets and file names that it mentions
    package_scripts: set[str] = field(default_factory=set)
    started: set[str] = field(default_factory=set)  # the files that it runs


def follow(command: str, read: Read) -> Recipe:
    recipe = Recipe()
    folders = ["", *re.findall(r"(?:\bcd|\s-C|--prefix)[ =]+([\w./-]+)", command)]
    seen: set[str] = set()
    pending = [(command, False)]
    while pending:
        text, is_script = pending.pop()
        if text in seen:
            continue
        seen.add(text)
        words = set(_WORD.findall(text))
        recipe.words |= words
        for folder in folders:

            def read_here(name: str, folder: str = folder) -> str:
                return read(posixpath.normpath(posixpath.join(folder, name)))

            pending += [(each, False) for each in _tasks(text, words, read_here, recipe)]
            for name in _STARTED.findall(text):
                is_shell = name.endswith((".sh", ".bash", ".mk"))
                # What else a script starts is most often the product.
                if (is_shell or not is_script) and len(recipe.started) < _MOST_FILES * len(folders):
                    recipe.started.add(posixpath.normpath(posixpath.join(folder, name)))
                    script = read_here(name) if is_shell or "." not in posixpath.basename(name) else ""
                    if is_shell or re.match(r"#!.*sh\b", script):
                        pending.append((script, True))
    return recipe


def _tasks(text: str, words: set[str], read: Read, recipe: Recipe) -> Iterator[str]:
    """The commands behind the targets and scripts that a text names."""
    if words & {"make", "gmake"}:
        yield from _make_rules(next(filter(None, map(read, _MAKEFILES)), ""), words)
    for tool in words.intersection(_TASK_FILES):
        recipe.words |= set(_WORD.findall(read(_TASK_FILES[tool])))
    if words & _PACKAGE_MANAGERS:
        named = words | {"test"} if re.search(r"npm\s+(t|tst)\b", text) else words
        scripts = _package_scripts(read("package.json"))
        prefixes = tuple(re.findall(r"([\w-]+:)\*", text))
        for name in scripts:
            if name in named or name.startswith(prefixes):
                around = (f"pre{name}", name, f"post{name}")
                recipe.package_scripts.update(around)
                yield from (str(scripts[each]) for each in around if each in scripts)


def _make_rules(makefile: str, words: set[str]) -> Iterator[str]:
    makefile = makefile.replace("\\\n", " ")
    rules = [(set(targets.split()), body) for targets, body in _RULE.findall(makefile) if not targets.startswith(".")]
    yield _RULE.sub("", makefile)  # its variables and includes
    wanted = set(words)
    if rules and not any(targets & wanted for targets, _ in rules):
        wanted |= rules[0][0]
    while reached := [rule for rule in rules if rule[0] & wanted]:
        for rule in reached:
            rules.remove(rule)
            prerequisites, _, commands = rule[1].partition("\n")
            wanted.update(prerequisites.split(), *map(str.split, re.findall(r"\$\(MAKE\)(.*)", commands)))
            yield f"{commands}\n{prerequisites.partition(';')[2]}"


def _package_scripts(manifest: str) -> dict[str, object]:
    try:
        return dict(json.loads(manifest)["scripts"])
    except (ValueError, KeyError, TypeError):
        return {}
