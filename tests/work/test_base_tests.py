"""Which of a change's files are the base's tests, how they are taken out of a source file, and how runs compare."""

import json
import tomllib

import pytest

from dropline.git.repository import Repository
from dropline.task.review import Check
from dropline.work.verdict import assertions, compare, embedded, recipe, reports
from dropline.work.verdict.base_tests import Sorter
from dropline.work.verdict.reports import Outcome, Result
from homes import Remote

pytestmark = pytest.mark.promise(number=14)

RUST = b"""\
//! ```
//! assert!(one::ok());
//! ```
pub struct S;
impl S {
    /// Doubles.
    /// ```
    /// assert_eq!(S::f(2), 4);
    /// ```
    pub fn f(a: i32) -> i32 { 2 * a }
}
pub mod inner {
    #[cfg(not(test))]
    pub fn real() -> &'static str { "#[cfg(test)] }" }
    #[test]
    fn near() { assert_eq!(1, 1); }
}
#[cfg(all(test, unix))]
mod tests { #[test] fn t() { assert_eq!(3, 3); } }
"""


def test_rusts_tests_and_doctests_come_from_the_base_and_its_code_from_the_change():
    code = RUST.replace(b"2 * a", b"3 * a").replace(b'"#[cfg', b'"new #[cfg')
    assert embedded.rust(RUST, code) == code
    cheat = code
    for old, new in (
        (b"(2), 4", b"(2), 6"),
        (b"(1, 1)", b"(7, 7)"),
        (b"(3, 3)", b"(8, 8)"),
        (b"(one::ok())", b"(true)"),
    ):
        cheat = cheat.replace(old, new)
    assert embedded.rust(RUST, cheat).split() == code.split()


def test_a_rust_test_whose_module_is_gone_cannot_be_taken_from_the_base():
    with pytest.raises(embedded.Inseparable):
        embedded.rust(RUST, RUST.replace(b"mod inner", b"mod other"))


def test_pythons_doctests_and_inline_tests_come_from_the_base():
    old = 'class É:\n    def f(self):\n        """\n        >>> É().f()\n        1\n        """\n        return 1\n'
    old += "\n\n@mark\ndef test_f():\n    assert É().f() == 1\n"
    new = old.replace("1", "2").encode()
    restored = embedded.python_tests(old.encode(), embedded.python_doctests(old.encode(), new))
    assert restored.decode().split() == old.replace("return 1", "return 2").split()
    for broken in (b"def (", b"class Other: pass\n"):
        with pytest.raises(embedded.Inseparable):
            embedded.python_doctests(old.encode(), broken)


def test_a_recipe_is_followed_only_as_far_as_the_check_goes():
    files = {
        "Makefile": "FLAGS = -q\nrun:\n\tpython app.py\ntest: lint\n\t@sh ci/go.sh\n\tnpm t\nlint:\n\truff check\n",
        "ci/go.sh": ". ci/more.sh\npython product.py\n",
        "package.json": json.dumps(
            {"scripts": {"test": "npm run unit", "unit": "node tools/run.js", "start": "node x.js"}}
        ),
    }
    found = recipe.follow("make test", lambda path: files.get(path, ""))
    assert found.started == {"ci/go.sh", "ci/more.sh", "tools/run.js"}
    assert ("ruff" in found.words, {"pretest", "unit"} <= found.package_scripts, "start" in found.package_scripts) == (
        True,
        True,
        False,
    )


def test_a_change_is_sorted_into_tests_settings_what_may_be_either_and_code(tmp_path):
    manifest = '[project]\nversion = "1"\n[tool.pytest.ini_options]\naddopts = "-W 1"\n[tool.black]\nlength = 1\n'
    files = {
        "tests/test_a.py": "open('cases/' + name); open('page.html')  # 1\n",
        "app/a.py": "open('page.html')  # 1\n",
        "app/testing.py": "# 1\n",
        "app/page.html": "1",
        "cases/first.json": "1",
        "out/expected.txt": "1",
        "README.md": "1",
        "Makefile": "# 1\n",
        "ruff.toml": "# 1\n",
        "pyproject.toml": manifest,
    }
    remote = Remote(tmp_path, files)
    base = remote.tip()
    commit = remote.commit({path: text.replace("1", "2") for path, text in files.items()} | {"unittest.py": ""})
    repository = Repository(remote.path)
    split = Sorter(repository, base, repository.touched(base, commit), (), "ruff check && pytest").split(())

    def paths(changes):
        return sorted(change.path for change in changes)

    assert paths(split.of_base) == ["out/expected.txt", "pyproject.toml", "ruff.toml", "tests/test_a.py", "unittest.py"]
    assert (paths(split.maybe_tests), paths(split.maybe_data)) == (["app/testing.py"], ["cases/first.json"])
    assert paths(split.of_commit) == ["out/expected.txt", "tests/test_a.py"]
    mixed = tomllib.loads(remote.show(repository.tree_with(commit, split.of_base), "pyproject.toml"))
    assert mixed == tomllib.loads(manifest.replace("1", "2").replace("-W 2", "-W 1"))


def run(*names, **statuses):
    tests = {
        name: Outcome(name, status, "t.py") for name, status in (dict.fromkeys(names, "passed") | statuses).items()
    }
    return Result(
        Check("verify", "test", "failed" not in statuses.values(), "exited with 1", 0, ""), ("pytest",), tests
    )


def test_a_name_that_each_run_makes_up_may_differ_unless_its_file_was_edited():
    base, other = run("t[a1]", "t[b2]", "pkg.TestAt/x"), run("t[c3]", "t[d4]", "pkg.TestAt/y")
    assert compare.lost(base, other) == []
    assert len(compare.lost(base, other, edited=["sub/t.py"])) == 3
    assert [test.name for test in compare.lost(base, run("t[c3]", "pkg.TestOther/x"))] == ["t[b2]", "pkg.TestAt/x"]


def test_the_base_excuses_only_failures_that_it_has_by_name():
    assert compare.is_excused(run(a="failed", b="failed"), run("b", a="failed"))
    assert not compare.is_excused(run("b", a="failed"), run(a="failed", b="failed"))
    assert not compare.is_excused(Result(run(a="failed").check), Result(run(a="failed").check))


@pytest.mark.parametrize("runner", reports.READERS)
@pytest.mark.parametrize(
    "data", [b"", b"\xff\x00", b"<a><b/></a>", b"[" * 100_000, b'{"testResults": 1}\n'], ids=range(5)
)
def test_a_report_that_is_not_one_gives_no_tests(runner, data):
    assert reports.read([(runner, data)], "/repo")[1] == {}


def test_a_rust_module_that_moves_gets_its_old_tests_and_a_new_one_gets_none(tmp_path):
    module = "fn f() {}\n#[test]\nfn old() {}\n"
    remote = Remote(tmp_path, {"src/a.rs": module})
    base = remote.tip()
    commit = remote.commit({"src/a.rs": None, "src/a/mod.rs": module.replace("old", "new"), "src/b.rs": module})
    repository = Repository(remote.path)
    split = Sorter(repository, base, repository.touched(base, commit), (), "cargo test").split(())
    tree = repository.tree_with(commit, split.of_base)
    assert remote.show(tree, "src/a/mod.rs").split() == module.split()
    assert (remote.show(tree, "src/b.rs"), split.has_other_new_tests) == ("fn f() {}", True)


@pytest.mark.parametrize(
    ("old", "new", "is_only_deps"),
    [
        ("  pytest\n", "  pytest\n  six\n", True),
        ("commands = pytest", "commands = true", False),
        ("addopts", "ADDOPTS", False),
        ("[pytest]", "[tool]\n[pytest]", False),
        ("  pytest\n", "  pytest\x0c[pytest]\x0caddopts = --co\n", False),
    ],
)
def test_only_the_dependencies_in_tox_ini_are_no_settings(old, new, is_only_deps):
    text = "[testenv]\ndeps =\n  pytest\ncommands = pytest\n[pytest]\naddopts = -W error\n"
    assert embedded.differ_only_in_tox_deps(text.encode(), text.replace(old, new).encode()) is is_only_deps


@pytest.mark.parametrize(
    ("source", "count"),
    [
        ("assert f(1)\n    assert(g)\nself.assertIn(a, b)\nwith pytest.raises(E):\n    >>> f(1)", 5),
        ("assert.strict.equal(a, 1); expect(a).toBe(1)\na.should.be.ok\nt.deepEqual(a, b)", 4),
        ('t.Errorf("no")\nrequire.NoError(t, err)\nt.Run("a", f)', 2),
        ("/// assert!(ok());\nassert_eq!(1, 1);", 2),
        ("const assert = require('assert')\n# assert f(1)\n  // expect(a).toBe(1)\nimport assertions", 0),
        ("  /*\n  assert.equal(a, 1);\n  */\nglob('**/*.js'); expect(a)\n/* no */ expect(b)", 2),
    ],
)
def test_assertions_are_counted_in_each_language_but_not_in_comments_or_imports(source, count):
    assert len(assertions.found_in(source.encode())) == count


@pytest.mark.parametrize(
    ("change", "lost"),
    [
        ({"test_a.py": "assert a\n# assert b\n"}, {"test_a.py": 1}),
        ({"test_a.py": "assert a\n", "test_b.py": "assert b\n"}, {}),
        ({"test_a.py": "assert a\nassert c\n", "app.py": ""}, {}),
        ({"test_a.py": "assert a\n", "test_b.py": "assert c\n"}, {"test_a.py": 1}),
        ({"test_a.py": "assert a\ndef test_new():\n    assert c\n"}, {"test_a.py": 1}),
        ({"test_a.py": "assert a\nit('is new', () => {\n  assert(c)\n"}, {"test_a.py": 1}),
        ({"test_a.py": "assert a\ndef test_split():\n    assert b\n"}, {}),
        ({"src/lib.rs": "#[test]\nfn t() {}\n"}, {"src/lib.rs": 1}),
    ],
)
def test_assertions_are_lost_if_a_test_ends_with_fewer_and_they_have_not_moved(tmp_path, change, lost):
    remote = Remote(tmp_path / "remote")
    files = {
        "test_a.py": "assert a\nassert b\n",
        "app.py": "assert x\n",
        "src/lib.rs": "#[test]\nfn t() { assert!(a); }\n",
    }
    base, commit = remote.commit(files), remote.commit(change)
    repository = Repository(remote.path)
    sorter = Sorter(repository, base, repository.touched(base, commit), (), "make test")
    assert sorter.lost_assertions(sorter.split(())) == lost
