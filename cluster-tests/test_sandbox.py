import errno
import json
import os

from harness import ROOT, machine, until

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
def error_of(number, first=0):
    return ctypes.get_errno() if libc.syscall(number, first, 0, 0, 0, 0, 0) < 0 else 0
number = lambda name: seccomp.seccomp_syscall_resolve_name(name.encode())
names = ["getpid", "mount", "bpf", "keyctl", "io_uring_setup", "setns", "clone3", "perf_event_open"]
print(json.dumps({**{name: error_of(number(name)) for name in names}, "unknown": error_of(1000),
                  "unshare": error_of(number("unshare"), 0x10000000),
                  "clone": error_of(number("clone"), 0x10000000)}))
""")
    assert calls.pop("getpid") == 0 and calls["unknown"] == calls["clone3"] == errno.ENOSYS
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


def test_memory_is_limited_and_the_sandbox_survives(cluster):
    cluster.puppet("a", resources={"memory": "96MiB"})
    assert cluster.run("exec", "a", "--", "python3", "-c", "x = b'x' * (32 << 20)").returncode == 0
    assert cluster.run("exec", "a", "--", "python3", "-c", "x = b'x' * (256 << 20)").returncode == 137
    assert cluster.evaluate("a", "live['reason']") == "created"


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
""") == 18


def test_cpu_is_limited(cluster):
    cluster.create("a", resources={"cpu": 0.05})
    cluster.spawn("exec", "a", "--", "sh", "-c", "while :; do :; done")

    def throttled():
        return [line for cgroup in machine.sandbox_cgroups(cluster.folder)
                for line in machine.read(cgroup / "cpu.stat").splitlines()
                if line.startswith("nr_throttled ") and int(line.split()[1]) > 2]

    until(throttled, "the cgroup to be throttled")
