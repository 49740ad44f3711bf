"""Which node takes a runner, and what happens when none can."""
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import yaml

from harness import until
from harness.clients import stubs

SMALL = {"cpu": 0.5, "memory": "256MiB", "disk": "1GiB"}


def test_pools_and_labels_choose_the_node_and_a_wake_takes_the_new_ones(cluster):
    cluster.restart("node-1", labels={"zone": "a", "example.com/ssd": "true"})
    cluster.restart("node-2", pool="gpu", labels={"zone": "b"})
    assert cluster.node("node-1")["labels"] == {"zone": "a", "example.com/ssd": "true"}
    assert cluster.create("a", node_labels={"example.com/ssd": True})["node"] == "node-1"
    assert "needs pool general" in cluster.refused("create", "b", "--template", "a", "--node", "node-2")
    cluster.sh("a", "touch file")
    cluster.ok("hibernate", "a")

    cluster.apply(name="a", pool="gpu", node_labels={"zone": "c"})
    cluster.spawn("wake", "a")
    until(lambda: cluster.get("a")["problem"] == "pool gpu has no node with zone=c")
    cluster.apply(name="a", pool="gpu", node_labels={"zone": "b"})
    assert cluster.sh("a", "ls") == "file" and cluster.get("a")["node"] == "node-2"
    assert "not a valid value" in cluster.refused("template", "apply", "-",
                                                  stdin=b"{name: x, node_labels: {zone: a b}}")


@pytest.mark.cluster(nodes=1)
@pytest.mark.parametrize("resource, settings", [
    ("cpu", {"capacity": {"cpu": 0.25}, "overcommit": {"cpu": 4}}),
    ("memory", {"capacity": {"memory": "600MiB"}}),
    ("disk", {"capacity": {"disk": "1G"}, "overcommit": {"disk": 2.5}})])
def test_a_runner_with_no_room_waits_says_why_and_shows_as_demand(cluster, resource, settings):
    cluster.restart("node-1", **settings)
    cluster.create("a", resources=SMALL, idle={"hibernate": "never"})
    cluster.create("b", "--template", "a")
    waiter = cluster.spawn("create", "c", "--template", "a")
    problem = f"every ready node of pool general is full, at its limit of {resource}"
    until(lambda: [row["problem"] for row in cluster.rows("list")][2:] == [problem])
    until(lambda: cluster.metric("scheduler-1", "torpor_pool_unmet", resource="runners") == 1)
    assert cluster.metric("scheduler-1", "torpor_pool_unmet", resource="memory_bytes") == 256 << 20
    assert cluster.node("node-1")["placed"] == {"runners": 2, "cpu": 1, "memory_bytes": 512 << 20,
                                                "disk_bytes": 2 << 30}
    cluster.ok("hibernate", "a")
    assert waiter.wait() == 0
    until(lambda: cluster.metric("scheduler-1", "torpor_pool_unmet") == 0)
    assert cluster.happenings("--runner", "c") == ["created", "waiting", "started"]


@pytest.mark.cluster(nodes=1)
def test_just_enough_idle_runners_give_way_and_no_busy_one(cluster):
    cluster.restart("node-1", capacity={"memory": "1GiB"})
    cluster.apply(name="small", resources=SMALL, idle={"freeze": "200ms"})
    for name in "busy", "old", "older", "young":
        cluster.create(name, "--template", "small")
    cluster.ok("exec", "--detach", "busy", "--", "sleep", "600")
    for name in "older", "old", "young":
        cluster.sh(name, "true")
    cluster.await_state("young", "frozen")
    cluster.create("large", resources={**SMALL, "memory": "512MiB"})
    assert {row["name"] for row in cluster.rows("list") if not row["node"]} == {"old", "older"}


@pytest.mark.cluster(nodes=3)
def test_only_one_node_makes_room_however_long_that_takes(cluster, s3):
    cluster.apply(name="t", idle={"freeze": "100ms"})
    for node in "node-1", "node-2", "node-3":
        cluster.restart(node, capacity={"cpu": 2})
        cluster.create(f"on-{node}", "--template", "t", "--node", node)
    cluster.await_state("on-node-3", "frozen")
    s3.fault = lambda request: time.sleep(0.5 * (request.command == "PUT"))
    cluster.create("new", "--template", "t")
    assert sum(row["state"].startswith("hibernat") for row in cluster.rows("list")) == 1


@pytest.mark.cluster(schedulers=2)
def test_two_schedulers_cannot_overfill_a_node(cluster, generated, pb):
    for node in "node-1", "node-2":
        cluster.restart(node, capacity={"cpu": 1.5})
    cluster.apply(name="small", resources=SMALL, idle={"hibernate": "never"})

    def create(number):
        with stubs.open_channel(cluster, number % 2) as channel:
            try:
                return generated[1].TorporStub(channel).CreateRunnerInstance(
                    pb.CreateRunnerInstanceRequest(name=f"r{number}", template="small"), timeout=3)
            except grpc.RpcError as error:
                assert error.code() == grpc.StatusCode.DEADLINE_EXCEEDED

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(create, range(16)))
    until(lambda: sum("is full" in row["problem"] for row in cluster.rows("list")) == 10)
    until(lambda: len(cluster.sandboxes()) == 6)
    for node in "node-1", "node-2":
        assert cluster.happenings("--node", node).count("started") <= 3


@pytest.mark.cluster(nodes=1)
def test_wrong_capacities_are_refused(cluster):
    path = cluster.folder / "node-1/config.yaml"
    config = path.read_text()
    cluster.kill("node-1")
    for wrong, cause in (({"overcommit": {"cpu": -1}}, "a factor is from 0.01 to 1000"),
                         ({"capacity": {"cpu": 1e9}}, "capacity is from"),
                         ({"labels": {"a=b": "c"}}, "not a valid key"),
                         ({"metrics_listen": "localhost"}, "is not IP:PORT")):
        path.write_text(yaml.safe_dump({**yaml.safe_load(config), **wrong}))
        assert cause in cluster.refused("local", "start", "--dir", cluster.folder, "node-1")
    path.write_text(config)
