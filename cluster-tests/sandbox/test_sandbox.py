import errno
import json
import os

import pytest

from harness import ROOT, machine, until
from harness.cluster import hear

NAMESPACES = ["cgroup", "ipc", "mnt", "net", "pid", "user", "uts"]


def python(cluster, name, program):
    return json.loads(cluster.ok("exec", name, "--", "python3", "-c", f"import ctypes, json, os\n{program}"))


def fails(cluster, name, script):
    result = cluster.run("exec", name, "--", "sh", "-ec", script)
    assert result.returncode not in (0, 125, 127), result
    return result.stderr.decode()


def test_a_sandbox_has_namespaces_and_ids_of_its_own(cluster):
    seen, ranges = {os.readlink(f"/proc/thread-self/ns/{kind}") for kind in NAMESPACES}, set()
    for name in "ab":
        cluster.create(name)
        own = set(cluster.sh(name, "cd /proc/self/ns; readlink " + " ".join(NAMESPACES)).split())
        assert len(own) == len(NAMESPACES) and not own & seen
        seen |= own
        inside, outside, count = map(int, cluster.sh(name, "cat /proc/self/uid_map").split())
        assert (inside, count) == (0, 65536) and outside >= 65536
        ranges.add(outside)
    assert len(ranges) == 2


def test_nothing_of_the_host_or_the_cluster_is_inside(cluster):
    cluster.create("a", env={"OWN": "a=b c"})
    assert cluster.sh("a", f"ls -d {cluster.folder} {ROOT} /etc/shadow /sys/fs /dev/loop* 2>&- || true") == ""
    variables = dict(line.split("=", 1) for line in cluster.ok("exec", "a", "--", "env").splitlines())
    assert set(variables) == {"PATH", "HOME", "USER", "LANG", "TORPOR_RUNNER", "OWN", "SSL_CERT_FILE",
                              "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"}
    assert variables["OWN"] == "a=b c"
    assert cluster.ok("exec", "a", "--", "ls", "/proc/self/fd").split() == ["0", "1", "2", "3"]
    assert "denied" in fails(cluster, "a", "cat /proc/1/environ")


def test_the_network_is_loopback_alone(cluster):
    cluster.create("a")
    port = int(cluster.members()["scheduler-1"]["address"].split(":")[1])
    assert python(cluster, "a", f"""
from socket import *
own = create_server(("127.0.0.1", 80))
print(json.dumps([if_nameindex(), [socket().connect_ex(("127.0.0.1", port)) for port in (80, {port})]]))
""") == [[[1, "lo"]], [0, errno.ECONNREFUSED]]


def test_seccomp_refuses_with_errors_that_programs_expect(cluster):
    cluster.create("a")
    status = cluster.sh("a", "cat /proc/self/status")
    assert "Seccomp:\t2" in status and "NoNewPrivs:\t1" in status
    calls = python(cluster, "a", """
libc, seccomp = ctypes.CDLL(None, use_errno=True), ctypes.CDLL("libseccomp.so.2")
def error_of(number, *arguments):
    return ctypes.get_errno() if libc.syscall(number, *arguments, 0, 0, 0, 0, 0, 0) < 0 else 0
number = lambda name: seccomp.seccomp_syscall_resolve_name(name.encode())
names = ["getpid", "mount", "bpf", "keyctl", "io_uring_setup", "setns", "clone3", "perf_event_open"]
print(json.dumps({**{name: error_of(number(name)) for name in names}, "unknown": error_of(1000),
                  "audit": error_of(number("socket"), 16, 3, 9), "vsock": error_of(number("socket"), 40, 1),
                  "unshare": error_of(number("unshare"), 0x10000000),
                  "clone": error_of(number("clone"), 0x10000000)}))
""")
    assert calls.pop("getpid") == 0 and calls["unknown"] == calls["clone3"] == errno.ENOSYS
    assert (calls.pop("audit"), calls.pop("vsock")) == (errno.EPROTONOSUPPORT, errno.EAFNOSUPPORT)
    assert set(calls.values()) <= {errno.EPERM, errno.ENOSYS}


def test_ordinary_tools_work(cluster):
    cluster.create("a")
    assert cluster.sh("a", """
        printf '#include <stdio.h>\\nint main(void) { puts("compiled"); }' >main.c; cc main.c; test -x a.out
        chown 1234:5678 a.out; tar -cf all.tar a.out; mkdir out; tar -xpf all.tar -C out; out/a.out
        stat -c %u:%g out/a.out
        python3 -c 'import multiprocessing.pool as p, os; os.openpty(); p.Pool(2).map(abs, [1])
p.ThreadPool(2).map(print, ["threads"])'
        awk 'BEGIN { print "alternatives" }'
    """).split() == ["compiled", "1234:5678", "threads", "alternatives"]


def test_writes_to_the_image_stay_in_their_sandbox(cluster):
    for name in "ab":
        cluster.create(name, "--node", "node-1")
    cluster.sh("a", "echo x >/usr/bin/torpor-test-mark; echo x >>/etc/passwd; echo x >/tmp/mark")
    assert cluster.sh("b", "grep -x x /usr/bin/torpor-test-mark /etc/passwd /tmp/mark 2>&- || true") == ""
    assert not os.path.exists("/usr/bin/torpor-test-mark")


def test_root_cannot_change_its_confinement(cluster):
    cluster.puppet("a")
    for script in ["mount -t tmpfs none /mnt", "mknod disk b 7 0", "echo x >/proc/sys/kernel/hostname",
                   "unshare -U true"]:
        fails(cluster, "a", script)
    cluster.sh("a", "kill -KILL 1; kill -STOP 1")
    assert cluster.evaluate("a", "live['reason']") == "created"


def test_a_full_disk_is_an_error_inside_and_still_hibernates(cluster):
    cluster.create("a", "--node", "node-1", resources={"disk": "64MiB"})
    assert "No space left" in fails(cluster, "a", "head -c 100M /dev/urandom >big")
    assert "No space left" in fails(cluster, "a", "head -c 10M /dev/urandom >/usr/big")
    fails(cluster, "a", "for i in $(seq 100000); do echo x >small-$i; done")
    digest = cluster.sh("a", "sha256sum big")
    cluster.ok("hibernate", "a")
    cluster.ok("wake", "a", "--node", "node-2")
    assert cluster.sh("a", "sha256sum big; rm big; echo room >/etc/again") == digest


def test_memory_is_limited_and_a_kill_for_that_is_named(cluster):
    cluster.puppet("a", resources={"memory": "96MiB"})
    assert cluster.run("exec", "a", "--", "python3", "-c", "x = b'x' * (32 << 20)").returncode == 0
    result = cluster.run("exec", "a", "--", "python3", "-c", "x = b'x' * (256 << 20)")
    assert result.returncode == 137 and b"out of memory" in result.stderr
    assert cluster.run("exec", "a", "--", "sh", "-c", "kill -KILL $$").stderr == b""
    for path in "/dev/shm", "/run":
        assert "No space left" in fails(cluster, "a", f"head -c 96M /dev/zero >{path}/big")
    assert cluster.evaluate("a", "live['reason']") == "created"
    use = cluster.get("a")["use"]
    assert use["out_of_memory_kills"] == 1 and use["pids"] == 2 and 60 << 20 < use["memory_bytes"] < 96 << 20

    cluster.ok("send", "a", "os.path.exists('tried') or open('tried', 'w') and b'x' * (256 << 20)")
    [restart] = until(lambda: cluster.system_events("a"))
    assert "ran out of memory, of which the runner has 96MiB" in restart["cause"]
    cluster.sh("a", "head -c 20M /dev/zero >file; sync file")
    assert cluster.get("a")["use"]["disk_bytes"] - use["disk_bytes"] >= 20 << 20
    assert "of 96.0" in cluster.ok("get", "a")
    cluster.ok("hibernate", "a")
    assert "use" not in cluster.get("a") and cluster.get("a")["state"] == "hibernated"


@pytest.mark.cluster(nodes=1)
def test_a_runner_that_exhausts_all_its_limits_hurts_neither_its_neighbour_nor_the_agent(cluster):
    cluster.puppet("neighbour")
    cluster.create("a", resources={"cpu": 0.5, "memory": "64MiB", "disk": "32MiB", "pids": 40})
    cluster.ok("exec", "a", "-d", "--id", "hog", "--", "python3", "-c", """if True:
        import os, subprocess, time
        subprocess.run("cat /dev/zero >full; tail /dev/zero", shell=True)
        try:
            while os.fork():
                pass
        except BlockingIOError:
            print("exhausted", flush=True)
            while True:
                pass
        time.sleep(600)""")
    assert hear(cluster.spawn("attach", "a", "hog")) == "exhausted"
    assert "limit of processes" in cluster.refused("exec", "a", "--", "true")
    assert cluster.get("a")["use"]["out_of_memory_kills"] and cluster.get("a")["use"]["pids"] == 40
    assert cluster.evaluate("neighbour", "live['reason']") == "created"
    cluster.sh("neighbour", "head -c 40M /dev/zero >file; sync file")
    cluster.ok("kill", "a", "hog")
    until(lambda: cluster.get("a")["use"]["pids"] == 1)
    assert cluster.sh("a", "rm full; echo well") == "well"


def test_a_hardened_runner_is_not_root_has_no_capability_and_cannot_write_its_root(cluster):
    cluster.puppet("a", run_as="nobody", read_only_root=True, purge=["/tmp/cache"])
    status = cluster.evaluate("a", "dict(line.split(':') for line in open('/proc/self/status'))")
    assert status["Uid"].split() == status["Gid"].split() == ["65534"] * 4
    assert {int(value, 16) for key, value in status.items() if key.startswith("Cap")} == {0}
    cluster.ok("file", "write", "a:note", stdin=b"mine")
    assert cluster.sh("a", "cp note /tmp; cp note /dev/shm; id -un; stat -c %U note") == "nobody\nnobody"
    assert cluster.ok("exec", "a", "-u", "root", "--", "sh", "-c", """
        for path in / /etc /usr/bin /opt /opt/runner /var/tmp /run /dev /root /tmp /workspace; do
            touch $path/mark 2>&- && echo $path
        done""").split() == ["/tmp", "/workspace"]
    cluster.ok("hibernate", "a")
    assert cluster.sh("a", "cat note /tmp/note") == "minemine"


def test_processes_are_limited(cluster):
    cluster.create("a", resources={"pids": 20})
    assert python(cluster, "a", """
import subprocess
children = []
try:
    while len(children) < 100:
        children.append(subprocess.Popen(["sleep", "600"]))
except BlockingIOError:
    print(len(children))
""") == 17  # Beside init, the command and its shepherd.


def test_cpu_is_limited(cluster):
    cluster.create("a", resources={"cpu": 0.05})
    cluster.spawn("exec", "a", "--", "sh", "-c", "while :; do :; done")

    def throttled():
        return [line for cgroup in machine.sandbox_cgroups(cluster.folder)
                for line in machine.read(cgroup / "cpu.stat").splitlines()
                if line.startswith("nr_throttled ") and int(line.split()[1]) > 2]

    until(throttled, "the cgroup to be throttled")
