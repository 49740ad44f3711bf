"""Runners whose data must not be kept, and runners with a time to live."""
import pytest

from harness import machine, until
from harness.servers.etcd import Etcd

MARK = "patient-4711"
QUICK = {"ephemeral": True, "idle": {"freeze": "200ms"}}


@pytest.mark.cluster(nodes=1)
def test_its_disk_stays_on_the_node_and_its_end_leaves_nothing(cluster):
    cluster.restart("scheduler-1", seal_size="4KiB")
    runner = cluster.puppet("e", **QUICK)
    cluster.sh("e", "echo kept >record")
    assert cluster.ask("e", f"reply('{MARK}'); commit(sync_disk=True)") == MARK
    assert MARK.encode() not in b"".join(Etcd(cluster).read("torpor/").values())
    assert cluster.ask("e", f"reply('{MARK}' * 4000)") == MARK * 4000
    until(lambda: any(path.suffix == ".segment" for path in cluster.stored("logs")))
    cluster.ok("send", "e", f"reply('{MARK}')", "--after", "100ms")
    until(lambda: cluster.data("e", "output") == [MARK, MARK * 4000, MARK])
    cluster.await_state("e", "frozen")
    for words in (["hibernate", "e"], ["snapshot", "create", "e"], ["fork", "e",
                                                                    "twin"], ["rewind", "e",
                                                                              "1"], ["rebase", "e", "host"]):
        assert "ephemeral" in cluster.refused(*words)
    cluster.ok("swap", "e", "puppet@1")
    cluster.restart("node-1")
    assert cluster.sh("e", "cat record") == "kept" and not cluster.stored("disks")
    cluster.ok("store", "check")

    cluster.ok("delete", "e")
    assert not cluster.image(runner).exists()
    until(lambda: not cluster.stored("logs"))
    left = [key for key in Etcd(cluster).read("torpor/") if runner["id"] in key or key.endswith("/default/e")]
    assert {key.split("/")[1]
            for key in left} <= {"lifecycle", "left", "litter", "trash", "templates", "stamps"}
    assert "never stored" in cluster.refused("template", "apply", "-",
                                             stdin=b"{name: t, ephemeral: true, idle: {hibernate: 5m}}")


@pytest.mark.cluster(nodes=1)
def test_only_its_owner_sees_it(cluster):
    ada, bob, app = (cluster.user("app", *bounds) for bounds in (["--owner", "ada"], ["--owner", "bob"], []))
    cluster.apply(name="t", ephemeral=True)
    app.ok("create", "hers", "--template", "t", "--owner", "ada")
    app.ok("create", "its", "--template", "t")
    for client, seen in (ada, ["hers"]), (app, ["its"]), (bob, []), (cluster, []):
        assert [row["name"] for row in client.rows("list")] == seen
        assert [row["name"] for row in client.rows("list", "--node", "node-1")] == seen
        for name in "hers", "its":
            for words in ["get", name], ["log", name], ["exec", name, "--", "true"]:
                assert (client.run(*words).returncode == 0) == (name in seen), (name, words)
    assert "no runner" in bob.refused("delete", "hers") and "no runner" in app.refused("delete", "hers")
    for name in "hers", "its":
        cluster.ok("delete", name)
    assert not ada.rows("list") and not cluster.sandboxes()


def test_a_drain_waits_for_it_and_only_force_destroys_it(cluster):
    runner = cluster.create("e", "--node", "node-1", **QUICK)
    cluster.sh("e", "echo kept >record")
    cluster.await_state("e", "frozen")
    [step] = cluster.rows("node", "drain", "node-1", "--dry-run")
    assert step["action"] == "wait" and "--force destroys it" in step["reason"]
    assert "e: it is ephemeral" in cluster.refused("node", "drain", "node-1", "--deadline", "1s")
    assert cluster.sh("e", "cat record") == "kept"
    assert cluster.rows("node", "drain", "node-1", "--force")[0]["forced"] == 1
    assert not cluster.rows("list") and not cluster.image(runner).exists() and not cluster.stored("disks")


@pytest.mark.cluster(node_lease="2s")
def test_a_node_that_comes_back_keeps_no_disk_of_one_that_has_left(cluster):
    runner = cluster.puppet("e", "--node", "node-1", ephemeral=True)
    cluster.sh("e", f"echo {MARK} >record; sync record")
    assert any(MARK.encode() in part for part in machine.allocated(cluster.image(runner)))
    with cluster.stalled("node-1"):
        until(lambda: cluster.node_state("node-1") == "lost")
        assert cluster.evaluate("e", "[live['reason'], os.path.exists('record')]") == ["recovered", False]
    until(lambda: not cluster.image(runner).exists())


@pytest.mark.cluster(nodes=1)
def test_a_runner_is_deleted_at_its_ttl_awake_or_not(cluster):
    cluster.create("stays", ttl="30d")
    cluster.create("asleep", ttl="5s")
    cluster.run("hibernate", "asleep")
    runner = cluster.create("e", ephemeral=True, ttl="2s")
    assert runner["expires"] > runner["created"]
    until(lambda: [row["name"] for row in cluster.rows("list")] == ["stays"])
    assert not cluster.image(runner).exists()
    assert len(Etcd(cluster).read("torpor/expiry/")) == 1
