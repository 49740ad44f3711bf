"""Snapshots and wakes of a real workspace. Each side starts with nothing left to flush."""
import os
import statistics
import subprocess
import time
from pathlib import Path

import pytest

from harness import machine, until
from harness.cluster import TORPOR
from harness.s3 import SERVER_PORT
from harness.timing import make_runc, milliseconds, print_ratio, report
from harness.workload import TEMPLATE, peak_mib, run, sh, timed

RUNS, EDIT_RUNS, WARM_WAKES, UNTARS = 3, 9, 30, 5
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


def first_snapshot_and_cold_wake(cluster, api, pb, folder, archive):
    snapshots, backups, wakes, unpacks, syncs, writes = [], [], [], [], [], []
    for i in range(RUNS):
        runner = create(cluster, f"r{i}", archive)
        snapshots.append(timed(api.CreateSnapshot, pb.CreateSnapshotRequest(name=f"r{i}")))
        stored = cluster.snapshots(f"r{i}")[0]["stored_bytes"]
        wakes.append(wake_elsewhere(cluster, api, pb, runner, "node-2"))
        unpacks.append(timed(unpack, f"{archive}.zst", folder / f"host-{i}"))
        syncs.append(milliseconds(os.sync))
        writes.append(timed(sh, f"dd if={archive} of=raw-{i} bs=1M oflag=direct status=none", folder))
        sh("restic -q init", folder / f"host-{i}")
        backups.append(timed(sh, "restic -q backup .", folder / f"host-{i}"))
    report("first snapshot", snapshots, "restic's first backup", backups, times_faster=2.5)
    packed = Path(f"{archive}.zst").stat().st_size
    print(f"\nstored {stored / MIB:.1f} MiB; tar with zstd -3 {packed / MIB:.1f} MiB")
    print_ratio(stored / packed, most=1.25)
    report("wake with no copy, to the first command", wakes, "unpacking that tar", unpacks, times_faster=2)
    print(f"the wake is durable. A sync after the unpacking takes {statistics.median(syncs):.0f} ms more, "
          f"and dd writes the plain archive in {statistics.median(writes):.0f} ms")
    print(f"\nthe agents' peak memory: {max(agent_peaks(cluster)):.0f} MiB")


def test_first_snapshot_and_cold_wake(cluster, api, pb, folder, archive):
    first_snapshot_and_cold_wake(cluster, api, pb, folder, archive)


@pytest.fixture
def direct_s3(s3):
    s3.env["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{SERVER_PORT}"


def test_the_same_on_s3(direct_s3, cluster, api, pb, folder, archive):
    """MinIO shares the cores."""
    first_snapshot_and_cold_wake(cluster, api, pb, folder, archive)


def test_snapshot_after_edits(cluster, api, pb, folder, archive):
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
    report("snapshot after 10 edits", small, "restic's incremental backup", restic, times_faster=15)
    report("the same at ten times the size", larger, "at the first size", small, most=1.5)

    wake_elsewhere(cluster, api, pb, large, "node-2")
    writing, restoring = agent_peaks(cluster)
    print(f"\nthe agent's peak memory at ten times the size: {writing:.0f} MiB to store, "
          f"{restoring:.0f} MiB to restore; against 256 MiB:")
    print_ratio(max(writing, restoring) / 256, most=1)


def test_warm_wake(cluster, api, pb, folder, archive):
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
    report("wake on its copy, to the first command", ours, "runc run of /bin/true", theirs, most=1)


def test_untar(cluster, api, pb, folder, archive):
    """Both read the archive from memory, and end with a sync of their file system."""
    ours, theirs = [], []
    for i in range(UNTARS):
        cluster.create(f"r{i}", **TEMPLATE)
        pipe_in(cluster, f"r{i}", archive, "sh", "-c", "cat >/dev/shm/tar")
        ours.append(timed(run, api, pb, f"r{i}", "tar -xf /dev/shm/tar; sync -f ."))
        run(api, pb, f"r{i}", "rm /dev/shm/tar")
        (folder / f"host-{i}").mkdir()
        theirs.append(timed(sh, f"tar -xf {archive}; sync -f .", folder / f"host-{i}"))
    report("untar in a runner", ours, "on the host", theirs, most=1.2)
