"""Taking a machine away with warning."""
import threading
import time

import pytest

from harness import until
from harness.cluster import hear
from harness.servers.etcd import Etcd

HOLD = "say(type='hold')"


def drain(cluster, *words):
    return cluster.rows("node", "drain", *words)[0]


def counts(row):
    return [row[key] for key in ("state", "moved", "hibernated", "forced", "remaining")]


def test_a_cordon_keeps_runners_away_and_outlasts_a_reboot(cluster):
    cluster.create("a", "--node", "node-1")
    assert cluster.ok("node", "cordon", "node-1") == "node-1 is cordoned\n"
    cluster.local("down")
    cluster.local("up")
    assert cluster.node("node-1")["cordoned"] and cluster.get("a")["node"] == "node-1"
    assert "node node-1 is cordoned" in cluster.refused("create", "b", "--node", "node-1")
    cluster.ok("hibernate", "a")
    assert cluster.rows("wake", "a")[0]["node"] == "node-2"
    cluster.ok("node", "uncordon", "node-1")
    assert cluster.create("b")["node"] == "node-1"
    assert 'no node "node-9"' in cluster.refused("node", "cordon", "node-9")
    assert 'no node "node-9"' in cluster.refused("node", "drain", "node-1", "node-9")
    assert "named twice" in cluster.refused("node", "drain", "node-1", "node-1")
    assert not cluster.node("node-1")["cordoned"]


@pytest.mark.cluster(nodes=3)
def test_idle_runners_hibernate_and_busy_ones_move_between_two_inputs(cluster, api, pb):
    cluster.create("idle", "--node", "node-1", idle={"freeze": "100ms"})
    cluster.create("sleepless", "--node", "node-2", idle={"hibernate": "never"})
    cluster.puppet("busy", "--node", "node-1")
    cluster.await_state("idle", "frozen")
    # An input that was interrupted would run twice, and write its number twice.
    work = b"open('numbers', 'a').write(f'{number} '); time.sleep(0.03); reply(number)"
    sent, is_over = [], threading.Event()

    def keep_sending():
        while not is_over.wait(0.02):
            sent.append(api.Send(pb.SendRequest(name="busy", data=work)).input)

    sender = threading.Thread(target=keep_sending)
    sender.start()
    try:
        cluster.await_output("busy", "5")
        rows = cluster.rows("node", "drain", "node-1", "node-2")
        for node in "node-1", "node-2":
            cluster.destroy(node)
    finally:
        is_over.set()
        sender.join()
    assert [counts(row) for row in rows] == [["drained", 1, 1, 0, 0], ["drained", 1, 0, 0, 0]]
    cluster.await_idle("busy")
    assert cluster.sh("busy", "cat numbers").split() == cluster.data("busy", "output") == list(map(str, sent))
    assert cluster.system_events("busy") == [] and cluster.get("busy")["epoch"] == 2
    assert cluster.get("idle")["state"] == "hibernated"
    until(lambda: cluster.get("sleepless")["node"] == "node-3")


def test_a_long_input_is_waited_for_with_its_disk_copied_ahead_and_the_next_is_kept_back(cluster):
    runner = cluster.puppet("a", "--node", "node-1")
    cluster.ok("send", "a", "open('large', 'wb').write(os.urandom(8 << 20)); announce('in'); wait_for('go')")
    cluster.ok("send", "a", "reply(live['reason'])")
    cluster.await_output("a", "in")
    cluster.ok("node", "drain", "node-1", "--detach")
    until(lambda: cluster.node("node-1")["drain"]["blockers"] == [
        {"runner": "a", "reason": "it is in a turn"}])
    assert cluster.image(runner, "node-2").stat().st_blocks * 512 > 8 << 20
    cluster.sh("a", "touch go")
    assert counts(drain(cluster, "node-1"))[0] == "drained"
    cluster.await_idle("a")
    assert cluster.data("a", "output") == ["in", "woke"]


def test_more_busy_runners_than_slots_each_leave_at_their_next_boundary(cluster):
    names = [f"r{i}" for i in range(8)]
    cluster.puppet(names[0], "--node", "node-1")
    for name in names:
        if name != names[0]:
            cluster.create(name, "--template", names[0], "--node", "node-1")
        cluster.ok("send", name, "announce('in')\nwhile not os.path.exists('go'): time.sleep(0.2)")
        cluster.ok("send", name, "announce(live['reason']); time.sleep(600)")
    cluster.await_output(names[-1], "in")
    cluster.ok("node", "drain", "node-1", "--parallel", "1", "--detach")
    until(lambda: [row["reason"] for row in cluster.node("node-1")["drain"]["blockers"]]
          == ["it is in a turn"] * len(names))
    for name in names:
        cluster.sh(name, "touch go")
        until(lambda: cluster.data(name, "output") == ["in", "woke"], f"{name} to move")


def test_room_is_made_for_a_runner_that_never_hibernates(cluster):
    cluster.restart("node-2", capacity={"cpu": 2})
    cluster.create("idle", "--node", "node-2", idle={"freeze": "100ms"})
    cluster.create("server", "--node", "node-1", idle={"hibernate": "never"})
    cluster.await_state("idle", "frozen")
    cluster.ok("node", "drain", "node-1")
    until(lambda: [row["node"] for row in cluster.rows("list")] == ["", "node-2"])


def test_at_its_deadline_it_names_what_blocks_it_and_force_moves_those(cluster):
    cluster.puppet("holding", "--node", "node-1")
    cluster.ask("holding", HOLD)
    for name in "detached", "computing", "visited", "quiet":
        cluster.create(name, "--node", "node-1")
    cluster.ok("exec", "--detach", "detached", "--", "sleep", "600")
    cluster.sh("computing", "touch file; setsid nice sh -c 'while :; do :; done' >/dev/null 2>&1 &")
    visitor = cluster.converse("visited", "print('in'); input()")
    hear(visitor)
    reasons = {"computing": "its processes are computing", "detached": "a detached command is running",
               "holding": "its process holds it awake", "visited": "a command, a copy or a forward is open"}

    def plan(*options):
        return {row["runner"]: (row["action"], row["reason"])
                for row in cluster.rows("node", "drain", "node-1", "--dry-run", *options)}

    until(lambda: plan("--force") == {"quiet": ("move", ""), **{k: ("force", v) for k, v in reasons.items()}})
    assert plan()["holding"][0] == "wait" and not cluster.node("node-1")["cordoned"]

    cluster.ok("node", "drain", "node-1", "--detach")
    until(lambda: {row["runner"]: row["reason"] for row in cluster.node("node-1")["drain"]["blockers"]}
          == reasons)
    for _ in range(10):  # A look at it is no reason to take it for idle.
        cluster.sh("computing", "true")
    refusal = cluster.refused("node", "drain", "node-1", "--deadline", "3s")
    assert "node-1 is not drained at its deadline" in refusal
    assert all(f"{name}: " in refusal for name in reasons) and "quiet" not in refusal
    assert cluster.ask("holding", "reply(live['reason'])") == "created" and visitor.poll() is None

    assert counts(drain(cluster, "node-1", "--force")) == ["drained", 4, 0, 4, 0]
    assert visitor.wait() != 0
    cluster.destroy("node-1")
    assert cluster.sh("computing", "ls") == "file"
    assert cluster.system_events("computing") == [
        {"event": "ended", "processes": ["sh -c while :; do :; done"]}]
    assert [kind for kind in cluster.happenings("--node", "node-1") if "drain" in kind] == [
        "node_draining", "node_drain_failed", "node_draining", "node_drained"]


def test_with_a_slow_store_and_no_spare_room_nothing_is_lost_and_all_stay_hibernated(cluster, s3):
    cluster.ok("node", "cordon", "node-2")
    cluster.apply(name="t", idle={"hibernate": "never"})
    sums = {}
    for name in "abc":
        cluster.create(name, "--template", "t")
        sums[name] = cluster.sh(name, "head -c 4M /dev/urandom >data; md5sum data")
    until(lambda: {row["action"] for row in cluster.rows("node", "drain", "node-1", "--dry-run")}
          == {"hibernate"})
    s3.fault = lambda request: time.sleep(0.3 * (request.command == "PUT"))
    row = drain(cluster, "node-1", "--parallel", "1")
    cluster.destroy("node-1")
    s3.fault = lambda request: None
    assert counts(row) == ["drained", 0, 3, 0, 0]
    assert {row["state"] for row in cluster.rows("list")} == {"hibernated"}
    times = [event["time"] for name in sums for event in cluster.snapshots(name)[:1]]
    hibernations = [event["time"] for event in cluster.rows("events") if event["kind"] == "hibernated"]
    assert all(done < begun for done, begun in zip(hibernations, sorted(times)[1:])), "one at a time"
    cluster.ok("node", "uncordon", "node-2")
    assert {name: cluster.sh(name, "md5sum data") for name in sums} == sums


def test_with_the_store_away_even_force_fails_and_the_runner_goes_on(cluster):
    cluster.puppet("a", "--node", "node-1")
    with cluster.store_away():
        cluster.ask("a", "memory = 'kept'; open('file', 'w')")
        assert "a: its disk cannot be stored" in cluster.refused("node", "drain", "node-1", "--force")
    assert cluster.evaluate("a", "memory") == "kept"


@pytest.mark.cluster(schedulers=2)
def test_a_drain_outlives_each_scheduler_and_an_uncordon_ends_it(cluster):
    cluster.puppet("a", "--node", "node-1")
    cluster.ask("a", HOLD)
    follower = cluster.spawn("node", "drain", "node-1")
    until(lambda: cluster.node("node-1")["scheduling"] == "draining")
    cluster.ok("node", "uncordon", "node-1")
    assert follower.wait() == 1 and b"it has been uncordoned" in follower.stderr.read()

    follower = cluster.spawn("node", "drain", "node-1")
    until(lambda: cluster.node("node-1")["scheduling"] == "draining")
    cluster.restart("scheduler-2")
    cluster.kill("scheduler-1")
    cluster.ask("a", "say(type='release')")
    assert follower.wait() == 0 and cluster.get("a")["state"] == "hibernated"


@pytest.mark.cluster(node_lease="2s", nodes=3)
def test_only_removing_a_lost_node_gives_up_its_idle_runners(cluster):
    cluster.create("a", "--node", "node-1")
    assert "drain it first" in cluster.refused("node", "remove", "node-1")
    assert not cluster.node("node-1")["cordoned"]
    cluster.ok("node", "remove", "node-3")
    assert 'no node "node-3"' in cluster.refused("create", "b", "--node", "node-3")
    with cluster.stalled("node-3"):
        until(lambda: "torpor/nodes/record/node-3" not in Etcd(cluster).read("torpor/nodes/"))
    until(lambda: "torpor/nodes/alive/node-3" in Etcd(cluster).read("torpor/nodes/"))
    cluster.destroy("node-1")
    until(lambda: cluster.node_state("node-1") == "lost")
    assert cluster.rows("node", "drain", "node-1", "--force", "--dry-run")[0]["action"] == "stuck"
    assert "torpor node remove" in cluster.refused("node", "drain", "node-1", "--force")
    assert cluster.rows("node", "remove", "node-1") == [{"name": "node-1", "recovered": 1}]
    cluster.await_state("a", "hibernated")
    assert [event["event"] for event in cluster.system_events("a")] == ["recovered"]
    assert [row["name"] for row in cluster.rows("node", "list")] == ["node-2"]
    assert "node_lost" not in cluster.happenings("--node", "node-3")
    cluster.restart("node-3")
    assert cluster.node("node-3")["scheduling"] == "open"
