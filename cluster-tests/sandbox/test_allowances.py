"""Each runner has its own share of what the kernel counts. No test here comes near a limit of the host."""
import array
import errno
import fcntl
import json
from pathlib import Path

import pytest

from harness.cluster import hear
from harness.sandboxes import cgroup_file, init_of

pytestmark = pytest.mark.cluster(nodes=1)
NS_GET_OWNER_UID = 0xb704

# Takes each share, in loops that stop just past it, and holds on to them.
TAKE_SHARES = """
import ctypes, json, os, sys
libc = ctypes.CDLL(None, use_errno=True)
def count(take, most):
    return next((taken for taken in range(most) if take(taken) < 0), most)
watcher = libc.inotify_init()
def watch(number):
    os.close(os.open(f"/tmp/{number}", os.O_CREAT))
    return libc.inotify_add_watch(watcher, f"/tmp/{number}".encode(), 2)
print(json.dumps({
    "instances": 1 + count(lambda n: libc.inotify_init(), 130),
    "watches": count(watch, 16400),
    "terminals": count(lambda n: libc.posix_openpt(os.O_RDWR), 260)}))
sys.stdin.read()
"""


def owner_of_user_namespace(cluster, runner):
    owner = array.array("I", [0])
    with open(init_of(cluster, runner) / "ns/user") as namespace:
        fcntl.ioctl(namespace, NS_GET_OWNER_UID, owner)
    return owner[0]


def test_a_runner_that_takes_its_whole_share_leaves_the_others_theirs(cluster):
    runners = [cluster.create(name, resources={"memory": "128MiB"}) for name in "ab"]
    # The kernel charges inotify, queued signals, message queues and locked memory to these users. This comes
    # first, so that nothing below can be charged to the host's root.
    owners = {owner_of_user_namespace(cluster, runner) for runner in runners}
    assert len(owners) == 2 and 0 not in owners
    for name in "ab":
        taken = json.loads(hear(cluster.converse(name, TAKE_SHARES)))
        assert taken == {"instances": 128, "watches": 16384, "terminals": 256}


def test_a_runner_gets_nothing_of_the_hosts_allowance_for_aio(cluster):
    cluster.create("a")
    assert cluster.python("a", """
        import ctypes
        libc = ctypes.CDLL(None, use_errno=True)
        IO_SETUP = 206
        print(libc.syscall(IO_SETUP, 1, ctypes.byref(ctypes.c_ulong())), ctypes.get_errno())
        """) == f"-1 {errno.ENOSYS}"


def test_runners_cannot_take_all_of_the_hosts_processes(cluster):
    total = min(int(Path("/proc/sys/kernel", name).read_text()) for name in ("pid_max", "threads-max"))
    modest = cgroup_file(cluster, cluster.create("a", resources={"pids": 100}), "pids.max")
    greedy = cgroup_file(cluster, cluster.create("b", resources={"pids": 1000000}), "pids.max")
    assert int(modest.read_text()) == 100 and int(greedy.read_text()) == min(total // 4, 1000000)
    assert int((greedy.parent.parent / "pids.max").read_text()) == total // 4 * 3
