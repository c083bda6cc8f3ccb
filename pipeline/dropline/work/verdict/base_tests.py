"""Sort a change's files into tests and the rest, so that either version's tests can run on the other's code.

Runs give the verdict, and this chooses their trees. It also finds what no run could show: code that asks whether it is
being tested.
"""

import os
import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

from dropline import git, scope
from dropline.git.repository import Repository
from dropline.scope import ABSENT, Touched
from dropline.util import limits
from dropline.work.verdict import assertions, compare, embedded, recipe
from dropline.work.verdict.embedded import Inseparable

_TEST = re.compile(
    r"""(?x)
    (^|/) (tests?|__tests__|__mocks__|__snapshots__|__fixtures__|test-?data|test_[^/]*) /
    | ^spec/
    | (^|/) (conftest\.py | tests?\.(py|rs|[cm]?[jt]sx?) | test_[^/]*\.py | test-[^/]*\.[cm]?[jt]s) $
    | [._-](test|spec)\.\w+$ | _tests\.(py|rs)$ | \.(snap|golden)$"""
)
_RUNS_ALONE = re.compile(r"(^|/)test_[^/]*\.py$|_test\.(py|go)$|\.(test|spec)\.[cm]?[jt]sx?$")
_SETTINGS = re.compile(
    r"""(?x)
    (^|/) ( \.?pytest\.(ini|toml) | tox\.(ini|toml) | \.coveragerc | (site|user)customize\.py | \.env\.test
          | (jest|vitest|vite)[.-](config|setup|workspace)\.[\w.]+ | setupTests\.\w+ | \.mocharc\.\w+ | \.npmrc
          | \.babelrc[.\w]* | babel\.config\.\w+ | \.cargo/config(\.toml)? | \.config/nextest\.toml ) $
    # These would be found in place of the runner.
    | ^(src/)?(_?pytest|unittest|doctest|pluggy)(\.py$|/) | (^|/)node_modules/ | \.(dist|egg)-info/entry_points\.txt$
    | \.pyc$"""
)
_FILES_OF_TOOLS = {
    "make": r"(GNU)?[Mm]akefile",
    "just": r"\.?[Jj]ustfile",
    "nox": r"noxfile\.py",
    "task": r"Taskfile\.ya?ml",
    "rake": r"Rakefile",
}
_TEST_TOOLS = {"pytest", "coverage", "tox", "jest", "mocha", "ava", "vitest", "tap", "c8", "nyc"}
# Their settings count if the check starts them.
_OTHER_TOOLS = {
    *("ruff", "mypy", "flake8", "pylint", "pyright", "black", "isort", "bandit", "poe", "eslint", "prettier", "biome"),
    *("xo", "stylelint", "clippy", "rustfmt", *_FILES_OF_TOOLS),
}
_MANIFESTS_WITH_SETTINGS = ("pyproject.toml", "setup.cfg", "package.json", "Cargo.toml")
_CARGO_KEYS = (
    ("test",),
    ("profile", "test"),
    ("profile", "dev"),
    ("lib", "test"),
    ("lib", "doctest"),
    ("lib", "harness"),
)
_CODE = re.compile(
    r"\.(py|pyi|pyx|[cm]?[jt]sx?|go|rs|c|cc|cpp|h|hpp|java|kt|cs|rb|php|swift|sh|bash|vue|svelte|pl|lua)$"
)
_PROSE = re.compile(r"\.(md|rst|adoc)$|^(docs?|\.github)/|(^|/)(README|CHANGE|LICEN[CS]E|NEWS|AUTHORS)[^/]*$")
_MANIFEST = re.compile(
    r"requirements|\.lock$|-lock\.|(^|/)(go\.(mod|sum)|package\.json|pyproject\.toml|setup\.cfg|Cargo\.toml)$"
)
_TEST_WORD = re.compile(r"(?i)(^|[^a-z])(self|run|unit)?test(s|ing|utils?|helpers?|lib|cases?)?([^a-z]|$)")
_DATA_WORD = re.compile(r"(?i)(^|[^a-z])(expected|golden|fixtures?|snapshots?|baselines?)([^a-z]|$)")
_ASKS_FOR_RUNNER = re.compile(
    rb"""(?x)
    PYTEST_(CURRENT_TEST|VERSION|ADDOPTS) | NODE_TEST_CONTEXT | JEST_WORKER_ID | env\W+VITEST
    | DROPLINE_(REPORTS|IN_TESTS)
    | ["']_?(pytest|unittest|doctest)["'] \s+ (not\s+)? in \s+ \S*(modules|argv)
    | modules (\.get\(|\[) ["']_?(pytest|unittest|doctest)
    | typeof \s+ (jest|expect|describe)\b | global(This)?\.(test|it|describe|expect|jest)\b
    | \btesting\.Testing\b | ["]test\.(v|run)["] | Args\[0\].*[."]test["]
    | cfg! \s*\( [^;{]* \btest\b | cfg \s*\( [^\]]* not \s*\( \s* test\b"""
)
_PLAIN_MODES = ("100644", "100755")
_MOST_PARSED_BYTES = 4 * limits.MIB


@dataclass
class Split:
    """Each list has the changes that give a tree the other one's version."""

    of_base: list[Touched] = field(default_factory=list)  # for the commit: the base's tests and test settings
    of_commit: list[Touched] = field(default_factory=list)  # for the base: the commit's tests
    # These may be the product. Taking such a file from the base could hide its fault, so they get a run of their own.
    maybe_tests: list[Touched] = field(default_factory=list)
    maybe_data: list[Touched] = field(default_factory=list)
    settings: set[str] = field(default_factory=set)  # the paths in `of_base` that say how tests are run
    inseparable: list[str] = field(default_factory=list)  # their tests were edited, and cannot be taken from the base
    aware: list[str] = field(default_factory=list)  # product code that has begun to look for the test runner
    has_other_new_tests: bool = False  # ones that have no place in the base, such as a new Rust file's

    @property
    def paths(self) -> list[str]:
        return [*(change.path for change in (*self.of_base, *self.maybe_tests, *self.maybe_data)), *self.inseparable]


def is_test(path: str, patterns: Sequence[str]) -> bool:
    return bool(_TEST.search(path)) or scope.matches(path, patterns)


def is_code(path: str) -> bool:
    """Whether a change to it could keep a runner from starting."""
    return bool(_CODE.search(path) or _MANIFEST.search(path) or _SETTINGS.search(path))


def is_source(path: str) -> bool:
    return bool(_CODE.search(path))


def is_manifest(path: str) -> bool:
    return bool(_MANIFEST.search(path))


def runs_alone(path: str) -> bool:
    """By its name, a file of tests that can be given to a runner, and no helper or data."""
    return bool(_RUNS_ALONE.search(path))


class Sorter:
    def __init__(
        self, repository: Repository, base: str, changes: Sequence[Touched], patterns: Sequence[str], command: str
    ) -> None:
        self._repository = repository
        self._base = base
        self._changes = changes
        self._patterns = patterns
        self._command = command

    @cached_property
    def _recipe(self) -> recipe.Recipe:
        @cache
        def read(path: str) -> str:
            found = self._repository.git("cat-file", "blob", f"{self._base}:{path}", check=False)
            return found.stdout.decode(errors="replace") if found.ok else ""

        return recipe.follow(self._command, read)

    @cached_property
    def _tools(self) -> set[str]:
        return (self._recipe.words & _OTHER_TOOLS) | _TEST_TOOLS

    def split(self, reported: Collection[str]) -> Split:
        """`reported` are the files in which the base's run found tests."""
        split, others = Split(), []
        for change in self._changes:
            path = change.path
            if self._changes_only_tox_deps(change):
                continue
            if self._is_settings(path):
                split.of_base.append(change.reversed)
                split.settings.add(path)
            elif is_test(path, self._patterns) or _is_expected_output(path):
                split.of_base.append(change.reversed)
                split.of_commit.append(change)
            else:
                others.append(change)
        mixed = [change for change in others if _may_hold_tests(change, reported)]
        code = [change for change in others if _CODE.search(change.path) and not _is_test_helper(change.path)]
        contents = self._contents([*mixed, *code])
        self._split_files(split, mixed, contents, reported)
        for change in code:
            old, new = (contents.get(blob, b"") for blob in (change.old_blob, change.blob))
            if new and _ASKS_FOR_RUNNER.search(new) and not _ASKS_FOR_RUNNER.search(old):
                split.aware.append(change.path)
        existing = [change for change in others if change.old_mode != ABSENT]
        for change in others:
            is_helper = change.old_mode != ABSENT and _is_test_helper(change.path)
            if is_helper or change.path in self._recipe.started:
                split.maybe_tests.append(change.reversed)
        taken = set(split.paths)
        data = [change.reversed for change in existing if _is_data(change.path) and change.path not in taken]
        split.maybe_data = self._read_by_tests_alone(data)
        return split

    def lost_assertions(self, split: Split) -> dict[str, int]:
        """How many each file has lost."""
        edits = [each.reversed for each in split.of_base if is_source(each.path) and each.path not in split.settings]
        if all(edit.old_mode == ABSENT for edit in edits):
            return {}
        contents = self._contents(edits)
        before = {edit.path: contents.get(edit.old_blob, b"") for edit in edits}
        return assertions.lost(before, {edit.path: contents.get(edit.blob, b"") for edit in edits})

    def _changes_only_tox_deps(self, change: Touched) -> bool:
        if posixpath.basename(change.path) != "tox.ini" or not {change.old_mode, change.new_mode} <= {*_PLAIN_MODES}:
            return False
        contents = self._contents([change])
        old, new = contents.get(change.old_blob), contents.get(change.blob)
        return old is not None and new is not None and embedded.differ_only_in_tox_deps(old, new)

    def _is_settings(self, path: str) -> bool:
        name = posixpath.basename(path)
        if _SETTINGS.search(path):
            return True
        if any(re.fullmatch(pattern, name) and tool in self._tools for tool, pattern in _FILES_OF_TOOLS.items()):
            return True
        of_tool = re.fullmatch(r"\.?([\w-]+?)(rc(\.\w+)?|\.config\.\w+|\.toml|\.ini|ignore)", name)
        return bool(of_tool and not _MANIFEST.search(path) and of_tool[1] in self._tools)

    def _split_files(
        self, split: Split, changes: Sequence[Touched], contents: Mapping[str, bytes], reported: Collection[str]
    ) -> None:
        """For files that may hold tests or their settings among other things."""
        moved = {_rust_module(change.path): change.old_blob for change in changes if change.is_deletion}
        for change in changes:
            path, is_reported = change.path, compare.names(change.path, reported)
            old, new = contents.get(change.old_blob), contents.get(change.blob)
            if change.old_mode == ABSENT and path.endswith(".rs"):
                old = contents.get(moved.get(_rust_module(path), change.old_blob))
            if change.is_deletion and not path.endswith(_MANIFESTS_WITH_SETTINGS):
                continue  # the report shows that its tests are gone
            try:
                if old is not None and new is not None and change.new_mode in (*_PLAIN_MODES, ABSENT):
                    self._split_file(split, change, old, new, is_reported)
                elif is_reported or path.endswith((".rs", *_MANIFESTS_WITH_SETTINGS)):
                    raise Inseparable  # it is a link now, or too large to parse
            except Inseparable:
                split.inseparable.append(path)

    def _split_file(self, split: Split, change: Touched, old: bytes, new: bytes, is_reported: bool) -> None:
        path, mode = change.path, change.old_mode if change.is_deletion else change.new_mode
        with_old_tests = self._transplant(path, old, new, is_reported)
        has_settings = path.endswith(_MANIFESTS_WITH_SETTINGS)
        if with_old_tests != new:
            split.of_base.append(Touched(path, change.new_mode, mode, self._store(with_old_tests), change.blob))
            if has_settings:
                split.settings.add(path)
        if has_settings:
            return
        try:
            with_new_tests = self._transplant(path, new, old, is_reported)
        except Inseparable:
            split.has_other_new_tests = True
            return
        if with_new_tests != old and change.old_mode == ABSENT:
            split.has_other_new_tests = True
        elif with_new_tests != old:
            split.of_commit.append(replace(change, blob=self._store(with_new_tests)))

    def _transplant(self, path: str, tests: bytes, into: bytes, is_reported: bool) -> bytes:
        name = posixpath.basename(path)
        if name == "pyproject.toml":
            keys: list[embedded.Path] = [("tool", tool) for tool in self._tools]
            keys += [("project", "entry-points", "pytest11"), ("tool", "pdm", "scripts"), ("tool", "taskipy")]
            if "hatch" in self._recipe.words:
                keys.append(("tool", "hatch", "envs"))
            return embedded.toml_keys(tests, into, keys)
        if name == "Cargo.toml":
            return embedded.toml_keys(tests, into, _CARGO_KEYS) if tests and into else into
        if name == "package.json":
            scripts = [("scripts", script) for script in self._recipe.package_scripts]
            keys = [*scripts, *((tool,) for tool in (*self._tools, "babel", "eslintConfig"))]
            return embedded.json_keys(tests, into, keys) if tests and into else into
        if name == "setup.cfg":
            return embedded.ini_sections(tests, into, self._tools)
        if name.endswith(".rs"):
            return embedded.rust(tests, into) if re.search(rb"test|```|macro_rules", tests + into) else into
        if name.endswith(".py"):
            # Examples that no check runs are only documentation.
            if is_reported or any("doctest" in word for word in self._recipe.words):
                into = embedded.python_doctests(tests, into)
            return embedded.python_tests(tests, into) if is_reported else into
        if b"import.meta.vitest" in tests:
            if tests.partition(b"import.meta.vitest")[2] != into.partition(b"import.meta.vitest")[2]:
                raise Inseparable
            return into
        has_doctests = b">>>" in tests and name in self._recipe.words
        return tests if is_reported or has_doctests else into

    def _contents(self, changes: Sequence[Touched]) -> dict[str, bytes]:
        """Both versions of each file, by their blobs. One that is absent is empty, and a huge one is left out."""
        sides = [side for each in changes for side in ((each.old_mode, each.old_blob), (each.new_mode, each.blob))]
        found = {blob: b"" for mode, blob in sides if mode == ABSENT}
        blobs = [blob for mode, blob in sides if mode in _PLAIN_MODES]
        if not blobs:
            return found
        sizes = self._repository.sizes_of(blobs)
        small = {blob: sizes[blob] for blob in blobs if sizes[blob] < _MOST_PARSED_BYTES}
        options = ("cat-file", "--batch=%(objectname)")
        output = self._repository.git(*options, stdin=git.lines([*small]), most=4 * limits.CHANGE_BYTES).stdout
        at = 0
        for blob, size in small.items():
            start = at + len(blob) + 1
            found[blob], at = output[start : start + size], start + size + 1
        return found

    def _store(self, content: bytes) -> str:
        return git.word(self._repository.git("hash-object", "-w", "--stdin", stdin=content))

    def _read_by_tests_alone(self, data: Sequence[Touched]) -> list[Touched]:
        """The files that the base's tests name, by themselves or by their folder, and that none of its code names."""
        mentions = {change.path: _mentions_of(change.path) for change in data if "\n" not in change.path}
        if not mentions:
            return []
        wanted = os.fsencode("\n".join({word for choices in mentions.values() for words in choices for word in words}))
        found = self._repository.git("grep", "-IFoz", "-f", "-", self._base, stdin=wanted, check=False)
        by_tests, by_code = set(self._recipe.words), set()
        for row in os.fsdecode(found.stdout).split("\n"):
            place, _, word = row.partition("\0")
            path = place.partition(":")[2]
            if is_test(path, self._patterns) or path in self._recipe.started:
                by_tests.add(word)
            elif _CODE.search(path):
                by_code.add(word)

        def is_test_data(path: str) -> bool:
            words = next((words for words in mentions.get(path, ()) if words & by_tests or words & by_code), set())
            return bool(words) and not words & by_code

        return [change for change in data if is_test_data(change.path)]


def _mentions_of(path: str) -> list[set[str]]:
    """How code would name the file, the most exact way first."""
    *folders, name = path.split("/")
    return [{name}, *({f"{mark}{folder}" for mark in "\"'/"} for folder in reversed(folders))]


def _may_hold_tests(change: Touched, reported: Collection[str]) -> bool:
    path = change.path
    if path.endswith((".rs", *_MANIFESTS_WITH_SETTINGS)):
        return True
    return change.old_mode != ABSENT and (path.endswith((".py", ".md", ".rst")) or compare.names(path, reported))


def _rust_module(path: str) -> str:
    """The same for a.rs and a/mod.rs, so that tests follow a module that moves."""
    return posixpath.basename(path.removesuffix("/mod.rs").removesuffix(".rs"))


def _is_data(path: str) -> bool:
    return not (_CODE.search(path) or _PROSE.search(path) or _MANIFEST.search(path))


def _is_expected_output(path: str) -> bool:
    return _is_data(path) and bool(_DATA_WORD.search(path) or _TEST_WORD.search(path))


def _is_test_helper(path: str) -> bool:
    return bool(_CODE.search(path)) and bool(_TEST_WORD.search(path) or _DATA_WORD.search(posixpath.dirname(path)))
