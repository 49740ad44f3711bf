"""A turn that is cut short and starts again says so in the log, and names its abandoned outputs."""
import json

import pytest

from harness import until
from harness.cluster import hear

# It never ends in the runner's first process.
TURN = """{before}
if live['reason'] == 'created':
    open('begun', 'w').close(); time.sleep(600)
reply('end')"""


def interruptions(cluster, name):
    return [event for event in cluster.system_events(name) if event["event"] == "interrupted"]


def answer(cluster, name):
    """The outputs that count, by the manual's rule."""
    cluster.await_idle(name)
    outputs = []
    for event in cluster.log(name):
        if event["kind"] == "output":
            outputs.append(event)
        elif event["kind"] == "system" and (fields := json.loads(event["data"]))["event"] == "interrupted":
            assert event["input"] == fields["input"]
            outputs = [output for output in outputs if output["seq"] < fields["from_seq"]]
    return [output["data"] for output in outputs]


def begin(cluster, name, before, *options):
    cluster.puppet(name, *options)
    cluster.ok("send", name, TURN.format(before=before))
    until(lambda: cluster.run("exec", name, "--", "test", "-e", "begun").returncode == 0, "the turn to begin")


@pytest.mark.cluster(nodes=1)
def test_a_crash_is_marked_for_the_caller_who_waits(cluster):
    cluster.puppet("a")
    turn = "announce('half')\nif not os.path.exists('{0}'): open('{0}', 'w'); os._exit(1)\nreply('end')"
    result = cluster.run("send", "a", "--wait", turn.format("one"))
    assert result.returncode == 0 and b"starts again; disregard the last 1 output above" in result.stderr
    assert answer(cluster, "a") == ["half", "end"]
    kinds = [row["kind"] for row in cluster.rows("send", "a", "--wait", turn.format("two"))]
    assert kinds == ["output", "system", "output", "output"]

    cluster.ok("hibernate", "a")
    cluster.ask("a", "pass")
    assert [(event["input"], event["reason"]) for event in interruptions(cluster, "a")] == [
        (1, "restarted"), (2, "restarted")]


@pytest.mark.cluster(nodes=1)
def test_a_rewind_abandons_what_came_after_the_state_that_it_brings_back(cluster):
    cluster.puppet("a")
    caller = cluster.spawn("send", "a", "--wait", "if not replayed:\n"
                           "    reply('one'); emit('delta', '1'); commit(); wait_for('saved')\n"
                           "    reply('two'); emit('delta', '2'); commit(); time.sleep(600)\n"
                           "reply('end')")
    assert hear(caller) == "one"
    snapshot = cluster.snapshot("a")
    cluster.sh("a", "touch saved")
    assert hear(caller) == "two"
    cluster.ok("rewind", "a", snapshot)
    assert answer(cluster, "a") == ["one", "end"]
    assert [event["reason"] for event in interruptions(cluster, "a")] == ["rewound"]


@pytest.mark.cluster(node_lease="2s")
def test_a_lost_node_interrupts_even_a_turn_that_has_committed_nothing(cluster):
    begin(cluster, "silent", "pass", "--node", "node-1")
    begin(cluster, "saved", "if not replayed: emit('delta', 'x'); announce('kept')\nannounce('half')",
          "--node", "node-1")
    until(lambda: cluster.data("silent", "input"), "the turn to be in the log")
    cluster.destroy("node-1")
    assert answer(cluster, "silent") == ["end"] and answer(cluster, "saved") == ["kept", "half", "end"]
    for name in "silent", "saved":
        assert [(event["input"], event["reason"]) for event in interruptions(cluster, name)] == [
            (1, "recovered")]
