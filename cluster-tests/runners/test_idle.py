"""Runners freeze and hibernate by themselves, and only when they are idle."""
import contextlib
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import machine, until

BRIEF = {"freeze": "300ms", "hibernate": "800ms"}
pytestmark = pytest.mark.cluster(nodes=1)


def is_frozen(cluster, runner):
    return any("frozen 1" in machine.read(cgroup / "cgroup.events")
               for cgroup in machine.sandbox_cgroups(cluster.folder) if cgroup.name == runner["id"])


def test_a_frozen_runner_keeps_its_memory_and_thaws_for_any_work(cluster):
    runner = cluster.puppet("a", idle={"freeze": "500ms", "hibernate": "never"})
    cluster.ask("a", "memory = 'kept'")
    cluster.await_state("a", "frozen")
    assert cluster.rows("wake", "a")[0]["state"] == "running"
    for work in lambda: cluster.evaluate("a", "memory"), lambda: cluster.sh("a", "echo kept"):
        cluster.await_state("a", "frozen")
        assert is_frozen(cluster, runner) and cluster.rows("list")[0]["state"] == "frozen"
        assert work() == "kept"
    cluster.await_state("a", "frozen")
    cluster.restart("node-1")
    cluster.ok("send", "a", "wait_for('go'); reply(memory)")
    cluster.await_state("a", "running")
    cluster.sh("a", "touch go")
    cluster.await_output("a", "kept")
    assert cluster.get("a")["epoch"] == 1


@pytest.mark.cluster(nodes=2)
def test_idle_hibernation_keeps_unsynced_files_and_the_last_checkpoint(cluster):
    cluster.puppet("a", "--node", "node-1", idle=BRIEF,
                   env={"AT_SUSPEND": "emit('checkpoint', 'last'); commit(); say(type='suspended')"})
    cluster.sh("a", "for i in $(seq 200); do echo $i >file-$i; done")
    cluster.await_state("a", "hibernated")
    until(lambda: not cluster.sandboxes() and not machine.loop_devices(cluster.folder))
    cluster.destroy("node-1")
    total = "sum(int(open(name).read()) for name in os.listdir())"
    assert cluster.evaluate("a", f"[live['reason'], replayed, {total}]") == [
        "woke", [["checkpoint", "last"]], sum(range(201))]


def test_each_kind_of_work_keeps_a_runner_awake_and_sleep_comes_after(internet, cluster):
    """One runner for each kind, and one with no work, by which time is told."""
    finish = threading.Event()
    internet.routes["slow"] = lambda request: finish.wait() and request.reply("late")
    internet.routes["drip"] = lambda request: request.stream(
        "." for _ in iter(lambda: finish.wait(0.05), True))
    cluster.secret("key", "some-secret-value")
    cluster.puppet("idle", idle={"freeze": "1s", "hibernate": "2s"}, egress=["a.web.test"],
                   credentials=[{"secret": "key", "host": "a.api.test"}])
    background = "import subprocess; subprocess.Popen(['sh', '-c', '{} >result && touch done'])".format
    works = {
        "input": "wait_for('go'); open('done', 'w')",
        "hold": "say(type='hold')",
        "cpu": background("until [ -e go ]; do :; done"),
        "http": background("curl -sf http://a.web.test/slow"),
        "tls": background("curl -sf https://a.web.test/slow"),
        "injected": background("curl -sf https://a.api.test/slow"),
        "stream": background("curl -sf http://a.web.test/drip"),
        "exec": "",
    }
    epochs = {}
    for name, work in works.items():
        cluster.ok("create", name, "--template", "idle")
        cluster.ok("send", name, work or "pass")
        until(lambda: name == "input" or cluster.get(name)["pending_inputs"] == 0)
        epochs[name] = cluster.get(name)["epoch"]
    silent = cluster.spawn("exec", "-i", "exec", "--", "sh", "-c", "echo; read line; touch done")
    silent.stdout.readline()
    epochs["exec"] = cluster.get("exec")["epoch"]  # It may have hibernated before the command came.
    try:
        cluster.ask("idle", "")
        cluster.await_state("idle", "hibernated")
        assert {row["name"]: row["state"] for row in cluster.rows("list")} == {
            "idle": "hibernated", **dict.fromkeys(works, "running")}
    finally:
        finish.set()
    silent.stdin.write(b"\n")
    for name in "input", "cpu":
        cluster.sh(name, "touch go")
    cluster.ask("hold", "say(type='release'); open('done', 'w')")
    until(lambda: {row["state"] for row in cluster.rows("list")} == {"hibernated"}, "all to sleep")
    assert {name: cluster.get(name)["epoch"] for name in works} == epochs
    for name in works:
        cluster.sh(name, "test -e done")


def test_a_kept_connection_and_a_sleeping_process_are_not_work(internet, cluster):
    cluster.puppet("a", idle=BRIEF, egress=["a.web.test"])
    cluster.ask("a", "import http.client, subprocess; kept = http.client.HTTPConnection('a.web.test')\n"
                     "kept.request('GET', '/'); kept.getresponse().read()\n"
                     "subprocess.Popen(['sleep', '600'])")
    cluster.await_state("a", "hibernated")


def test_sends_around_the_deadline_are_each_handled_with_no_second_nudge(cluster, api, pb):
    cluster.example("echo")
    cluster.apply(name="brief", code="echo", command=["/opt/runner/echo-runner"],
                  idle={"freeze": "100ms", "hibernate": "200ms"})

    def talk(name):
        chance = random.Random(name)
        api.CreateRunnerInstance(pb.CreateRunnerInstanceRequest(name=name, template="brief"))
        log = api.ReadLog(pb.ReadLogRequest(name=name, follow=True, kinds=[pb.EVENT_KIND_OUTPUT]),
                          timeout=120)
        replies = (event.data for response in log for event in response.events)
        for i in range(20):
            api.Send(pb.SendRequest(name=name, data=b"%d" % i))
            assert next(replies) == b"%d" % i
            time.sleep(0.2 + chance.uniform(-0.05, 0.05) + (0.15 if i % 4 == 0 else 0))
        log.cancel()
        assert cluster.data(name, "output") == [str(i) for i in range(20)] and not cluster.system_events(name)
        return cluster.get(name)["epoch"] - 1

    with ThreadPoolExecutor(5) as pool:
        assert sum(pool.map(talk, "abcde")) > 0, "none has hibernated"


def test_a_message_in_mid_hibernation_is_handled(cluster):
    cluster.puppet("a", idle=BRIEF,
                   env={"AT_SUSPEND": "announce('suspending'); time.sleep(1); say(type='suspended')"})
    cluster.await_output("a", "suspending")
    assert cluster.evaluate("a", "live['reason']") == "woke"


def test_a_runner_that_is_frozen_between_two_crashes_hears_a_message(cluster):
    crash = "open('starts', 'a').write('.'); os.path.getsize('starts') > 4 or exit(1)"
    cluster.puppet("a", idle={"freeze": "100ms", "hibernate": "never"}, env={"AT_START": crash})
    cluster.await_state("a", "frozen")
    time.sleep(1)  # Past the pause, so that the next start waits for the frozen sandbox.
    assert cluster.ask("a", "reply('heard')") == "heard"


def test_a_runner_sleeps_while_the_bridge_is_down(cluster):
    cluster.puppet("a", "--node", "node-1", idle={"freeze": "100ms", "hibernate": "1s"})
    cluster.ask("a", "say(type='hold')")
    killed = set()

    def keep_bridge_down():
        if bridge := cluster.bridge():
            with contextlib.suppress(ProcessLookupError):
                os.kill(bridge, signal.SIGKILL)
                killed.add(bridge)
        return cluster.get("a")["state"] == "hibernated"

    until(lambda: not keep_bridge_down() and killed, "the bridge to be killed")
    cluster.ok("send", "a", "say(type='release')")
    until(keep_bridge_down, "the runner to hibernate")
    assert len(killed) > 1, "the agent has not started its bridge again meanwhile"


def test_with_the_store_away_an_idle_runner_waits_and_says_why(cluster):
    cluster.puppet("a", idle=BRIEF)
    cluster.ask("a", "memory = 'kept'; say(type='hold')")
    with cluster.store_away():
        cluster.ask("a", "open('new', 'w'); say(type='release')")
        until(lambda: "is missing" in cluster.get("a")["problem"])
        assert cluster.evaluate("a", "memory") == "kept"
    cluster.await_state("a", "hibernated")
    assert cluster.get("a")["problem"] == ""


@pytest.mark.parametrize("shortage", [{"max_runners": 3}, {"memory_floor": "1000TiB"}],
                         ids=["places", "memory"])
def test_a_node_that_is_short_of_room_hibernates_the_idle_early(cluster, shortage):
    cluster.restart("node-1", **shortage)
    cluster.create("pinned", idle={"freeze": "100ms", "hibernate": "never"})
    cluster.puppet("busy", idle={"freeze": "100ms"}, env={"AT_START": "say(type='hold')"})
    cluster.ask("busy", "")
    cluster.create("idle", idle={"freeze": "100ms"})
    cluster.await_state("idle", "hibernated")
    assert [row["state"] for row in cluster.rows("list")] == ["running", "hibernated", "frozen"]


def test_idle_times_are_checked_and_shown(cluster):
    cluster.apply(name="t", idle={"hibernate": "never"}, snapshot_every="1m30s")
    shown = cluster.ok("template", "show", "t")
    assert all(line in shown for line in ("freeze: 10s", "hibernate: never", "snapshot_every: 90s")), shown
    for text, words in [("idle: {freeze: 1ms}", "idle.freeze must be from 100ms"),
                        ("idle: {hibernate: soon}", "not a duration"),
                        ("snapshot_every: 0", "line 2: snapshot_every: it cannot be zero"),
                        ("keep_snapshots: 101", "from 1 to 100")]:
        assert words in cluster.refused("template", "apply", "-", stdin=f"name: t\n{text}\n".encode())
