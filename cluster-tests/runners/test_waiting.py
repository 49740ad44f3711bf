"""Routine operations wait for work, and whatever they end is named."""
import subprocess

import pytest

from harness import until

TURN = "announce('first half'); wait_for('go'); reply('second half')"
BACKGROUND = "nohup {} >/dev/null 2>&1 &"


def begin_turn(cluster, name):
    cluster.ok("send", name, TURN)
    cluster.await_output(name, "first half")


def events(cluster, name):
    return [event["event"] for event in cluster.system_events(name)]


@pytest.fixture
def operations(app, cluster):
    """Each restarts the process of the runner `a`."""
    app.start("a")
    code = app.push()
    return {"hibernate": ["hibernate", "a"], "swap": ["swap", "a", code], "rollout": ["rollout", "t", code],
            "drain": ["node", "drain", cluster.get("a")["node"]]}


@pytest.mark.parametrize("operation", ["hibernate", "swap", "rollout", "drain"])
def test_an_operation_lets_the_turn_in_hand_end_and_keeps_the_next_back(cluster, operations, operation):
    cluster.restart(cluster.get("a")["node"], grace="200ms")
    begin_turn(cluster, "a")
    cluster.ok("send", "a", "reply(live['reason'])")
    call = cluster.spawn(*operations[operation])
    with pytest.raises(subprocess.TimeoutExpired):
        call.wait(2)
    assert cluster.get("a")["state"] == "running"
    cluster.sh("a", "touch go")
    assert call.wait() == 0, call.stderr.read()
    cluster.await_idle("a")
    reason = "swapped" if operation in ("swap", "rollout") else "woke"
    assert cluster.data("a", "output") == ["first half", "second half", reason]


@pytest.mark.parametrize("operation", ["hibernate", "swap"])
def test_an_operation_fails_at_its_deadline_and_only_force_interrupts(cluster, operations, operation):
    cluster.restart(cluster.get("a")["node"], grace="200ms")
    begin_turn(cluster, "a")
    refusal = cluster.refused(*operations[operation], "--deadline", "300ms")
    assert "at the deadline" in refusal and "--force" in refusal
    assert "at most 7d" in cluster.refused(*operations[operation], "--deadline", "8d")
    assert cluster.data("a", "output") == ["first half"] and cluster.get("a")["epoch"] == 1
    waiting = cluster.spawn(*operations[operation])
    cluster.ok(*operations[operation], "--force")
    until(lambda: cluster.data("a", "output") == ["first half"] * 2, "the turn to start again")
    cluster.sh("a", "touch go")
    assert waiting.wait() == 0


def test_a_caller_who_stops_waiting_leaves_the_runner_as_it_is(cluster):
    cluster.puppet("a")
    begin_turn(cluster, "a")
    call = cluster.spawn("hibernate", "a")
    with pytest.raises(subprocess.TimeoutExpired):
        call.wait(1)
    call.kill()
    cluster.sh("a", "touch go")
    assert cluster.evaluate("a", "live['reason']") == "created"


def test_a_hibernation_names_the_processes_that_it_ends(cluster):
    cluster.puppet("a", services=[["sleep", "700"]])
    cluster.ok("hibernate", "a")
    cluster.ok("exec", "-d", "a", "--", "sleep", "500")
    cluster.sh("a", BACKGROUND.format("sleep 600"))
    result = cluster.run("hibernate", "a")
    assert result.returncode == 0 and b"has ended: sleep 500" in result.stderr
    [event] = cluster.system_events("a")
    assert event["event"] == "ended" and sorted(event["processes"]) == ["sleep 500", "sleep 600"]
    assert cluster.get("a")["ended_processes"] == event["processes"]
    assert "ended_processes" not in cluster.rows("wake", "a")[0]


def test_an_idle_hibernation_names_them_too_up_to_a_limit(cluster):
    cluster.create("a", idle={"freeze": "200ms", "hibernate": "500ms"})
    cluster.sh("a", "for i in $(seq 40); do " + BACKGROUND.format("sleep 600") + " done")
    cluster.await_state("a", "hibernated")
    assert cluster.system_events("a") == [
        {"event": "ended", "processes": ["sleep 600"] * 15 + ["and 25 more"]}]


def test_a_background_process_blocks_a_drain_until_force(cluster):
    cluster.create("a", "--node", "node-1")
    cluster.sh("a", BACKGROUND.format("sleep 600"))
    assert "in the background: sleep 600" in cluster.refused("node", "drain", "node-1", "--deadline", "2s")
    assert events(cluster, "a") == []
    cluster.ok("node", "drain", "node-1", "--force")
    assert cluster.system_events("a") == [{"event": "ended", "processes": ["sleep 600"]}]


def test_writing_the_disk_is_activity_but_not_for_a_service(cluster):
    loop = ["python3", "-Sc", "import time\nwhile True: open('log', 'a').write('x'); time.sleep(0.2)"]
    idle = {"freeze": "1s", "hibernate": "never"}
    cluster.create("writer", idle=idle)
    cluster.python("writer", f"import subprocess as s; s.Popen({loop}, stdout=s.DEVNULL, stderr=s.DEVNULL)")
    cluster.create("served", idle=idle, services=[loop])
    cluster.await_state("served", "frozen")
    until(lambda: "writing to the disk" in cluster.get("writer")["use"]["activity"])
    assert "writing to the disk" in cluster.ok("get", "writer")
    assert cluster.get("served")["use"]["activity"] == ""
    frozen = [event["runner"] for event in cluster.rows("events") if event["kind"] == "frozen"]
    assert "writer" not in frozen


@pytest.mark.cluster(regions="a,b", nodes=1)
def test_a_move_waits_for_a_turn_and_for_other_processes(regions):
    here, there = regions
    here.puppet("r")
    begin_turn(here, "r")
    assert "is in a turn" in here.refused("move", "r", "--region", "b", "--deadline", "500ms")
    call = here.spawn("move", "r", "--region", "b")
    until(lambda: "waiting: it is in a turn" in here.get("r").get("move_problem", ""))
    here.sh("r", "touch go")
    assert call.wait() == 0 and there.data("r", "output") == ["first half", "second half"]

    there.ok("exec", "-d", "r", "--", "sleep", "500")
    refusal = there.refused("move", "r", "--region", "a", "--deadline", "500ms")
    assert "a detached command is running" in refusal
    assert events(there, "r") == []
    there.ok("move", "r", "--region", "a", "--force")
    assert here.get("r")["region"] == "a"
    assert here.system_events("r") == [{"event": "ended", "processes": ["sleep 500"]}]
