"""The store and the nodes' disks stay bounded, and damage is found."""
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import machine, until
from harness.cluster import Cluster

pytestmark = pytest.mark.cluster(nodes=1)


def test_retention_and_the_collector_bound_a_runner_that_keeps_rewriting(cluster):
    cluster.restart("scheduler-1", gc_interval="100ms")
    cluster.create("a", keep_snapshots=2)
    digest = cluster.sh("a", "head -c 4M /dev/urandom >data; sha256sum data")
    manual = cluster.snapshot("a")
    for _ in range(6):
        cluster.sh("a", "head -c 4M /dev/urandom >data")
        cluster.ok("hibernate", "a")
    assert [row["kind"] for row in cluster.snapshots("a")] == ["manual", "automatic", "automatic"]
    until(lambda: cluster.stored_mib() < 14, "the collector")
    cluster.ok("rewind", "a", manual)
    for row in cluster.snapshots("a"):
        cluster.ok("snapshot", "delete", "a", row["id"])
    until(lambda: cluster.stored_mib() < 5, "the collector")
    assert cluster.get("a")["stored_bytes"] == pytest.approx(sum(cluster.stored().values()), rel=0.01)
    assert cluster.snapshots("a") == [] and cluster.sh("a", "sha256sum data") == digest
    assert "no snapshot" in cluster.refused("snapshot", "delete", "a", manual)


def test_mostly_dead_packs_are_rewritten_and_freed(cluster):
    cluster.create("a", keep_snapshots=1)
    cluster.sh("a", "for i in $(seq 10 73); do head -c 512K /dev/urandom >$i; done")
    cluster.ok("hibernate", "a")
    digests = cluster.sh("a", "rm ?[1-8]; sha256sum *")
    cluster.ok("hibernate", "a")
    assert cluster.stored_mib() > 32 and cluster.rows("store", "gc")[0]["deleted_bytes"] > 30 << 20
    assert cluster.stored_mib() < 10
    cluster.ok("fork", "a", "b")
    assert cluster.sh("b", "sha256sum *") == digests


def test_deleting_a_runner_frees_all_that_only_it_used(cluster):
    parent = cluster.puppet("a")
    digest = cluster.sh("a", "head -c 4M /dev/urandom >shared; sha256sum shared")
    cluster.ask("a", "reply('shared')")
    cluster.ok("fork", "a", "b")
    cluster.ask("a", "open('own', 'wb').write(os.urandom(8 << 20)); reply(os.urandom(100000).hex())")
    cluster.ok("hibernate", "a")
    until(lambda: cluster.get("a")["stored_bytes"] > (12 << 20) + 100000, "the log to be sealed")
    cluster.ok("delete", "a")
    until(lambda: cluster.stored_mib() < 5 and sum(cluster.stored("logs").values()) < 1000, "the collector")
    cluster.ok("fork", "b", "c")
    assert cluster.sh("c", "sha256sum shared") == digest and cluster.data("c", "output") == ["shared"]
    for name in "bc":
        cluster.ok("delete", name)
    until(lambda: not list(cluster.store.glob(f"*/*/{parent['id']}")), "the collector")


def test_collections_are_safe_beside_uploads_forks_and_deletions(cluster, api, pb):
    cluster.restart("scheduler-1", gc_interval="100ms")
    cluster.create("r0", keep_snapshots=1, snapshot_every="100ms", resources={"disk": "256MiB"})
    stop = threading.Event()

    def collect():
        deleted = 0
        while not stop.wait(0.01):
            for progress in api.CollectGarbage(pb.CollectGarbageRequest(), wait_for_ready=True):
                deleted += progress.deleted_objects
        return deleted

    with ThreadPoolExecutor(1) as pool:
        collector = pool.submit(collect)
        try:
            for i in range(8):
                digests = cluster.sh(f"r{i}", f"head -c 18M /dev/urandom >bulk; date >{i}; sha256sum *")
                cluster.ok("fork", f"r{i}", f"r{i + 1}")
                cluster.ok("delete", f"r{i}")
                assert cluster.sh(f"r{i + 1}", "sha256sum *") == digests
        finally:
            stop.set()
    assert collector.result() > 0 and cluster.rows("store", "check")[0]["damaged"] == 0


def test_check_names_each_damaged_object_and_the_collector_then_spares_the_rest(cluster):
    cluster.puppet("a")
    cluster.ask("a", "open('random', 'wb').write(os.urandom(2 << 20))")
    cluster.ok("hibernate", "a")
    [segment] = until(lambda: cluster.get("a")["stored_bytes"] > cluster.snapshots("a")[0]["stored_bytes"]
                      and cluster.stored("logs"))
    [sound] = cluster.rows("store", "check")
    assert (sound["snapshots"], sound["segments"], sound["damaged"]) == (1, 1, 0) and sound["chunks"] > 32
    objects = cluster.stored()
    [pack], [root] = ([path for path in objects if path.suffix == suffix] for suffix in (".pack", ".map"))
    for victim, owner in (pack, "snapshot 1 of a"), (segment, "the log of a"), (root, "snapshot 1 of a"):
        content = victim.read_bytes()
        middle = len(content) // 2
        victim.write_bytes(content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1:])
        message = cluster.refused("store", "check")
        assert victim.name in message and owner in message
        assert (cluster.run("store", "gc").returncode != 0) == (victim == root)
        assert cluster.stored() == objects
        victim.write_bytes(content)


def test_a_snapshot_heals_a_store_that_has_lost_its_parent(cluster):
    cluster.create("a", keep_snapshots=1)
    digest = cluster.sh("a", "head -c 2M /dev/urandom >random; sha256sum random")
    cluster.ok("snapshot", "delete", "a", cluster.snapshot("a"))
    for path in cluster.stored():
        path.unlink()
    cluster.sh("a", "touch changed")
    cluster.ok("fork", "a", "b")
    assert cluster.sh("b", "sha256sum random") == digest


def test_the_collector_leaves_another_clusters_objects(cluster, folder):
    cluster.create("a")
    cluster.ok("hibernate", "a")
    objects, other = cluster.stored(), Cluster(folder / "other")
    other.local("up", "--nodes", 1, "--store", cluster.store)
    try:
        assert "another cluster's" in other.refused("store", "gc") and cluster.stored() == objects
    finally:
        other.close()


def test_the_cache_is_bounded_and_never_evicts_a_disk_that_is_not_stored(cluster):
    cluster.restart("node-1", cache_size="20MiB")
    runners = {name: cluster.create(name) for name in ("live", "old", "new")}
    digests = {name: cluster.sh(name, f"head -c {size}M /dev/urandom >random; sync; sha256sum random")
               for name, size in (("live", 30), ("old", 10), ("new", 10))}
    for name in "old", "new":
        cluster.ok("hibernate", name)
    until(lambda: not cluster.image(runners["old"]).exists(), "an eviction")
    with cluster.store_away():
        assert [cluster.sh(name, "sha256sum random") for name in ("live", "new")] == [
            digests["live"], digests["new"]]
    assert cluster.sh("old", "sha256sum random") == digests["old"]


@pytest.fixture
def small_disk(folder):
    """A file system of 400 MiB."""
    point = folder / "small"
    point.mkdir()
    subprocess.run(["mke2fs", "-qt", "ext4", "-m0", "-b4096", folder / "small.img", "400M"], check=True,
                   capture_output=True)
    subprocess.run(["mount", "-o", "loop", folder / "small.img", point], check=True)
    yield point
    subprocess.run(["umount", "--recursive", point], check=True)
    until(lambda: not machine.loop_devices(folder))


def test_a_node_whose_disk_fills_stops_at_its_floor_and_corrupts_nothing(small_disk, cluster):
    state = cluster.folder / "node-1/state"
    cluster.local("down")
    subprocess.run(["mount", "--bind", small_disk, state], check=True)
    try:
        cluster.local("up")
        cluster.restart("node-1", disk_floor="100MiB")
        cached = cluster.create("cached")
        cluster.sh("cached", "head -c 20M /dev/urandom >random")
        cluster.ok("hibernate", "cached")
        (small_disk / "ballast").write_bytes(bytes(120 << 20))
        cluster.puppet("bystander")
        cluster.ask("bystander", "open('file', 'w').write('kept')")
        runner = cluster.create("a")
        writer = cluster.spawn("exec", "a", "--", "sh", "-c", "yes | head -c 200M >big; sync; wc -c <big")

        until(lambda: "short of disk space" in cluster.get("a")["problem"]
              and not cluster.image(cached).exists()
              and "short of disk space" in cluster.run("exec", "a", "--", "true").stderr.decode())
        assert cluster.get("a")["state"] == "frozen" and writer.poll() is None
        free = subprocess.run(["sh", "-c", 'sync -f "$0"; stat -fc %a "$0"', small_disk], capture_output=True)
        assert int(free.stdout) * 4096 > 50 << 20
        cluster.ok("hibernate", "bystander")

        (small_disk / "ballast").unlink()
        assert writer.stdout.readline() == b"%d\n" % (200 << 20)
        assert cluster.sh("a", "uniq -c big; rm big").split() == [str(100 << 20), "y"]
        cluster.ok("hibernate", "a")
        subprocess.run(["e2fsck", "-fn", cluster.image(runner)], check=True, capture_output=True)
        assert cluster.system_events("a") == [] and cluster.sh("bystander", "cat file") == "kept"
    finally:
        cluster.check_clean_exit()
        cluster.local("down")
        subprocess.run(["umount", state], check=True)
        cluster.local("up")
