"""etcd, the store and the nodes must belong to one cluster, and etcd must hold its present."""
import contextlib
import shutil

import pytest
import yaml

from harness import until
from harness.cluster import Cluster
from harness.faults.etcd_quota import try_put
from harness.servers.etcd import Etcd

pytestmark = pytest.mark.cluster(nodes=1, node_lease="2s")


@contextlib.contextmanager
def etcd_on(cluster, replacement=None):
    """Puts an older copy of etcd's data folder in its place, or nothing. The caller stops and starts etcd."""
    data = cluster.folder / "etcd-1/state"
    right = data.rename(cluster.folder / "etcd-right")
    if replacement:
        shutil.copytree(replacement, data)
    try:
        yield
    finally:
        shutil.rmtree(data, ignore_errors=True)
        right.rename(data)


def fill(cluster):
    """Returns an older copy of etcd, which has the runner `old` in an earlier state, and not `new`."""
    cluster.create("old", snapshot_every="never", keep_snapshots=1)
    cluster.sh("old", "touch early")
    cluster.ok("hibernate", "old")
    cluster.kill("etcd-1")
    copy = shutil.copytree(cluster.folder / "etcd-1/state", cluster.folder / "etcd-older")
    cluster.start("etcd-1")
    until(lambda: cluster.run("exec", "old", "--", "touch", "late").returncode == 0)
    cluster.ok("hibernate", "old")
    cluster.puppet("new", snapshot_every="never")
    for _ in range(10):
        cluster.ask("new", "memory = 'kept'")
    cluster.sh("new", "touch unstored; sync")
    return copy


def disks_of(cluster):
    return sorted(cluster.folder.glob("node-1/state/*/*/disk.img"))


def assert_whole(cluster):
    until(lambda: cluster.run("get", "new").returncode == 0)
    assert cluster.sh("old", "ls") == "early\nlate" and cluster.sh("new", "ls") == "unstored"
    assert cluster.system_events("new") == [] and cluster.rows("store", "check")[0]["damaged"] == 0


@pytest.mark.parametrize("wrong", ["empty", "older"])
def test_schedulers_refuse_to_serve_while_etcd_has_gone_back(cluster, wrong):
    older = fill(cluster)
    disks = disks_of(cluster)
    cluster.kill("etcd-1")
    with etcd_on(cluster, older if wrong == "older" else None):
        cluster.start("etcd-1")
        until(lambda: "etcd is empty or an older copy" in cluster.logs()["node-1"], "the node to be told")
        assert "Start etcd on its own data folder" in cluster.logs()["scheduler-1"]
        assert cluster.monitor("scheduler-1", "/healthz")[0] == 503 and disks_of(cluster) == disks
        # It stays the wrong one when its revision has caught up.
        etcd = Etcd(cluster)
        for _ in range(300):
            assert try_put(etcd, "foreign", b"")
        assert "older copy" in cluster.refused("get", "old")
        cluster.kill("etcd-1")
    cluster.start("etcd-1")
    assert_whole(cluster)
    assert cluster.evaluate("new", "memory") == "kept"


@pytest.mark.parametrize("wrong, cause", [("empty", "etcd is empty, but the store belongs to cluster"),
                                          ("older", "so etcd is an older copy")])
def test_a_scheduler_does_not_start_on_an_etcd_that_has_gone_back(cluster, wrong, cause):
    older = fill(cluster)
    cluster.stop("scheduler-1")
    cluster.local("down")
    disks, objects = disks_of(cluster), cluster.stored()
    with etcd_on(cluster, older if wrong == "older" else None):
        assert cause in cluster.refused("local", "up", "--dir", cluster.folder)
        cluster.local("down")
        assert disks_of(cluster) == disks and cluster.stored() == objects
    cluster.local("up")
    assert_whole(cluster)


def test_a_node_tells_that_etcd_has_gone_back_when_the_store_cannot(cluster):
    older = fill(cluster)
    seen = (path := cluster.folder / "node-1/state/identity").read_bytes()
    cluster.ask("new", "pass")
    until(lambda: path.read_bytes() != seen, "a heartbeat")
    for member in "node-1", "scheduler-1", "etcd-1":
        cluster.kill(member)
    for mark in cluster.store.glob("cluster/identity/*/*"):
        mark.rename(mark.with_name("0-0"))
    with etcd_on(cluster, older):
        for member in "etcd-1", "scheduler-1":
            cluster.start(member)
        cluster.spawn("local", "start", "--dir", cluster.folder, "node-1")
        until(lambda: "etcd is empty or an older copy" in cluster.logs()["scheduler-1"])
        cluster.kill("etcd-1")
    cluster.start("etcd-1")
    assert_whole(cluster)


def test_an_operator_can_take_etcd_back_and_a_node_then_sets_newer_disks_aside(cluster):
    older = fill(cluster)
    for member in "scheduler-1", "etcd-1":
        cluster.stop(member)
    shutil.rmtree(cluster.folder / "etcd-1/state")
    older.rename(cluster.folder / "etcd-1/state")
    cluster.start("etcd-1")
    config = cluster.folder / "scheduler-1/config.yaml"
    config.write_text(yaml.safe_dump({**yaml.safe_load(config.read_text()), "hold_deletions": True}))
    cluster.start("scheduler-1")
    [disk] = until(lambda: cluster.rows("disk", "list"))
    assert disk["runner"] == "new" and "etcd does not know" in disk["reason"]
    cluster.restart("scheduler-1", hold_deletions=False)
    until(lambda: cluster.node_state("node-1") == "ready")
    cluster.ok("disk", "recover", disk["id"], "new")
    assert cluster.sh("new", "ls") == "unstored"


def test_a_second_cluster_does_not_start_on_the_same_store(cluster, folder):
    cluster.create("a")
    cluster.ok("hibernate", "a")
    other = Cluster(folder / "other")
    try:
        assert "the store belongs to cluster" in other.refused(
            "local", "up", "--dir", other.folder, "--nodes", 1, "--store", cluster.store)
    finally:
        other.local("down")
    assert len(list(cluster.store.glob("cluster/identity/*"))) == 1 and cluster.audit("--runner", "a")


@pytest.mark.parametrize("member", ["scheduler-1", "node-1"])
def test_a_daemon_stops_on_a_store_that_is_not_its_clusters(cluster, folder, member):
    cluster.create("a", snapshot_every="never")
    cluster.sh("a", "touch unstored")
    (folder / "unmounted").mkdir()
    cluster.kill(member)
    path = cluster.folder / member / "config.yaml"
    right = path.read_text()
    path.write_text(yaml.safe_dump({**yaml.safe_load(right), "store": str(folder / "unmounted")}))
    cluster.run("local", "start", "--dir", cluster.folder, member)
    until(lambda: cluster.members()[member]["state"] != "running")
    assert "the store has no trace of that cluster" in cluster.logs()[member]
    assert not list((folder / "unmounted").iterdir())
    path.write_text(right)
    cluster.start(member)
    assert cluster.sh("a", "ls") == "unstored"


def test_a_node_of_another_cluster_stops_until_an_operator_moves_it(cluster):
    cluster.create("a", snapshot_every="never")
    cluster.sh("a", "touch unstored; sync")
    cluster.local("down")
    disks = disks_of(cluster)
    shutil.rmtree(cluster.folder / "etcd-1/state")
    shutil.rmtree(cluster.store)
    cluster.store.mkdir()
    assert "but its schedulers serve cluster" in cluster.refused("local", "up", "--dir", cluster.folder)
    assert disks_of(cluster) == disks
    (cluster.folder / "node-1/state/identity").unlink()
    cluster.local("up")
    [disk] = until(lambda: cluster.rows("disk", "list"))
    cluster.ok("disk", "recover", disk["id"], "a")
    assert cluster.sh("a", "ls") == "unstored"
