"""The manual's pages, as tables and code for tests to compare with the product."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")])
FENCE = re.compile(r"(?ms)^( *)```(\w*)\n(.*?)^\1```$")


def text_of(name):
    return (ROOT / name).read_text()


def section(text, heading):
    """Up to the next heading of any level."""
    return re.search(rf"(?ms)^#+ {re.escape(heading)}\n(.*?)(?=^#+ |\Z)", FENCE.sub("", text))[1]


def tables(text):
    """Each as its rows of cells, the heading first."""
    found = re.findall(r"(?m)(?:^\|.*\n)+", text)
    rows = [[row for row in table.splitlines() if not row.startswith("|--")] for table in found]
    return [[[cell.strip() for cell in re.split(r"(?<!\\)\|", row)[1:-1]] for row in table] for table in rows]


def rows(text, heading=None):
    """Those of every table, or of the tables whose first column has this heading."""
    return [row for table in tables(text) if heading in (None, table[0][0]) for row in table[1:]]


def spans(text):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", text)]


def named(text, heading=None):
    """What stands as code in the first columns."""
    return [span for row in rows(text, heading) for span in spans(row[0])]


def blocks(text, language):
    return [re.sub(f"(?m)^{indent}", "", code) for indent, kind, code in FENCE.findall(text) if kind == language]


def source(*but):
    folders = ("pipeline", "scripts", "triage")
    paths = (path for folder in folders for path in ROOT.glob(f"{folder}/**/*.py"))
    return "\n".join(path.read_text() for path in paths if path.name not in but)
