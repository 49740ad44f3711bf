"""The store and the nodes' disks stay bounded, and damage is found."""
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import until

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


def test_a_file_that_keeps_being_replaced_is_stored_about_once(cluster):
    cluster.create("a", resources={"disk": "4GiB"}, snapshot_every="never")
    cluster.sh("a", "head -c 24M /dev/urandom >/dev/shm/seed")
    cluster.ok("exec", "-d", "a", "--", "sh", "-c",
               "for i in $(seq 3000); do (echo $i; cat /dev/shm/seed) >new; mv new file;"
               " echo $i >count; done")
    until(lambda: int(cluster.sh("a", "cat count || true") or 0) > 20)
    snapshot = cluster.snapshot("a")
    [row] = [row for row in cluster.snapshots("a") if row["id"] == snapshot]
    assert row["stored_bytes"] < 5 * (24 << 20) and row["added_bytes"] < 12 * (24 << 20), row
    cluster.ok("fork", "a", "b", "--snapshot", snapshot)
    assert cluster.sh("b", "tail -c 24M file | sha256sum") == cluster.sh("a", "sha256sum </dev/shm/seed")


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
