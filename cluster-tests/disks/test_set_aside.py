"""A disk that may hold unstored work is deleted only on an order that names its runner."""
import subprocess

import pytest

from harness import machine, until

pytestmark = pytest.mark.cluster(node_lease="2s")


def disks(cluster):
    result = cluster.run("--json", "disk", "list")
    return cluster.rows("disk", "list") if result.returncode == 0 else None


def write_unstored(cluster, name, **template):
    cluster.puppet(name, "--node", "node-1", snapshot_every="never", **template)
    cluster.ask(name, "open('stored', 'w').write('old')")
    cluster.sh(name, "echo only-here >unstored; sync")


def recover_elsewhere(cluster, *names):
    """Takes the first node away until its runners have gone on without it."""
    cluster.kill("node-1")
    for name in names:
        assert cluster.evaluate(name, "live['reason']") == "recovered"
    cluster.start("node-1")


def test_the_newer_disk_of_a_node_that_returns_can_be_listed_recovered_and_discarded(cluster):
    write_unstored(cluster, "a", run_as="1000")
    cluster.puppet("unchanged", "--node", "node-1")
    cluster.ask("unchanged", "open('stored', 'w')")
    recover_elsewhere(cluster, "a", "unchanged")
    until(lambda: len(cluster.sandboxes()) == 2, "the old instances to end")
    [disk] = until(lambda: disks(cluster))
    assert (disk["runner"], disk["node"], disk["tenant"]) == ("a", "node-1", "default")
    assert "gone back" in disk["reason"] and cluster.sh("a", "ls") == "stored"
    assert cluster.node("node-1")["set_aside_disks"] == 1
    assert cluster.metric("node-1", "torpor_node_disks", state="set_aside") == 1

    # Neither a wake on that node, nor the runner's deletion, nor a restart touches it.
    cluster.ok("hibernate", "a")
    cluster.ok("wake", "a", "--node", "node-1")
    cluster.ok("delete", "a")
    cluster.restart("node-1")
    assert until(lambda: disks(cluster)) == [disk]

    assert "exists already" in cluster.refused("disk", "recover", disk["id"], "unchanged")
    assert "cannot call" in cluster.user("app").refused("disk", "recover", disk["id"], "found")
    cluster.ok("disk", "recover", disk["id"], "found")
    cluster.ok("disk", "discard", disk["id"])
    assert cluster.rows("disk", "list", "--node", "node-1") == []
    cluster.destroy("node-1")
    assert cluster.sh("found", "id -u; cat unstored stored") == "1000\nonly-here\nold"


def test_a_bad_id_of_a_disk_is_refused(cluster):
    for id, cause in (("x", "NODE/NAME"), ("node-9/x-1-1", "no node"),
                      ("node-1/..", "see `torpor disk list`"),
                      ("node-1/../runners", "see `torpor disk list`"), ("node-1/", "see `torpor disk list`")):
        assert cause in cluster.refused("disk", "discard", id)
        assert cause in cluster.refused("disk", "recover", id, "found")
    assert cluster.rows("list") == [] and (cluster.folder / "node-1/state/runners").exists()


def test_a_disk_is_kept_for_its_time_and_a_list_says_when_a_node_is_silent(cluster, api, pb):
    for name in "ab":
        write_unstored(cluster, name)
    recover_elsewhere(cluster, "a", "b")
    until(lambda: len(disks(cluster) or []) == 2)
    first = api.ListSetAsideDisks(pb.ListSetAsideDisksRequest(page_size=1))
    second = api.ListSetAsideDisks(pb.ListSetAsideDisksRequest(page_size=1, page_token=first.next_page_token))
    assert sorted(disk.runner for disk in [*first.disks, *second.disks]) == ["a", "b"]
    assert not second.next_page_token
    assert first.disks[0].expire_time_us - first.disks[0].time_us == 7 * 86400 * 10**6
    cluster.kill("node-1")
    assert "node-1" in cluster.refused("disk", "list")
    cluster.start("node-1")
    cluster.restart("node-1", set_aside_retention="1s")
    until(lambda: not list((cluster.folder / "node-1/state/set-aside").iterdir()), "the disks to expire")


def test_a_runner_that_is_deleted_while_its_node_is_away_leaves_no_disk(cluster):
    write_unstored(cluster, "a")
    cluster.kill("node-1")
    cluster.ok("delete", "a")
    cluster.start("node-1")
    until(lambda: not list(cluster.folder.glob("node-1/state/runners/*"))
          and not list(cluster.folder.glob("node-1/state/set-aside/*")), "the order to arrive")


def test_a_rewind_while_the_node_is_away_sets_its_disk_aside(cluster):
    write_unstored(cluster, "a")
    snapshot = cluster.snapshots("a")[0]["id"]
    cluster.kill("node-1")
    until(lambda: cluster.node_state("node-1") == "lost")
    cluster.ok("rewind", "a", snapshot)
    cluster.start("node-1")
    [disk] = until(lambda: disks(cluster))
    cluster.ok("disk", "recover", disk["id"], "found", "--template", "a")
    assert cluster.evaluate("found", "open('unstored').read()") == "only-here\n"


@pytest.mark.parametrize("damaged", ["assignment", "superblock"])
def test_a_disk_is_set_aside_if_it_or_its_record_is_damaged(cluster, damaged):
    write_unstored(cluster, "a")
    image = cluster.image(cluster.get("a"))
    cluster.local("down")
    if damaged == "assignment":
        image.with_name("assignment").write_bytes(b"\xff" * 20)
    else:
        subprocess.run(["debugfs", "-wR", "clri <2>", image], check=True, capture_output=True)
    cluster.local("up")
    [disk] = until(lambda: disks(cluster))
    assert "damaged" in disk["reason"] and cluster.sh("a", "ls") == "stored"
    assert [event["event"] for event in cluster.system_events("a")] == ["recovered"]
    if damaged == "assignment":
        cluster.ok("disk", "recover", disk["id"], "found")
        assert cluster.sh("found", "cat unstored") == "only-here"
    else:
        kept = cluster.folder / "node-1/state/set-aside" / disk["id"].split("/")[1] / "disk.img"
        assert any(b"only-here" in part for part in machine.allocated(kept))


def test_a_rewind_keeps_the_present_so_that_it_can_be_undone(cluster):
    cluster.puppet("a", snapshot_every="never", keep_snapshots=1)
    cluster.ask("a", "emit('delta', 'first'); open('first', 'w')")
    [target] = cluster.snapshots("a")
    cluster.ask("a", "emit('delta', 'second')")
    cluster.sh("a", "echo unsaved >second; nohup sleep 600 >/dev/null 2>&1 &")
    with cluster.store_away():
        assert "could not be undone" in cluster.refused("rewind", "a", target["id"])
    result = cluster.run("rewind", "a", target["id"])
    [event] = cluster.system_events("a")
    assert f"rewind to snapshot {event['undo']}" in result.stderr.decode()
    assert event["processes"] == ["sleep 600"]
    assert cluster.get("a")["undo_snapshot"] == event["undo"] and cluster.sh("a", "ls") == "first"
    for i in range(3):
        cluster.ask("a", f"open('later-{i}', 'w')")
    cluster.ok("rewind", "a", event["undo"])
    assert cluster.evaluate("a", "[open('second').read(), replayed]") == [
        "unsaved\n", [["delta", "first"], ["delta", "second"]]]
    assert cluster.rows("disk", "list", "--node", cluster.get("a")["node"]) == []


@pytest.mark.cluster(nodes=1)
def test_rewinds_keep_their_last_ten_snapshots_and_no_other_makes_room(cluster):
    cluster.create("a", snapshot_every="never")
    own = cluster.snapshot("a")
    undone = []
    for i in range(12):
        cluster.sh("a", f"touch {i}")
        undone.append(cluster.rows("rewind", "a", own)[0]["undo_snapshot"])
    assert [row["id"] for row in cluster.snapshots("a")] == [own, *undone[2:]]
    cluster.ok("rewind", "a", undone[2])
    assert cluster.sh("a", "ls") == "2"
