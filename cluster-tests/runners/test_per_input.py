"""Any command as a runner: it is run once for each input."""
import json

import pytest

from harness import until

SHELL = {"mode": "per_input", "command": ["sh"]}


def done(cluster):
    return [json.loads(data) for data in cluster.data("a", "done")]


def is_running(cluster, program):
    return program in cluster.sh("a", "cat /proc/[0-9]*/comm 2>/dev/null || true").split()


@pytest.mark.cluster(nodes=1)
def test_stdin_is_the_input_lines_are_events_and_the_status_ends_it(cluster, api, pb):
    cluster.create("a", **SHELL, run_as="1000")
    script = "echo $TORPOR_INPUT $(id -u) $PWD ${TORPOR_SOCKET-none}; echo; echo aside >&2; printf last"
    assert cluster.ask("a", script) == "1 1000 /workspace none\n\nlast"
    result = cluster.run("send", "a", "echo partly; exit 3", "--wait")
    assert (result.returncode, result.stdout) == (3, b"partly\n") and b"status 3" in result.stderr
    assert cluster.run("send", "a", "kill -KILL $$", "--wait").returncode == 137
    assert cluster.ask("a", "trap 'kill 0' EXIT; trap '' TERM") == ""
    assert cluster.ask("a", "sleep 600 & echo left") == "left" and is_running(cluster, "sleep")
    assert done(cluster) == [{"status": "handled", "exit": status} for status in (0, 3, 137, 0, 0)]
    assert "aside" in cluster.ok("output", "a") and cluster.system_events("a") == []

    assert cluster.ask("a", "seq 30000").split() == [str(i + 1) for i in range(30000)]
    cluster.create("cat", mode="per_input", command=["cat"])
    payloads = [bytes(range(256)).replace(b"\n", b"") * 100, b"x" * (512 << 10), b""]
    for payload in payloads:
        api.Send(pb.SendRequest(name="cat", data=payload))
    cluster.await_idle("cat")
    log = api.ReadLog(pb.ReadLogRequest(name="cat", kinds=[pb.EVENT_KIND_OUTPUT]))
    assert [event.data for response in log for event in response.events] == payloads[:2]
    parts = cluster.ask("a", "head -c 1200000 /dev/zero | tr '\\0' y; echo").split()
    assert list(map(len, parts)) == [512 << 10, 512 << 10, 1200000 - (1 << 20)]

    cluster.create("missing", mode="per_input", command=["no-such-program"])
    assert cluster.run("send", "missing", "--wait", stdin=b"x" * 200000).returncode == 127
    assert "needs a command" in cluster.refused("template", "apply", "-", stdin=b"{name: t, mode: per_input}")


@pytest.mark.cluster(nodes=1, grace="1s")
def test_a_cancel_is_a_signal_and_a_turn_outlives_the_agent(cluster):
    cluster.create("a", **SHELL)
    cluster.ok("send", "a", "trap 'echo bye; exit 9' TERM; echo first; sleep 600 & wait")
    cluster.ok("send", "a", "trap '' TERM; echo deaf; sleep 600")
    cluster.ok("send", "a", "echo third; until test -e go; do sleep 0.05; done; echo went")
    for output in "first", "deaf":
        cluster.await_output("a", output)
        cluster.ok("cancel", "a")
    cluster.await_output("a", "third")
    cluster.restart("node-1")
    cluster.sh("a", "touch go")
    cluster.await_idle("a")
    assert cluster.data("a", "output") == ["first", "bye", "deaf", "third", "went"]
    assert done(cluster) == [{"status": "cancelled", "exit": 9}, {"status": "cancelled"},
                             {"status": "handled", "exit": 0}]
    assert not is_running(cluster, "sleep")


@pytest.mark.cluster(node_lease="2s")
def test_the_disk_is_its_state_through_a_hibernation_a_swap_and_a_lost_node(cluster, app):
    app.push()
    cluster.create("a", "--node", "node-1", **SHELL, code="app")
    turn = "echo $TORPOR_INPUT:$(cat /opt/runner/version) >>turns"
    cluster.ok("send", "a", f"echo begun; sleep 1; {turn}")
    cluster.await_output("a", "begun")
    cluster.ok("hibernate", "a")
    cluster.ok("swap", "a", app.push())
    cluster.ask("a", turn)
    until(lambda: cluster.node_state("node-2") == "ready")
    cluster.destroy(cluster.get("a")["node"])
    assert cluster.ask("a", "cat turns") == "1:1\n2:2"
    assert cluster.data("a", "output").count("begun") == 1
