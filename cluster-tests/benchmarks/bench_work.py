"""Commands, copies and a build in a running runner."""
import contextlib
import json
import os
import shutil
import socket
import subprocess
import time

from harness import ROOT, machine, until
from harness.cluster import TORPOR, hear
from harness.measuring.crowd import peak_mib
from harness.measuring.timing import configure_runc, milliseconds
from harness.measuring.workload import TEMPLATE, run, sh, timed
from harness.servers.internet import make_certificates

EXECS, WARM_UP, GAP_S, COPIES, BUILDS, STALLED = 100, 5, 0.05, 3, 3, 40
PORT = 9443
BUILD = "rm -rf out; cmake -S source -B out -G Ninja -DCMAKE_BUILD_TYPE=Release; ninja -C out torpor"


def test_exec(cluster, api, pb, folder, results):
    """calls `Exec` {EXECS} times. The baseline is `runc exec` in a running container."""
    cluster.create("a", **TEMPLATE)
    runc = configure_runc(folder / "runc", "/bin/sleep", "600")
    request = pb.ExecRequest(start=pb.ExecStart(name="a", command=["/bin/true"]))

    def exec_true():
        assert list(api.Exec(iter([request])))[-1].exit.status == 0

    ours, theirs = [], []
    runc("run", "--detach", "--bundle", folder / "runc", "bench")
    try:
        for _ in range(WARM_UP + EXECS):
            time.sleep(GAP_S)
            ours.append(milliseconds(exec_true))
            time.sleep(GAP_S)
            theirs.append(milliseconds(runc, "exec", "bench", "/bin/true"))
    finally:
        runc("delete", "--force", "bench")
    results.record("`/bin/true`, to its status", ours[WARM_UP:], "`runc exec`", theirs[WARM_UP:], most=0.25)


def tar_through_tls(folder, source):
    server = subprocess.Popen(f"socat -u -b262144 OPENSSL-LISTEN:{PORT},bind=127.0.0.1,reuseaddr,"
                              "cert=server.crt,key=server.key,verify=0 - | tar -x -C copy",
                              shell=True, cwd=folder)
    until(lambda: f":{PORT:04X} 00000000:0000 0A" in machine.read("/proc/thread-self/net/tcp"))

    def copy():
        sh(f"tar -c {source} | socat -u -b262144 - OPENSSL:127.0.0.1:{PORT},verify=0", folder)
        assert server.wait() == 0

    return timed(copy)


def copy_and_measure(cluster, peaks, *operands):
    """GNU time starts it, as a child of this process would begin with this one's peak."""
    result = subprocess.run(["time", "-f", "%M", TORPOR, "--config", cluster.config, "cp", *operands],
                            check=True, stderr=subprocess.PIPE)
    peaks.append(int(result.stderr) / 1024)


def test_cp(cluster, folder, archive, results):
    """runs the CLI {COPIES} times each way. The baseline pipes tar through socat's TLS on loopback."""
    make_certificates(folder)
    sh(f"tar -xf {archive}; head -c 1G /dev/urandom >large; head -c 256M large >small", folder)
    pids = [cluster.members()[name]["pid"] for name in ("scheduler-1", "node-1")]
    peaks = {}
    for source, title in ("small", None), ("large", "A file of 1 GiB"), ("one", "The workspace"):
        ups, downs, theirs, of_cli = [], [], [], []
        for _ in range(COPIES):
            cluster.create("a", "--node", "node-1", **TEMPLATE)
            for name in "copy", "back":
                (folder / name).mkdir()
            ups.append(timed(copy_and_measure, cluster, of_cli, folder / source, "a:"))
            downs.append(timed(copy_and_measure, cluster, of_cli, f"a:{source}", folder / "back"))
            theirs.append(tar_through_tls(folder, source))
            cluster.ok("delete", "a")
            for name in "copy", "back":
                if source == "one":  # ext4 is slow to find inodes among many that it has just freed.
                    (folder / name).rename(folder / f"{name}-{len(ups)}")
                else:
                    shutil.rmtree(folder / name)
        peaks[source] = [max(of_cli), *map(peak_mib, pids)]
        for direction, ours in (("in", ups), ("out", downs)) if title else ():
            results.record(f"{title}, {direction}", ours, "tar through TLS", theirs, most=2)
    results.record("Peaks of the CLI, the scheduler and the agent together, after 1 GiB", sum(peaks["large"]),
                   "after 256 MiB", sum(peaks["small"]), "MiB", most=1.25)


def test_stalled_forwards(cluster, results):
    """opens {STALLED} connections to a server that sends all it can, reads none of them, and takes the growth
    of the scheduler's `VmHWM`."""
    server = ["socat", "TCP-LISTEN:7,fork,reuseaddr", "OPEN:/dev/zero"]
    cluster.create("a", services=[server], **TEMPLATE)
    port = json.loads(hear(cluster.spawn("--json", "forward", "a", "0:7")))["local_port"]
    scheduler = cluster.members()["scheduler-1"]["pid"]
    before = peak_mib(scheduler)
    with contextlib.ExitStack() as clients:
        for _ in range(STALLED):
            assert clients.enter_context(socket.create_connection(("127.0.0.1", port))).recv(1)
        time.sleep(5)
    each = (peak_mib(scheduler) - before) / STALLED
    results.record("The scheduler's memory for each", each, "gRPC's window", 1, "MiB", most=2)


def test_build(cluster, api, pb, folder, results):
    """builds Torpor's CLI with CMake and Ninja, {BUILDS} times, with the same compiler on both sides."""
    sh(f"mkdir source; git -C {ROOT} ls-files -z | tar -c -C {ROOT} --null -T - | tar -x -C source", folder)
    cluster.create("a", **{**TEMPLATE, "resources": {"cpu": os.cpu_count(), "memory": "8GiB"}})
    cluster.ok("cp", folder / "source", "a:")
    ours, theirs = [], []
    for _ in range(BUILDS):
        ours.append(timed(run, api, pb, "a", BUILD))
        theirs.append(timed(sh, f"export PATH=/usr/bin; {BUILD}", folder))
    results.record("A C build in a runner", ours, "on the host", theirs, most=1.1)
