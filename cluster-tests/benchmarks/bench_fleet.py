"""What a drain and the loss of a node cost a runner, and what traffic costs etcd."""
import itertools
import os
import statistics
import time

import pytest

from harness import until
from harness.etcd import Etcd
from harness.talk import FILL, Talk, create, longest_reply
from harness.timing import milliseconds, print_ratio, report

DRAINS, LOSSES, LEASE_S, TRAFFIC_S = 7, 5, 5, 240


def longest_pause(cluster, api, pb, name, script):
    node = create(cluster, api, pb, name, script)["node"]
    pause = longest_reply(api, pb, name, lambda: cluster.ok("node", "drain", node))
    assert cluster.get(name)["node"] not in ("", node)
    cluster.ok("node", "uncordon", node)
    cluster.ok("delete", name)
    return pause


def test_drain(cluster, api, pb):
    full, empty = [], []
    for i in range(DRAINS):
        full.append(longest_pause(cluster, api, pb, f"full-{i}", FILL))
        empty.append(longest_pause(cluster, api, pb, f"empty-{i}", "true"))
    report("the longest reply during a drain, with 560 MiB", full, "with an empty disk", empty, most=2)


@pytest.mark.cluster(node_lease=f"{LEASE_S}s")
def test_node_loss(cluster, api, pb):
    losses, wakes = [], []
    for i in range(LOSSES):
        name = f"r{i}"
        first = create(cluster, api, pb, name, FILL)["node"]
        [second] = {"node-1", "node-2"} - {first}
        talk = Talk(api, pb, name)
        cluster.ok("hibernate", name)
        cluster.destroy(first)
        cluster.start(first)
        cluster.ok("node", "cordon", first)
        os.sync()
        wakes.append(milliseconds(talk.ask))
        cluster.ok("node", "uncordon", first)
        time.sleep(LEASE_S + i / LOSSES)  # At each phase of the heartbeat.
        with cluster.stalled(second):
            losses.append(milliseconds(talk.ask))
        talk.log.cancel()
        cluster.ok("delete", name)
        until(lambda: cluster.node_state(second) == "ready")
    allowed = [(LEASE_S + 1) * 1000 + 1.5 * wake for wake in wakes]
    report("a node goes silent, to the first reply", losses, "the lease, 1 s and 1.5 cold wakes", allowed,
           most=1)
    print(f"a cold wake takes {statistics.median(wakes):.0f} ms")


@pytest.mark.cluster(nodes=1)
def test_etcd_size(cluster, api, pb):
    names = [f"r{i}" for i in range(10)]
    for name in names:
        create(cluster, api, pb, name, "true")
    talks, etcd, sizes = itertools.cycle([Talk(api, pb, name) for name in names]), Etcd(cluster), []
    start = time.monotonic()
    for count in range(1, 100 * TRAFFIC_S + 1):
        time.sleep(max(0, start + count / 100 - time.monotonic()))
        next(talks).ask()
        if count % (25 * TRAFFIC_S) == 0:
            sizes.append(int(etcd.ask("maintenance/status")["dbSize"]) / (1 << 20))
    print(f"\n\netcd's file after each quarter of {count} messages:", *(f"{size:.1f} MiB" for size in sizes))
    print_ratio(sizes[-1] / sizes[1], most=1.25)
