"""constraints.txt, which `setup.sh` and the container install by."""

import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parent.parent


def test_no_pin_shuts_out_the_oldest_python_that_dropline_takes():
    """Debian 12 has 3.11.2, and some libraries ask for a later 3.11. Such a pin needs a marker."""
    least = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"].removeprefix(">=")
    oldest = {"python_version": least, "python_full_version": f"{least}.0"}
    pins = [Requirement(row) for row in (ROOT / "constraints.txt").read_text().splitlines() if row[:1].isalnum()]
    asks = {
        str(pin): SpecifierSet(installed.metadata.get("Requires-Python", ""))
        for pin in pins
        for installed in metadata.distributions(name=pin.name)
        if installed.version in pin.specifier and (not pin.marker or pin.marker.evaluate(oldest))
    }
    assert len(asks) > len(pins) / 2
    assert [pin for pin, pythons in asks.items() if oldest["python_full_version"] not in pythons] == []
