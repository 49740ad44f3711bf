"""Moving a runner to another region."""
import json
import threading

import pytest

from harness import until
from harness.cluster import hear
from harness.regions import etcd_of, link_cut, record
from harness.servers.images import entry, import_root

pytestmark = pytest.mark.cluster(regions="a,b", nodes=1)
CONTENT = "sha256sum *"


def is_clean(client):
    keys = [
        key for area in ("moves/in", "moves/out", "runners", "segments", "snapshots", "inputs", "timers",
                         "receipts", "batches", "members") for key in etcd_of(client).read(f"torpor/{area}/")]
    return not keys and not client.stored() and not client.stored("logs")


def test_a_move_carries_the_disk_the_log_and_all_that_is_pending(cluster, regions):
    a, b = regions
    a.puppet("parent", "--owner", "ada", "--label", "k=v", env={"AT_START": "print('started', flush=True)"})
    a.ask("parent", "emit('checkpoint', 'one'); [emit('output', 'x' * 400000) for _ in range(4)]")
    a.ok("fork", "parent", "r")
    a.ok("delete", "parent")
    old = a.sh("r", f"head -c 20M /dev/urandom >old; {CONTENT}")
    snapshot = a.snapshot("r")
    new = a.sh("r", f"head -c 20M /dev/urandom >new; {CONTENT}")
    a.ask("r", "emit('delta', 'two')")
    a.ok("egress", "r", "--allow", "pypi.org")
    a.ok("send", "r", "reply('later')", "--after", "1h")
    a.restart("a-node-1", grace="300ms")
    a.ok("send", "r", "announce('stuck'); wait_for('go'); reply('freed')")
    numbers = [
        a.ok("send", "r", "--key", f"k{i}", stdin=f"reply({i}) # {'y' * 50000}".encode()) for i in range(3)]
    a.await_output("r", "stuck")
    before, log = a.get("r"), a.log("r")
    follower = a.spawn("--json", "log", "r", "--follow", "--from", len(log))
    assert json.loads(hear(follower)) == log[-1]

    [after] = a.rows("move", "r", "--region", "b", "--force")
    assert (after["region"], after["node"], after["state"]) == ("b", "b-node-1", "running")
    assert all(after[key] == before[key]
               for key in ("id", "owner", "labels", "created", "code", "pending_inputs"))
    assert after["epoch"] > before["epoch"] and b.log("r")[:len(log)] == log
    until(lambda: is_clean(a), "the source to forget it")
    assert not a.image(before, "a-node-1").exists()
    assert b.ok("send", "r", "--key", "k1", stdin=f"reply(1) # {'y' * 50000}".encode()) == numbers[1]
    assert b.sh("r", CONTENT) == new
    b.sh("r", "touch go")
    b.await_idle("r")
    assert b.data("r", "output")[4:] == ["stuck", "stuck", "freed", "0", "1", "2"]
    assert [json.loads(hear(follower)) for _ in b.log("r")[len(log):]] == b.log("r")[len(log):]
    assert b.evaluate("r",
                      "[live['reason'], replayed]") == ["woke", [["checkpoint", "one"], ["delta", "two"]]]
    assert len(b.rows("timer", "list", "r")) == 1 and "pypi.org" in b.ok("egress", "r")
    assert b.ok("output", "r").count("started") >= 2
    assert "moved_out" in a.happenings() and b.happenings("--runner=r", "--region=b")[0] == "moved_in"
    assert [event["region"] for event in a.audit("--runner", "r", method="Exec")] == ["a", "a", "b", "b"]
    b.ok("store", "gc")
    assert b.stored_mib() < 45
    b.ok("store", "check")

    b.ok("hibernate", "r")
    assert b.rows("move", "r", "--region", "a")[0]["state"] == "hibernated"
    a.ok("rewind", "r", snapshot)
    assert a.sh("r", CONTENT) == old


def test_a_move_brings_images_and_code_that_have_no_name_any_more(cluster, regions):
    a, b = regions
    import_root(a, "app", entry("version", b"1"))
    a.create("r", image="app")
    a.sh("r", "echo kept >note")
    snapshot = a.snapshot("r")
    import_root(a, "app", entry("version", b"2"))
    a.ok("rebase", "r", "app")
    a.ok("template", "delete", "r")
    a.ok("image", "delete", "app")
    until(lambda: len(b.rows("image", "list")) == 1)
    b.ok("store", "gc")
    assert not b.stored("images")
    a.ok("move", "r", "--region", "b")
    b.ok("store", "gc")
    assert b.sh("r", "cat note /version") == "kept\n2"
    b.ok("rewind", "r", snapshot)
    assert b.sh("r", "cat note /version") == "kept\n1"


def test_messages_are_handled_once_and_in_order_while_it_moves_back_and_forth(cluster, regions):
    a, b = regions
    a.puppet("r")
    is_over, sent = threading.Event(), []

    def keep_sending():
        while not is_over.is_set():
            text = str(len(sent))
            sent.append((text, regions[len(sent) % 2].run("send", "r",
                                                          f"open('n', 'a').write('{text} '); reply({text})")))

    thread = threading.Thread(target=keep_sending)
    thread.start()
    try:
        for client, to in (a, "b"), (a, "a"), (b, "b"), (b, "a"), (a, "b"):
            assert client.rows("move", "r", "--region", to)[0]["region"] == to
    finally:
        is_over.set()
        thread.join()
    assert [result.stderr for _, result in sent if result.returncode] == []
    a.await_idle("r")
    assert a.data("r", "output") == [text for text, _ in sent] == a.sh("r", "cat n").split()


def test_a_move_that_cannot_be_made_leaves_the_runner_as_it_is(cluster, regions):
    a, b = regions
    acme = a.tenant("acme", quota={"runners": 1})
    for client in a, acme:
        client.create("r")
    a.create("r", "--region", "b")
    acme.create("other", "--region", "b")
    a.restart("a-node-1", labels={"gpu": "yes"})
    a.create("picky", node_labels={"gpu": "yes"})
    a.create("secret", ephemeral=True)
    for client, name, cause in [(a, "r", 'has a runner "r" already'), (acme, "r", "quota of 1 runners"),
                                (a, "picky", "no node with gpu=yes"), (a, "secret", "ephemeral")]:
        assert cause in client.refused("move", name, "--region", "b")
        assert (client.get(name)["region"], client.get(name)["epoch"]) == ("a", 1)
    assert "already" in a.get("r")["move_problem"]
    until(lambda: not etcd_of(b).read("torpor/moves/"))


def test_a_move_that_is_called_off_or_whose_runner_is_deleted_leaves_no_copy(cluster, regions, pb):
    a, b = regions
    for name in "kept", "deleted":
        a.create(name)
        a.sh(name, "head -c 1M /dev/urandom >data")
    with cluster.stalled("b-node-1"):
        moves = [a.spawn("move", name, "--region", "b") for name in ("kept", "deleted")]
        until(lambda: all(record(b, name) and record(b, name).next_node for name in ("kept", "deleted")))
        assert [row["region"] for row in b.rows("list")] == ["a", "a"]
        assert b.sh("kept", "echo running") == "running" and b.get("kept")["next_region"] == "b"
        assert "exists already" in b.refused("create", "kept")
        with link_cut(cluster):
            assert a.rows("move", "kept", "--region", "a")[0]["epoch"] == 1
            a.ok("delete", "deleted")
    assert [move.wait(60) for move in moves] == [1, 1]
    until(lambda: is_clean(b), "the copies to go")
