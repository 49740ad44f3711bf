"""Snapshots and wakes of a real workspace. Each side starts with nothing left to flush."""
import mmap
import os
import subprocess
import time
from pathlib import Path

import pytest

from harness import machine, until
from harness.cluster import TORPOR
from harness.measuring.crowd import peak_mib
from harness.measuring.timing import make_runc, milliseconds
from harness.measuring.workload import TEMPLATE, run, sh, timed
from harness.servers.s3 import SERVER_PORT

RUNS, EDIT_RUNS, WARM_WAKES, UNTARS = 3, 7, 30, 5
EDIT = "while read -r file; do date +%N >>\"$file\"; done <edited"
MIB = 1 << 20


def pipe_in(cluster, name, path, *command):
    with open(path, "rb") as file:
        subprocess.run([TORPOR, "--config", cluster.config, "exec", "-i", name, "--", *command], stdin=file,
                       check=True)


def create(cluster, name, archive):
    runner = cluster.create(name, "--node", "node-1", **TEMPLATE)
    pipe_in(cluster, name, archive, "tar", "-x")
    return runner


def unpack(archive, folder):
    folder.mkdir()
    sh(f"tar -xf {archive}", folder)
    return folder


def wake_elsewhere(cluster, api, pb, runner, node):
    api.HibernateRunner(pb.HibernateRunnerRequest(name=runner["name"]))
    assert not cluster.image(runner, node).exists()

    def wake():
        api.WakeRunner(pb.WakeRunnerRequest(name=runner["name"], node=node))
        run(api, pb, runner["name"], "test -s edited")

    return timed(wake)


def agent_peaks(cluster):
    return [peak_mib(member["pid"]) for name, member in cluster.members().items() if name.startswith("node")]


def first_snapshot_and_cold_wake(cluster, api, pb, folder, archive, results):
    snapshots, backups, wakes, unpacks, durable = [], [], [], [], []
    for i in range(RUNS):
        runner = create(cluster, f"r{i}", archive)
        snapshots.append(timed(api.CreateSnapshot, pb.CreateSnapshotRequest(name=f"r{i}")))
        stored = cluster.snapshots(f"r{i}")[0]["stored_bytes"]
        wakes.append(wake_elsewhere(cluster, api, pb, runner, "node-2"))
        unpacks.append(timed(unpack, f"{archive}.zst", folder / f"host-{i}"))
        durable.append(unpacks[-1] + milliseconds(os.sync))
        sh("restic -q init", folder / f"host-{i}")
        backups.append(timed(sh, "restic -q backup .", folder / f"host-{i}"))
    results.record("First snapshot", snapshots, "restic", backups, times_faster=2.5)
    packed = Path(f"{archive}.zst").stat().st_size
    results.record("Its bytes", stored / MIB, "tar with `zstd -3`", packed / MIB, "MiB", most=1.25)
    results.record("Wake with no copy, to the first command", wakes, "unpacking that tar", unpacks,
                   times_faster=2)
    results.record("The same", wakes, "unpacking and a sync", durable)


def test_first_snapshot_and_cold_wake(cluster, api, pb, folder, archive, results):
    """calls `CreateSnapshot` of a running runner that has the workspace, and then wakes it on a node with no
    copy, {RUNS} times. The baselines are restic with a local repository, and tar. Each side starts after a
    `sync`. The wake depends on the speed of the host's disk: it writes the whole image and syncs it before it
    mounts. Unpacking leaves its files in memory, so it is also given with a sync."""
    first_snapshot_and_cold_wake(cluster, api, pb, folder, archive, results)


@pytest.fixture
def direct_s3(s3):
    s3.env["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{SERVER_PORT}"


def test_on_s3(direct_s3, cluster, api, pb, folder, archive, results):
    """is the same with Ceph as the store, on the same cores."""
    first_snapshot_and_cold_wake(cluster, api, pb, folder, archive, results)


def test_edits(cluster, api, pb, folder, archive, results):
    """appends a line to ten files of the workspace and calls `CreateSnapshot`, {EDIT_RUNS} times. The
    baseline is restic's incremental backup. The larger runner is then woken on another node. The agent's
    memory is its `VmHWM`; apart from a snapshot's map, which has an entry for each 16 MiB of data, it does
    not depend on the size of the disk."""
    create(cluster, "small", archive)
    large = create(cluster, "large", archive)
    run(api, pb, "large", "for i in $(seq 9); do cp -r one $i; done")
    host = unpack(archive, folder / "host")
    sh("restic -q init; restic -q backup .", host)
    samples = {"small": [], "large": [], "restic": []}
    for i in range(EDIT_RUNS + 1):
        for name in "small", "large":
            os.sync()
            run(api, pb, name, EDIT)
            samples[name].append(milliseconds(api.CreateSnapshot, pb.CreateSnapshotRequest(name=name)))
        sh(EDIT, host)
        samples["restic"].append(milliseconds(sh, "restic -q backup .", host))
    small, larger, restic = (values[1:] for values in samples.values())
    results.record("Snapshot after 10 edits", small, "restic", restic, times_faster=15)
    results.record("The same at ten times the size", larger, "at the first size", small, most=1.5)

    wake_elsewhere(cluster, api, pb, large, "node-2")
    for job, peak in zip(("store", "restore"), agent_peaks(cluster)):
        results.record(f"The agent's peak, to {job} the larger", peak, "a budget", 256, "MiB", most=1)


def test_warm_wake(cluster, api, pb, folder, archive, results):
    """is an `Exec` in a hibernated runner that has the workspace, {WARM_WAKES} times. The baseline is that of
    `create`."""
    create(cluster, "a", archive)
    runc = make_runc(folder / "runc")
    ours, theirs = [], []
    for _ in range(WARM_WAKES):
        api.HibernateRunner(pb.HibernateRunnerRequest(name="a"))
        until(lambda: not machine.loop_devices(cluster.folder))
        time.sleep(0.1)
        ours.append(timed(run, api, pb, "a", "test -s edited"))
        time.sleep(0.1)
        theirs.append(timed(runc))
    results.record("Wake on its copy, to the first command", ours, "`runc run`", theirs, most=1)


def on_warm_memory(function, *args):
    os.sync()
    mmap.mmap(-1, 1024 * MIB, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()
    return milliseconds(function, *args)


def test_untar(cluster, api, pb, folder, archive, results):
    """unpacks the workspace {UNTARS} times. Both sides read the archive from memory, and end with a sync of
    their file system. A runner's has a journal, and the host's may have none. Each side follows the use and
    release of 1 GiB of memory: a virtual machine's first touch of a page can cost as much as all else."""
    ours, theirs = [], []
    for i in range(UNTARS):
        cluster.create(f"r{i}", **TEMPLATE)
        pipe_in(cluster, f"r{i}", archive, "sh", "-c", "cat >/dev/shm/tar")
        ours.append(on_warm_memory(run, api, pb, f"r{i}", "tar -xf /dev/shm/tar; sync -f ."))
        run(api, pb, f"r{i}", "rm /dev/shm/tar")
        (folder / f"host-{i}").mkdir()
        theirs.append(on_warm_memory(sh, f"tar -xf {archive}; sync -f .", folder / f"host-{i}"))
    results.record("Untar in a runner", ours, "on the host", theirs, most=1.2)
