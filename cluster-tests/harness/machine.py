"""Keeps tests off the machine, and finds what they leave on it."""
import contextlib
import ctypes
import hashlib
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

CLONE_NEWNS, CLONE_NEWNET = 0x20000, 0x40000000
PR_SET_CHILD_SUBREAPER = 36


def isolate():
    """Gives this process namespaces with no route out, and makes it the parent of all that it orphans."""
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.unshare(CLONE_NEWNS | CLONE_NEWNET) or libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cluster tests need root, to make namespaces")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def read(path):
    """Empty if it has just gone."""
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def is_listening(address, port):
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


def allocated(path):
    """The parts of a file that are not holes."""
    with open(path, "rb") as file, contextlib.suppress(OSError):
        end = 0
        while True:
            start = os.lseek(file.fileno(), end, os.SEEK_DATA)
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            yield os.pread(file.fileno(), end - start, start)


def children():
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return [int(pid) for path in Path("/proc/self/task").glob("*/children") for pid in read(path).split()]


def mounts(folder):
    points = [line.split()[4] for line in read("/proc/thread-self/mountinfo").splitlines()]
    return [point for point in points if Path(point).is_relative_to(folder)]


def loop_devices(folder, with_spares=False):
    """A spare is the empty disk that an agent keeps ready. /sys/block also has the free devices, of which a
    machine keeps as many as it has ever used at once."""
    images = {f"/dev/{name}": read(f"/sys/block/{name}/loop/backing_file")
              for name in re.findall(r" (loop\d+)$", read("/proc/partitions"), re.M)}
    return [device for device, image in images.items()
            if image.startswith(f"{folder}/") and (with_spares or "/spare/" not in image)]


def own_cgroups():
    paths = dict(line.split(":", 2)[1:] for line in read("/proc/self/cgroup").splitlines())
    for fields in map(str.split, read("/proc/self/mountinfo").splitlines()):
        for controllers, path in paths.items():
            if (fields[-3] == "cgroup" and controllers.split(",")[0] in fields[-1].split(",")
                    if controllers else fields[-3] == "cgroup2"):
                yield Path(fields[4] + path)


def cgroup_name(state_dir):
    return "torpor-" + hashlib.sha256(os.fsencode(state_dir)).hexdigest()[:12]


def cgroup_roots(folder):
    """Those of the nodes of the clusters in a folder."""
    nodes = [port.parent for depth in ("", "*/") for port in folder.glob(depth + "*node-*/port")]
    return [root for own in own_cgroups() for node in nodes
            if (root := own / cgroup_name(node / "state")).is_dir()]


def sandbox_cgroups(folder):
    return [path for root in cgroup_roots(folder) for path in root.iterdir() if path.is_dir()]


def leftovers(folder):
    return ([f"process {pid}: {read(f'/proc/{pid}/comm').strip()}" for pid in children()]
            + [f"mount {point}" for point in mounts(folder)]
            + [f"cgroup {root}" for root in cgroup_roots(folder)]
            + [f"loop device {device}" for device in loop_devices(folder, with_spares=True)])


def clear_away(folder):
    """One pass over what leftovers() finds. Returns whether nothing is left."""
    for pid in children():
        os.kill(pid, signal.SIGKILL)
    for point in mounts(folder):
        subprocess.run(["umount", "--lazy", point])
    for cgroup in sandbox_cgroups(folder) + cgroup_roots(folder):
        with contextlib.suppress(OSError):
            cgroup.rmdir()
    for device in loop_devices(folder, with_spares=True):
        subprocess.run(["losetup", "--detach", device])
    return not leftovers(folder)
