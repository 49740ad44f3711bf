"""What a drain and the loss of a node cost a runner, and what traffic costs etcd."""
import itertools
import os
import time

import pytest

from harness import until
from harness.measuring.talk import FILL, Talk, create, longest_reply
from harness.measuring.timing import milliseconds
from harness.servers.etcd import Etcd

DRAINS, LOSSES, LEASE_S, TRAFFIC_S = 5, 3, 5, 240


def longest_pause(cluster, api, pb, name, script):
    node = create(cluster, api, pb, name, script)["node"]
    pause = longest_reply(api, pb, name, lambda: cluster.ok("node", "drain", node))
    assert cluster.get(name)["node"] not in ("", node)
    cluster.ok("node", "uncordon", node)
    cluster.ok("delete", name)
    return pause


def test_drain(cluster, api, pb, results):
    """sends a Python runner a message 10 ms after each reply while its node is drained, {DRAINS} times. The
    disk has random bytes and no snapshot yet."""
    full, empty = [], []
    for i in range(DRAINS):
        full.append(longest_pause(cluster, api, pb, f"full-{i}", FILL))
        empty.append(longest_pause(cluster, api, pb, f"empty-{i}", "true"))
    results.record("The longest reply during a drain, with 560 MiB on disk", full, "an empty disk", empty,
                   most=2)


@pytest.mark.cluster(node_lease=f"{LEASE_S}s")
def test_node_loss(cluster, api, pb, results):
    """stops the agent of a Python runner with 560 MiB on disk and sends a message, {LOSSES} times, with a
    lease of {LEASE_S} s. The other node has no copy of the disk."""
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
    results.record("A node goes silent, to the first reply", losses, "the lease, 1 s and 1.5 cold wakes",
                   allowed, most=1)


@pytest.mark.cluster(nodes=1)
def test_etcd_size(cluster, api, pb, results):
    """sends to ten runners in turn for {TRAFFIC_S} s, up to 100 messages a second, with no keys."""
    names = [f"r{i}" for i in range(10)]
    for name in names:
        create(cluster, api, pb, name, "true")
    talks, sizes = itertools.cycle([Talk(api, pb, name) for name in names]), []
    start = time.monotonic()
    for count in range(1, 100 * TRAFFIC_S + 1):
        time.sleep(max(0, start + count / 100 - time.monotonic()))
        next(talks).ask()
        if count % (50 * TRAFFIC_S) == 0:
            sizes.append(Etcd(cluster).file_mib())
    results.record(f"etcd's file after {count:,} messages", sizes[1], "after half of them", sizes[0], "MiB",
                   most=1.25)
