"""A pid file from an earlier life of a disk names no process of a later one."""
import itertools
import os
import signal

import pytest

from harness import machine, until
from harness.sandboxes import init_of


@pytest.mark.cluster(node_lease="2s")
def test_each_life_of_a_disk_has_process_ids_far_from_those_of_the_others(cluster):
    lives = []

    def note_life(name="a"):
        lives.append(int(cluster.sh(name, "echo $$")))

    runner = cluster.create("a", "--node", "node-1", snapshot_every="never")
    note_life()
    first = cluster.snapshot("a")
    cluster.ok("fork", "a", "b")
    note_life("b")
    cluster.create("c", snapshot=f"a@{first}")
    note_life("c")
    lives_of_fork, lives_of_prepared, lives = lives[:2], lives[::2], lives[:1]
    cluster.ok("delete", "b")
    cluster.ok("delete", "c")

    cluster.ok("hibernate", "a")
    cluster.ok("wake", "a", "--node", "node-1")
    note_life()
    cluster.ok("rewind", "a", first)
    note_life()
    init = init_of(cluster, runner)
    os.kill(int(init.name), signal.SIGKILL)
    until(lambda: int(init.name) not in machine.children())
    until(lambda: cluster.run("exec", "a", "--", "true").returncode == 0)
    note_life()
    cluster.snapshot("a")
    cluster.destroy(cluster.get("a")["node"])
    note_life()

    for history in lives_of_fork, lives_of_prepared, lives:
        # The first release and the builds of images have given out low ids.
        for one, other in itertools.combinations([1, *history], 2):
            assert abs(one - other) > 1000, history
