"""What a benchmark has measured, as rows of the table in docs/performance.md."""
import statistics
from typing import NamedTuple


class Row(NamedTuple):
    what: str
    torpor: str
    baseline: str
    ratio: str
    target: str
    result: str


def figure(value: float, unit: str) -> str:
    if unit == "ms" and value >= 1000:
        value, unit = value / 1000, "s"
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}".replace(" %", "%")


class Results:
    def __init__(self) -> None:
        self.rows: list[Row] = []

    def record(self, what: str, ours: float | list[float], baseline: str, theirs: float | list[float],
               unit: str = "ms", *, most: float = 0, least: float = 0, times_faster: float = 0) -> None:
        """Samples stand for their median. The target bounds the ratio, and a missed one fails nothing."""
        torpor, other = (statistics.median(side) if isinstance(side, list) else side
                         for side in (ours, theirs))
        ratio = other / torpor if times_faster else torpor / other
        target, is_met = "", False
        if most:
            target, is_met = f"at most {most}", ratio <= most
        elif least:
            target, is_met = f"at least {least}", ratio >= least
        elif times_faster:
            target, is_met = f"{times_faster}× faster", ratio >= times_faster
        self.rows.append(Row(what, figure(torpor, unit), f"{baseline}: {figure(other, unit)}",
                             f"{ratio:.2f}{'× faster' if times_faster else ''}", target,
                             target and ("met" if is_met else "**missed**")))
        print("\n" + " | ".join(self.rows[-1]), end="")
