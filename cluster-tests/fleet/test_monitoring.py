"""Metrics, health, logs and lifecycle events."""
import json
import os
import signal

import grpc
import pytest

from harness import until
from harness.cluster import hear
from harness.servers.etcd import Etcd


def test_every_daemon_has_metrics(cluster, internet):
    cluster.create("a", egress=["a.web.test"])
    cluster.curl("a", "https://a.web.test")
    cluster.curl("a", "https://b.web.test")
    cluster.snapshot("a")
    cluster.refused("get", "nobody")
    for member, name, labels, value in (
            ("scheduler-1", "torpor_runners", {"pool": "general", "state": "running"}, 1),
            ("scheduler-1", "torpor_nodes", {"state": "ready"}, 1),
            ("scheduler-1", "torpor_pool_capacity", {"resource": "runners"}, 1000),
            ("scheduler-1", "torpor_rpc_calls_total", {"method": "GetRunner", "code": "5"}, 1),
            ("scheduler-1", "torpor_rpc_seconds_bucket", {"method": "Exec", "le": "+Inf"}, 2),
            ("scheduler-1", "torpor_lifecycle_events_total", {"kind": "started"}, 1),
            ("node-1", "torpor_node_disks", {"state": "running"}, 1),
            ("node-1", "torpor_node_snapshots_total", {}, 1),
            ("node-1", "torpor_bridge_sandboxes", {}, 1),
            ("node-1", "torpor_bridge_events_total", {"kind": "bridge", "verdict": "allow"}, 1)):
        assert cluster.metric(member, name, **labels) == value, name
    assert cluster.metric("node-1", "torpor_bridge_events_total", verdict="deny") >= 1
    assert cluster.metric("node-1", "process_resident_memory_bytes") > 1 << 20
    page = cluster.monitor("node-1", "/metrics")[1]
    assert page.count("# TYPE torpor_loop_stalls_total") == 1 and page.count("torpor_loop_stalls_total{") == 2
    cluster.ok("hibernate", "a")
    until(lambda: cluster.metric("scheduler-1", "torpor_runners") == 0)
    assert 'events_total{kind="recovered"} 0' in cluster.monitor("scheduler-1", "/metrics")[1]
    assert cluster.monitor("node-1", "/other")[0] == 404


@pytest.mark.cluster(nodes=1, node_lease="2s")
def test_health_names_the_trouble(cluster):
    for member in "scheduler-1", "node-1":
        assert cluster.monitor(member, "/healthz") == (200, "ok\n")
    bridge = cluster.bridge()
    with cluster.stalled(bridge):
        assert cluster.metric("node-1", "torpor_bridge_up") == 0
        os.kill(bridge, signal.SIGKILL)
    until(lambda: cluster.metric("node-1", "torpor_bridge_up") == 1)
    cluster.kill("etcd-1")
    until(lambda: cluster.monitor("scheduler-1", "/healthz") == (503, "etcd does not answer\n"))
    until(lambda: cluster.monitor("node-1", "/healthz") == (503, "the node has no lease\n"))
    cluster.start("etcd-1")
    until(lambda: cluster.monitor("node-1", "/healthz")[0] == 200)


@pytest.mark.cluster(nodes=1)
def test_logs_are_lines_of_json(cluster):
    cluster.puppet("a")
    cluster.ok("send", "a", "os.path.exists('once') or (open('once', 'w'), os._exit(3))", "--wait")
    entries = [json.loads(line) for log in cluster.logs().values() for line in log.splitlines()]
    assert all({"time", "level", "program", "msg"} <= entry.keys() for entry in entries)
    assert [entry["program"] for entry in entries if entry.get("runner") == "a"] == ["torpor-node"]
    assert [entry["msg"] for entry in entries if entry.get("node") == "node-1"] == ["it is ready"]


@pytest.mark.cluster(schedulers=2, node_lease="2s")
def test_a_follower_of_lifecycle_events_misses_none_and_sees_none_twice(cluster):
    follower = cluster.spawn("--json", "events", "--follow", "--runner", "a")
    runner = cluster.create("a", "--node", "node-1", idle={"freeze": "1s"})
    cluster.await_state("a", "frozen")
    cluster.apply(name="a", idle={"freeze": "never"})
    cluster.ok("hibernate", "a")
    cluster.kill("scheduler-1")
    cluster.ok("wake", "a")
    cluster.ok("rewind", "a", cluster.snapshot("a"))
    cluster.destroy(cluster.get("a")["node"])
    cluster.sh("a", "true")
    cluster.ok("delete", "a")
    expected = [("created", ""), ("started", "created"), ("frozen", ""), ("hibernated", ""),
                ("started", "woke"), ("rewound", ""), ("started", "rewound"), ("recovered", ""),
                ("started", "recovered"), ("deleted", "")]
    events = [json.loads(hear(follower))]
    while events[-1]["kind"] != "deleted":
        events.append(json.loads(hear(follower)))
    assert [(event["kind"], event["detail"]) for event in events if event["kind"] != "waiting"] == expected
    assert events == cluster.rows("events", "--runner", runner["id"])
    assert "node_lost" in cluster.happenings()


@pytest.mark.cluster(nodes=1)
def test_old_lifecycle_events_go_and_a_cursor_before_them_is_refused(cluster, api, pb):
    cluster.restart("scheduler-1", keep_lifecycle_events=10)
    [first] = until(lambda: list(api.ReadLifecycle(pb.ReadLifecycleRequest(), wait_for_ready=True)))
    for _ in range(80):
        api.CordonNode(pb.CordonNodeRequest(name="node-1"))
        api.UncordonNode(pb.UncordonNodeRequest(name="node-1"))
    until(lambda: cluster.happenings() == ["node_cordoned", "node_uncordoned"] * 5)
    assert len(Etcd(cluster).read("torpor/lifecycle/0")) == 10
    with pytest.raises(grpc.RpcError, match="no longer kept"):
        list(api.ReadLifecycle(pb.ReadLifecycleRequest(cursor=first.cursor)))
