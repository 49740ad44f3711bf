"""docs/performance.md from its table on. The page itself keeps the rows of benchmarks that do not run."""
import importlib
import inspect
import os
import platform
import re
import textwrap
from collections.abc import Sequence

from harness import ROOT
from harness.measuring.results import Row

PAGE = ROOT / "docs/performance.md"
HEAD = "| Name | What | Torpor | Baseline | Ratio | Target | Result |\n|---|---|---|---|---|---|---|\n"


def this_machine() -> str:
    kernel = re.match(r"\d+\.\d+", platform.release())
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    return f"{len(os.sched_getaffinity(0))} cores, Linux {kernel[0] if kernel else '?'}, {system}"


def methods() -> dict[str, str]:
    """The docstring of each benchmark, with the constants of its file filled in for their {NAMES}."""
    found = {}
    for path in sorted((ROOT / "cluster-tests/benchmarks").glob("bench_*.py")):
        names = vars(importlib.import_module(f"benchmarks.{path.stem}"))
        for name, test in names.items():
            if name.startswith("test_"):
                assert test.__doc__, f"{name} does not give its method"
                found[name.removeprefix("test_")] = inspect.cleandoc(test.__doc__).format_map(names)
    return found


def rewrite(page: str, methods: dict[str, str], measured: dict[str, Sequence[Row]], machine: str) -> str:
    """Replaces the rows of what has been measured, and drops those of benchmarks that no longer exist."""
    introduction, old = page.split(HEAD)
    machines = {name: where for where, names in re.findall(r"^Measured on (.*): (`.*)", old, re.M)
                for name in re.findall(r"`(\w+)`", names)} | dict.fromkeys(measured, machine)
    table, names_on = [], {}
    for name in methods:
        if name in measured:
            table += [f"| `{name}` | {' | '.join(row)} |" for row in measured[name]]
        else:
            table += re.findall(rf"^\| `{name}` \|.*", old, re.M)
        if name in machines:
            names_on.setdefault(machines[name], []).append(f"`{name}`")
    paragraphs = [introduction + HEAD + "\n".join(table),
                  *(f"Measured on {where}: {', '.join(names)}." for where, names in names_on.items()),
                  "## Methods",
                  *(textwrap.fill(f"**`{name}`** {method}", 120, break_on_hyphens=False)
                    for name, method in methods.items())]
    return "\n\n".join(paragraphs) + "\n"


def publish(name: str, rows: Sequence[Row]) -> None:
    PAGE.write_text(rewrite(PAGE.read_text(), methods(), {name: rows}, this_machine()))
