"""Daemons are killed, stalled and lost. Nothing that was acknowledged may be."""
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import machine, until
from harness.servers.etcd import Etcd


def assert_log_is_whole(cluster, name, outputs):
    log = cluster.log(name)
    assert [event["seq"] for event in log] == list(range(1, len(log) + 1))
    assert [event["data"] for event in log if event["kind"] == "output"] == outputs


def test_a_restarted_agent_adopts_its_sandboxes(cluster):
    before = cluster.puppet("a", "--node", "node-1")
    cluster.ok("send", "a",
               "memory = 'kept'; announce('waiting'); time.sleep(1); open('/tmp/x', 'w'); reply(1)")
    cluster.await_output("a", "waiting")
    cluster.kill("node-1")
    cluster.ok("send", "a", "reply(2)")
    cluster.start("node-1")
    assert cluster.evaluate("a", "[memory, live['reason']]") == ["kept", "created"]
    assert cluster.data("a", "output")[:3] == ["waiting", "1", "2"]
    assert cluster.get("a")["epoch"] == before["epoch"] and cluster.system_events("a") == []
    cluster.ok("hibernate", "a")
    assert cluster.sh("a", "ls /tmp") == "x"


def test_a_runner_that_woke_on_its_cached_disk_is_adopted_too(cluster):
    cluster.puppet("a", "--node", "node-1")
    cluster.ok("hibernate", "a")
    cluster.ask("a", "memory = 'kept'; open('new', 'w')")
    cluster.restart("node-1")
    assert cluster.evaluate("a", "[globals().get('memory'), os.listdir()]") == ["kept", ["new"]]


@pytest.mark.parametrize("victim", ["node-1", "scheduler-1", "etcd-1"])
def test_kills_in_a_stream_of_commits_leave_no_gap_and_no_duplicate(cluster, victim):
    cluster.puppet("a", "--node", "node-1")
    cluster.ok("send", "a", "count = 0\nwhile not os.path.exists('stop'):\n"
                            " for _ in range(3): announce(count); count += 1\n time.sleep(0.002)")
    for _ in range(5):
        seq = cluster.get("a")["log_seq"]
        until(lambda: cluster.get("a")["log_seq"] > seq + 10)
        cluster.restart(victim)
    cluster.sh("a", "touch stop")
    count = cluster.evaluate("a", "count")
    assert_log_is_whole(cluster, "a", [str(i) for i in range(count + 1)])
    assert cluster.system_events("a") == []


@pytest.mark.parametrize("victim", ["node-1", "scheduler-1", "etcd-1"])
def test_kills_at_any_step_of_a_runners_life_lose_nothing(cluster, victim):
    cluster.puppet("p")
    chance = random.Random(victim)

    def insist(*words):
        until(lambda: cluster.run(*words).returncode == 0, words)

    def live(name):
        insist("create", name, "--template", "p", "--key", name)
        for i in range(3):
            insist("send", name, f"open('file-{i}', 'w'); reply(sorted(os.listdir()))", "--key", i, "--wait")
            insist("hibernate", name)

    names = [f"r{i}" for i in range(8)]
    with ThreadPoolExecutor(2) as pool:
        lives = [pool.submit(live, name) for name in names]
        for _ in range(8):
            time.sleep(chance.uniform(0.05, 0.3))
            cluster.restart(victim)
    for name, life in zip(names, lives):
        life.result()
        assert_log_is_whole(cluster, name, [str([f"file-{k}" for k in range(i + 1)]) for i in range(3)])
    until(lambda: cluster.sandboxes() == [cluster.get("p")["id"]], "stray sandboxes to end")


def test_a_scheduler_that_dies_after_the_dispatch_leaves_one_instance(cluster):
    with cluster.stalled("node-1"):
        cluster.spawn("create", "a", "--node", "node-1")
        until(lambda: cluster.rows("list"), "the intent to be recorded")
        cluster.background[0].kill()
        cluster.kill("scheduler-1")
    cluster.start("scheduler-1")
    until(lambda: cluster.get("a")["state"] == "running", "the reconciler")
    until(lambda: cluster.sandboxes() == [cluster.get("a")["id"]])


def test_a_cluster_that_was_down_comes_back_with_its_disks(cluster):
    cluster.puppet("a")
    cluster.ask("a", "emit('delta', 'state'); open('file', 'w').write('never hibernated')")
    cluster.local("down")
    assert machine.leftovers(cluster.folder) == []
    cluster.local("up")
    assert cluster.evaluate("a", "[live['reason'], replayed, open('file').read()]") == [
        "restarted", [["delta", "state"]], "never hibernated"]


@pytest.mark.cluster(node_lease="2s")
def test_the_runner_of_a_lost_node_recovers_and_is_told(cluster):
    cluster.puppet("a", "--node", "node-1", skip_turn_snapshots=True)
    cluster.ask("a", "emit('delta', '1'); open('stored', 'w')")
    disk_seq = cluster.rows("hibernate", "a")[0]["log_seq"]
    cluster.ask("a", "emit('delta', '2'); open('not-stored', 'w')")
    seq = cluster.get("a")["log_seq"]
    cluster.destroy("node-1")
    assert cluster.evaluate("a", "[live['reason'], live['disk_seq'], replayed, os.listdir()]") == [
        "recovered", disk_seq, [["delta", "1"], ["delta", "2"]], ["stored"]]
    assert cluster.system_events("a") == [
        {"event": "recovered", "node": "node-1", "seq": seq, "disk_seq": disk_seq}]


@pytest.mark.cluster(node_lease="2s")
def test_an_instance_with_an_old_epoch_commits_nothing(cluster):
    cluster.puppet("a", "--node", "node-1")
    cluster.ok("send", "a",
               "while live['reason'] == 'created': announce('old'); time.sleep(0.05)\nreply('new')")
    cluster.await_output("a", "old")
    with cluster.stalled("node-1"):
        cluster.await_output("a", "new")
        assert len(cluster.sandboxes()) == 2
        log = cluster.log("a")
    until(lambda: len(cluster.sandboxes()) == 1, "the old instance to end")
    assert cluster.log("a") == log and cluster.get("a")["node"] == "node-2"


@pytest.mark.cluster(node_lease="2s")
def test_an_idle_runner_keeps_its_disk_if_its_node_returns(cluster):
    cluster.create("a", "--node", "node-1")
    cluster.sh("a", "touch only-here")
    cluster.kill("node-1")
    until(lambda: cluster.node_state("node-1") == "lost")
    cluster.start("node-1")
    assert cluster.sh("a", "ls") == "only-here" and cluster.system_events("a") == []


@pytest.mark.cluster(node_lease="2s")
@pytest.mark.parametrize("victim", ["scheduler-1", "etcd-1"])
def test_an_outage_freezes_runners_and_rolls_nothing_back(cluster, victim):
    cluster.puppet("a")
    cluster.ask("a", "memory = 'kept'")
    cluster.kill(victim)
    until(lambda: any("frozen 1" in machine.read(cgroup / "cgroup.events")
                      for cgroup in machine.sandbox_cgroups(cluster.folder)), "the node to fence itself")
    time.sleep(3)  # Past the time at which a node would count as lost.
    cluster.start(victim)
    assert cluster.evaluate("a", "memory") == "kept" and cluster.system_events("a") == []


@pytest.mark.cluster(node_lease="2s")
def test_with_every_node_silent_no_disk_is_given_up(cluster):
    cluster.puppet("a", "--node", "node-1")
    cluster.ask("a", "memory = 'kept'")
    with cluster.stalled("node-2"), cluster.stalled("node-1"):
        cluster.ok("send", "a", "reply(memory)")
        until(lambda: cluster.node_state("node-1") == "lost")
        time.sleep(1)
    cluster.await_output("a", "kept")
    assert cluster.system_events("a") == []


@pytest.mark.cluster(node_lease="2s", nodes=1)
def test_a_node_that_comes_back_with_no_disks_says_so(cluster):
    cluster.create("a")
    cluster.destroy("node-1")
    cluster.start("node-1")
    cluster.await_state("a", "hibernated")
    assert [event["event"] for event in cluster.system_events("a")] == ["recovered"]


@pytest.mark.cluster(schedulers=2, node_lease="6s")
def test_nodes_and_the_cli_leave_a_scheduler_that_hangs(cluster):
    cluster.puppet("a")
    cluster.ask("a", "memory = 'kept'")
    with cluster.stalled("scheduler-1"):
        assert cluster.evaluate("a", "memory") == "kept"
    assert cluster.system_events("a") == []


@pytest.mark.cluster(schedulers=2, etcd=3)
def test_replicas_take_over(cluster):
    cluster.example("echo")
    cluster.ask("echo", "1")
    cluster.kill("scheduler-1")
    cluster.kill("etcd-1")
    until(lambda: cluster.run("send", "echo", "2", "--key", "2", "--wait").returncode == 0)
    until(lambda: "scheduler-2" in str(Etcd(cluster, 1).read("torpor/sweeper")), "the other sweeper")
    cluster.ok("hibernate", "echo")
    cluster.ask("echo", "3")
    assert_log_is_whole(cluster, "echo", ["1", "2", "3"])


def test_a_record_from_a_newer_release_is_refused(cluster):
    cluster.apply(name="t")
    etcd = Etcd(cluster)
    [(key, record)] = etcd.read("torpor/templates/").items()
    assert record.startswith(b"\x08\x01")
    etcd.put(key, b"\x08\x02" + record[2:])
    assert "upgrade Torpor" in cluster.refused("create", "a", "--template", "t")
