"""A measured figure, and the table of them."""

import os
import platform
import statistics
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    measured: str = ""  # what a ratio was made from
    floor: str = ""
    must: float | None = None
    more_is_better: bool = False

    def shown(self, value):
        return "" if value is None else f"{number(value)}{self.unit}"

    @property
    def verdict(self):
        if self.must is None:
            return ""
        is_met = self.value >= self.must if self.more_is_better else self.value <= self.must
        return "met" if is_met else "MISSED"


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def ms(samples):
    """The median, and the 95th percentile where there are enough samples for one."""
    tail = f" (p95 {number(1000 * statistics.quantiles(samples, n=20)[-1])})" if len(samples) >= 20 else ""
    return f"{number(1000 * statistics.median(samples))} ms{tail}"


def report(figures, load):
    rows = [("Measure", "Figure", "Measured", "Floor", "Must", "Verdict")]
    rows += [(f.name, f.shown(f.value), f.measured, f.floor, f.shown(f.must), f.verdict) for f in figures]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, tuple("-" * width for width in widths))
    table = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows]
    machine = f"{os.cpu_count()} cores, {platform.system()} {platform.release()}, Python {platform.python_version()}"
    missed = "; ".join(f.name for f in figures if f.verdict == "MISSED") or "none"
    return "\n".join([*table, "", f"{machine}, load {load:.1f} at the start.", f"Musts missed: {missed}."])
