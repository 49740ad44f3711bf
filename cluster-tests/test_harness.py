"""The check that every test ends with must be able to fail."""
import subprocess

import pytest

from harness import machine, until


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
