import time

import grpc
import pytest

from harness import until

pytestmark = pytest.mark.cluster(nodes=1)


def test_a_timer_outlasts_its_scheduler_and_wakes_the_runner(cluster):
    cluster.puppet("a")
    cluster.ok("hibernate", "a")
    start = time.time()
    words = "send", "a", "--after", "1500ms", "--key", "k"
    message = b"reply(time.time())" + b" " * 100000
    assert cluster.ok(*words, stdin=message) == cluster.ok(*words, stdin=message) == "1\n"
    assert "other data" in cluster.refused(*words, stdin=b"other")
    cluster.restart("scheduler-1")
    [fired] = until(lambda: cluster.data("a", "output"))
    assert float(fired) >= start + 1.5
    assert cluster.rows("timer", "list", "a") == [] and cluster.ask("a", "reply(number)") == "2"


@pytest.mark.cluster(nodes=1, schedulers=2)
def test_a_repeating_timer_does_not_pile_up_and_ends_when_deleted(cluster):
    cluster.puppet("a")
    cluster.ok("send", "a", "reply('never')", "--after", "1h")
    cluster.ok("send", "a", "wait_for('go'); reply('tick')", "--every", "100ms")
    later, repeating = cluster.rows("timer", "list", "a")
    assert (later["every_ms"], later["data"], repeating["id"], repeating["every"]) == (
        0, "reply('never')", 2, "100ms")
    dues = set()
    until(lambda: dues.add(cluster.rows("timer", "list", "a")[1]["due"]) or len(dues) > 4)
    assert cluster.get("a")["pending_inputs"] == 1

    cluster.sh("a", "touch go")
    until(lambda: len(cluster.data("a", "output")) >= 3)
    cluster.ok("timer", "delete", "a", 2)
    assert "no timer 2" in cluster.refused("timer", "delete", "a", 2)
    last = int(cluster.ask("a", "reply(number)"))
    cluster.ok("send", "a", "reply(f'last {number}')", "--after", "400ms")
    cluster.await_output("a", f"last {last + 1}")
    assert "never" not in cluster.data("a", "output")


def test_timers_have_limits(cluster, api, pb):
    cluster.example("echo")
    cluster.create("plain")
    for words, cause in [(["plain", "x", "--after", "1s"], "no command"),
                         (["echo", "x", "--every", "1ms"], "at least 100ms"),
                         (["echo", "x", "--every", "0"], "at least 100ms"),
                         (["echo", "x", "--after", "never"], "below 36500d"),
                         (["echo", "x", "--after", "1s", "--wait"], "--wait cannot")]:
        assert cause in cluster.refused("send", *words)
    request = pb.CreateTimerRequest(name="echo", data=b"\x1b" + b"x" * 30000, after_ms=3600000)
    for _ in range(64):
        api.CreateTimer(request)
    with pytest.raises(grpc.RpcError, match="limit of 64 timers"):
        api.CreateTimer(request)
    shown = cluster.ok("timer", "list", "echo")
    assert shown.count("\n") == 65 and "\x1b" not in shown
