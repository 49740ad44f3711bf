from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import until
from harness.servers.etcd import Etcd


def names(rows):
    return [row["name"] for row in rows]


def test_create_get_list_delete(cluster):
    created = cluster.create("a", "--node", "node-2", "--owner", "user-7", "--label", "team=x=y")
    assert cluster.get("a").items() >= created.items()
    expected = {"name": "a", "state": "running", "node": "node-2", "region": "local", "epoch": 1, "code": "",
                "template": "default", "owner": "user-7", "labels": {"team": "x=y"}}
    assert {key: created[key] for key in expected} == expected
    assert names(cluster.rows("list")) == ["a"]

    cluster.ok("delete", "a")
    assert cluster.rows("list") == [] and cluster.sandboxes() == []
    assert '"a"' in cluster.refused("get", "a")


def test_a_name_that_is_used_again_is_a_new_runner(cluster):
    first = cluster.puppet("a")
    cluster.ask("a", "open('old', 'w'); emit('delta', 'old')", "--key", "k")
    cluster.ok("delete", "a")
    assert cluster.puppet("a")["id"] != first["id"]
    assert cluster.log("a") == [] and cluster.sh("a", "ls") == ""
    assert cluster.ask("a", "reply(replayed)", "--key", "k") == "[]"


def test_delete_leaves_nothing_in_etcd_or_the_store(cluster):
    cluster.restart("scheduler-1", gc_interval="200ms")
    runner = cluster.puppet("a")
    cluster.ask("a", "reply('x' * 100000)", "--key", "k")
    cluster.ok("send", "a", "--after", "1h", stdin=b"#" * 100000)
    cluster.snapshot("a")
    cluster.ok("hibernate", "a")
    etcd = Etcd(cluster)

    def traces():
        return ([key for key, value in etcd.read("torpor/").items()
                 if (runner["id"] in key or key.endswith("/default/a"))
                 and key.split("/")[1] not in ("templates", "stamps", "lifecycle")]
                + list(cluster.store.glob(f"*/*/{runner['id']}")))

    assert len(traces()) >= 4
    cluster.ok("delete", "a")
    until(lambda: not traces(), "the traces to go")


def test_lists_filter_by_node_and_labels(cluster):
    cluster.create("a", "--node", "node-1", "--label", "team=x", "--label", "tier=1")
    cluster.create("b", "--node", "node-2", "--label", "team=x")
    cluster.create("c", "--node", "node-2", "--label", "team=y")
    assert names(cluster.rows("list", "--label", "team=x")) == ["a", "b"]
    assert names(cluster.rows("list", "--label", "team=x", "--label", "tier=1")) == ["a"]
    assert names(cluster.rows("list", "--node", "node-2")) == ["b", "c"]
    assert {node["name"]: node["runners"] for node in cluster.rows("node", "list")} == {"node-1": 1,
                                                                                        "node-2": 2}


def test_runners_spread_over_the_nodes(cluster):
    assert sorted(cluster.create(f"r{i}")["node"] for i in range(4)) == ["node-1"] * 2 + ["node-2"] * 2


def test_wrong_names_are_refused_with_the_rule(cluster):
    for name in ["", "a/b/c", "../a", ".a", "a b", "é", "a" * 64, "a\n", "a\x1b[2J"]:
        for command in ["create"], ["get"], ["delete"], ["hibernate"], ["wake"], ["log"], ["send"]:
            message = cluster.refused(*command, "--", name)
            assert "name" in message and "\x1b" not in message and message.count("\n") == 1, message
    assert "UTF-8" in cluster.refused("create", b"\xff")
    assert cluster.create("A.b_c-" + "9" * 57)["state"] == "running"


@pytest.mark.parametrize("option, value, cause", [
    ("--template", "nope", 'template "nope"'), ("--node", "node-9", "node-9"), ("--region", "mars", "mars"),
    ("--label", "team", "KEY=VALUE"), ("--label", "=x", "label"), ("--owner", "x" * 300, "256"),
])
def test_a_refused_create_names_the_cause_and_leaves_nothing(cluster, option, value, cause):
    assert cause in cluster.refused("create", "a", option, value)
    assert cluster.rows("list") == []


def test_a_key_makes_create_repeatable(cluster):
    first = cluster.create("a", "--key", "k")
    assert cluster.create("a", "--key", "k")["id"] == first["id"]
    assert "exists" in cluster.refused("create", "a", "--key", "other")
    assert "exists" in cluster.refused("create", "a")


@pytest.mark.cluster(schedulers=2)
def test_one_of_many_creates_of_a_name_wins(cluster):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: cluster.run("create", "a"), range(8)))
    assert sorted(result.returncode for result in results) == [0] + [1] * 7
    assert cluster.sandboxes() == [cluster.get("a")["id"]]


def test_delete_works_with_the_node_down(cluster):
    runner = cluster.create("a")
    cluster.kill(runner["node"])
    cluster.ok("delete", "a")
    assert cluster.rows("list") == [] and cluster.sandboxes() == [runner["id"]]
    cluster.start(runner["node"])
    until(lambda: not cluster.sandboxes(), "the sandbox to end")


@pytest.mark.cluster(nodes=1)
def test_a_runner_waits_for_room_and_says_why(cluster):
    cluster.restart("node-1", max_runners=1)
    cluster.create("a")
    second = cluster.spawn("create", "b")
    problem = until(lambda: next((row["problem"] for row in cluster.rows("list") if row["name"] == "b"), ""))
    assert "full" in problem or "limit" in problem
    cluster.ok("hibernate", "a")
    assert second.wait() == 0 and cluster.get("b")["state"] == "running"


def test_only_nodes_of_the_pool_take_a_runner(cluster):
    cluster.restart("node-2", pool="gpu")
    until(lambda: cluster.rows("node", "list")[1]["pool"] == "gpu")
    assert [cluster.create(name, pool="gpu")["node"] for name in "ab"] == ["node-2"] * 2
    assert "pool" in cluster.refused("create", "c", "--node", "node-2")
