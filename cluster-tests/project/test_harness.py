"""The check that every test ends with must be able to fail, and the benchmarks must keep their page."""
import re
import subprocess

import pytest

from harness import machine, until
from harness.measuring import performance
from harness.measuring.results import Results


def leave_process(folder):
    subprocess.run("setsid sleep 600 >/dev/null 2>&1 &", shell=True, check=True)


def leave_mount(folder):
    (folder / "point").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "left", folder / "point"], check=True)


def leave_cgroup(folder):
    (folder / "node-1").mkdir()
    (folder / "node-1/port").touch()
    (next(machine.own_cgroups()) / machine.cgroup_name(folder / "node-1/state")).mkdir()


def leave_loop_device(folder):
    (folder / "image").write_bytes(bytes(1 << 20))
    subprocess.run(["losetup", "--find", folder / "image"], check=True)


@pytest.mark.parametrize("leave", [leave_process, leave_mount, leave_cgroup, leave_loop_device])
def test_a_leftover_is_found_and_cleared(folder, leave):
    assert machine.leftovers(folder) == []
    leave(folder)
    [found] = machine.leftovers(folder)
    assert found.startswith(leave.__name__.removeprefix("leave_").replace("_", " "))
    until(lambda: machine.clear_away(folder))


def test_a_benchmark_replaces_only_its_own_rows():
    def rows(ours, **target):
        results = Results()
        results.record("A job", ours, "by hand", [1000, 2000, 9000], **target)
        return results.rows

    methods = {"a": "is one.", "ab": "is another."}
    measured = {"a": rows(10, most=1), "ab": rows(500, times_faster=3), "gone": rows(7)}
    first = performance.rewrite(f"Text\n\n{performance.HEAD}", {**methods, "gone": "goes."}, measured, "old")
    assert performance.rewrite(first, methods, {"a": rows(3000, most=1)}, "new") == f"""Text

{performance.HEAD}\
| `a` | A job | 3.00 s | by hand: 2.00 s | 1.50 | at most 1 | **missed** |
| `ab` | A job | 500 ms | by hand: 2.00 s | 4.00× faster | 3× faster | met |

Measured on new: `a`.

Measured on old: `ab`.

## Methods

**`a`** is one.

**`ab`** is another.
"""


def test_every_benchmark_has_a_method_and_rows():
    page = performance.PAGE.read_text()
    assert set(re.findall(r"^\| `(\w+)` \|", page, re.M)) == set(performance.methods())
