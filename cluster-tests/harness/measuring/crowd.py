"""Many runners at once, and what they cost the daemons."""
import concurrent.futures
import contextlib
import os
import re
from pathlib import Path

from harness import machine


def each(action, items, at_once=8):
    with concurrent.futures.ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(action, items))


@contextlib.contextmanager
def crowd(api, pb, template, count):
    """Their names. The API deletes them far sooner than the harness would, with its CLI."""
    names = [f"{template}-{number}" for number in range(count)]
    each(lambda name: api.CreateRunnerInstance(pb.CreateRunnerInstanceRequest(name=name, template=template)),
         names)
    yield names
    each(lambda name: api.DeleteRunnerInstance(pb.DeleteRunnerInstanceRequest(name=name)), names)


def daemons(cluster):
    """The pid of each, with the bridges."""
    pids = {name: member["pid"] for name, member in cluster.members().items()}
    return pids | {f"bridge of {name}": cluster.bridge(name) for name in pids if name.startswith("node")}


def kib(path, field):
    return int(re.search(rf"^{field}:\s*(\d+)", machine.read(path), re.M)[1])


def resident_mib(pid):
    return kib(f"/proc/{pid}/status", "VmRSS") / 1024


def peak_mib(pid):
    return kib(f"/proc/{pid}/status", "VmHWM") / 1024


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
