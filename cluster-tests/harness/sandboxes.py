"""Sandboxes, as their host sees them."""
from pathlib import Path

from harness import machine


def cgroup_file(cluster, runner, name):
    """A file of the runner's cgroup, in whichever hierarchy has it."""
    return next(cgroup / name for cgroup in machine.sandbox_cgroups(cluster.folder)
                if cgroup.name == runner["id"] and (cgroup / name).exists())


def init_of(cluster, runner):
    """The folder of the sandbox's first process in /proc."""
    pids = cgroup_file(cluster, runner, "cgroup.kill").with_name("cgroup.procs").read_text().split()
    return next(Path("/proc", pid) for pid in pids
                if f"NSpid:\t{pid}\t1\n" in machine.read(f"/proc/{pid}/status"))
