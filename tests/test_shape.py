"""The source can be read by a stranger, and docs/architecture.md is true of it. `make lint` checks the imports."""

import ast
import re
import tomllib
from pathlib import Path

from dropline.task.states import MOVES

ROOT = Path(__file__).parent.parent
PACKAGES = [path.parent for path in ROOT.glob("*/dropline*/py.typed")]
MODULES = [path for package in PACKAGES for path in package.rglob("*.py") if path.name != "__main__.py"]
SCRIPTS = [path for path in ROOT.glob("scripts/dropline_scripts/[!_]*.py") if path.stem != "cli"]
PAGE = (ROOT / "docs/architecture.md").read_text()


def opening_of(path):
    return ast.get_docstring(ast.parse(path.read_text())) or ""


def test_every_module_and_package_says_its_job_in_a_line_and_fits_one_sitting():
    assert len(PACKAGES) == 4
    assert [path for path in MODULES if not re.match(r".+\.(\n\n|$)", opening_of(path))] == []
    assert [path for path in MODULES if path.read_text().count("\n") > 600] == []


def test_every_script_opens_with_its_moves_and_with_what_follows_a_crash():
    assert {path.stem for path in SCRIPTS} >= MOVES.keys()
    for path in SCRIPTS:
        contract = re.search(r"(?ms)^Moves: (.+)^After a crash: \w", opening_of(path))
        assert contract, path
        may_move = path.stem in MOVES or path.stem == "notice"  # whose moves follow from a person's
        assert contract[1].startswith("none") != may_move, path


def test_the_package_and_the_page_name_every_script():
    listing = opening_of(ROOT / "scripts/dropline_scripts/__init__.py")
    assert [path.stem for path in SCRIPTS if f" {path.stem}" not in listing or f"`{path.stem}`" not in PAGE] == []


def test_the_page_has_the_layers_that_the_linter_holds():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    (held,) = (each["layers"] for each in contracts if each.get("containers") == ["dropline"])
    rows = re.search(r"(?m)^\| Layer .*\n.*\n((?:\|.*\n)+)", PAGE)[1].splitlines()
    assert [set(re.findall(r"\w+", row.split("|")[1])) for row in rows] == [set(each.split(" | ")) for each in held]


def test_every_file_that_the_page_names_exists():
    named = set(re.findall(r"`(\w[\w/]*(?:\.py|/))`", PAGE)) - {"state/swap/", "settings.py"}
    roots = [ROOT, *PACKAGES, *(package.parent for package in PACKAGES)]
    assert "store/ledger.py" in named
    assert [name for name in named if not any((root / name).exists() for root in roots)] == []
