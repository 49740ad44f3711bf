"""Replacing the code of all runners of a template, and its other changes."""
import pytest

from harness import until
from harness.releases import CRASH, only_in

# It says when it has started, and gets ready when the test lets it.
GATED = "import os, time\nopen('started', 'w')\nwhile not os.path.exists('go'): time.sleep(0.01)"


def status(cluster, *fields):
    [row] = cluster.rows("rollout", "status", "t")
    return [row[field] for field in fields]


def template_code(cluster):
    return cluster.rows("template", "show", "t")[0]["code"]


def swapping(cluster):
    return {row["name"] for row in cluster.rows("list") if row["next_code"]}


def let_through(cluster, count):
    """Returns the runners of the next wave."""
    names = until(lambda: len(found := swapping(cluster)) >= count and found, f"{count} swaps")
    for name in names:
        until(lambda: cluster.run("exec", name, "--", "test", "-e", "started").returncode == 0)
    assert swapping(cluster) == names and len(names) == count
    for name in names:
        cluster.sh(name, "touch go")
    until(lambda: not swapping(cluster) & names)
    return names


@pytest.mark.cluster(schedulers=2)
def test_a_rollout_goes_in_waves_and_outlives_each_scheduler(cluster, app):
    app.start(*"abcde")
    cluster.create("other", code="app@1")
    rollout = cluster.spawn("rollout", "t", app.push(GATED), "--batch", 2)
    done = let_through(cluster, 1)
    assert "has not ended" in cluster.refused("rollout", "t", "app@1")
    for scheduler in "scheduler-1", "scheduler-2":
        until(lambda: swapping(cluster))
        cluster.restart(scheduler)
        assert status(cluster, "state", "swapped", "remaining") == ["rolling", len(done), 5 - len(done)]
        assert template_code(cluster) == "app@1"
        done |= let_through(cluster, 2)
    assert rollout.wait(60) == 0 and status(cluster, "state", "swapped", "remaining") == ["complete", 5, 0]
    assert app.codes() == {**dict.fromkeys("abcde", 2), "other": 1} and template_code(cluster) == "app@2"
    assert all(app.swaps(name) == [("swapped", "app@2")] for name in "abcde")


def test_a_failed_canary_touches_no_other_runner(cluster, app):
    app.start(*"abc")
    refusal = cluster.refused("rollout", "t", app.push(CRASH), "--max-failures", 5)
    assert "the canary has failed" in refusal and "no such module" in refusal
    assert status(cluster, "state", "swapped", "failed") == ["rolled_back", 0, 1]
    assert sorted(len(app.swaps(name)) for name in "abc") == [0, 0, 1] and template_code(cluster) == "app@1"


def test_failures_past_the_threshold_roll_everyone_back(cluster, app):
    app.start(*"abcd")
    cluster.ok("swap", "c", app.push())
    app.apply(code=app.push(only_in("a", "b")))
    assert "at most 1 may fail" in cluster.refused("rollout", "t", "app@3", "--max-failures", 1)
    assert status(cluster, "state", "swapped", "failed", "restored") == ["rolled_back", 2, 2, 2]
    assert [app.version(name) for name in "abcd"] == [1, 1, 2, 1]

    cluster.ok("rollout", "t", "app@3", "--max-failures", 2)
    assert [app.version(name) for name in "abcd"] == [1, 1, 3, 3]
    assert sorted(failure["runner"] for failure in status(cluster, "failures")[0]) == ["a", "b"]


def test_a_pause_catches_code_that_crashes_after_ready(cluster, app):
    app.start("a", "b")
    cluster.ok("rollout", "t", app.push("def exec(script): script and os._exit(9)"), "--pause", "1h",
               "--detach")
    until(lambda: app.codes() == {"a": 1, "b": 2})
    assert status(cluster, "state", "swapped") == ["rolling", 0]
    cluster.ok("rollout", "undo", "t")
    assert app.codes() == {"a": 1, "b": 1} and app.swaps("a") == []

    flapping = app.push("import os; os.environ['AT_START'] = \"say(type='ready'); time.sleep(0.2); exit(9)\"")
    assert "committed nothing" in cluster.refused("rollout", "t", flapping, "--pause", "5s")
    assert [app.version(name) for name in "ab"] == [1, 1] and app.swaps("a") == []


def test_hibernated_runners_follow_when_they_wake_or_fall_back(cluster, app):
    app.start("awake", "good", "bad", "checked", check=["sh", "-c", "test $TORPOR_RUNNER != checked"])
    for name in "good", "bad", "checked":
        cluster.ask(name, "emit('checkpoint', 'state')")
        cluster.ok("hibernate", name)
    before = [cluster.get(name) for name in ("good", "bad", "checked")]
    cluster.ok("rollout", "t", app.push(only_in("bad")))
    assert [cluster.get(name) for name in ("good", "bad", "checked")] == before

    assert cluster.evaluate("good", "[VERSION, replayed]") == [2, [["checkpoint", "state"]]]
    assert cluster.evaluate("bad", "[VERSION, replayed, live['reason']]") == [
        1, [["checkpoint", "state"]], "woke"]
    assert cluster.sh("checked", "cat /opt/runner/version") == "1"
    cluster.ok("hibernate", "bad")
    assert app.version("bad") == 1 and "no such module" in cluster.ok("output", "bad")
    assert app.swaps("bad") == app.swaps("checked") == [("swap_failed", "app@2")]


def test_undo_reaches_the_awake_the_asleep_and_the_newborn(cluster, app):
    app.start("awake", "asleep", "missed")
    assert "no rollout" in cluster.refused("rollout", "undo", "t")
    cluster.ok("hibernate", "missed")
    cluster.ok("rollout", "t", app.push())
    cluster.ok("create", "born", "--template", "t")
    cluster.ok("fork", "awake", "fork")
    cluster.ok("hibernate", "asleep")
    assert app.codes() == {"awake": 2, "asleep": 2, "missed": 1, "born": 2, "fork": 2}
    for _ in range(2):
        cluster.ok("rollout", "undo", "t")
        assert status(cluster, "state", "restored", "problem") == ["rolled_back", 3, ""]
    assert template_code(cluster) == "app@1" and cluster.get("asleep")["state"] == "hibernated"
    assert {app.version(name) for name in app.codes()} == {1} and app.swaps("missed") == []


def test_a_runner_that_comes_during_a_rollout_is_not_missed(cluster, app):
    app.start("a", "woken")
    cluster.ok("hibernate", "woken")
    rollout = cluster.spawn("rollout", "t", app.push(GATED))
    until(lambda: swapping(cluster))
    cluster.ok("create", "born", "--template", "t")
    assert app.version("woken") == app.version("born") == 1
    assert let_through(cluster, 1) == {"a"} and let_through(cluster, 2) == {"born", "woken"}
    assert rollout.wait(60) == 0 and set(app.codes().values()) == {2}


@pytest.mark.cluster(node_lease="2s")
def test_an_unreachable_node_holds_up_no_rollout_and_catches_up(cluster, app):
    app.start()
    for name, node in ("a", "node-1"), ("b", "node-2"):
        cluster.ok("create", name, "--template", "t", "--node", node)
    cluster.kill("node-2")
    until(lambda: cluster.node_state("node-2") != "ready")
    cluster.ok("rollout", "t", app.push())
    assert status(cluster, "state", "swapped", "deferred") == ["complete", 1, 1]
    cluster.start("node-2")
    until(lambda: app.codes() == {"a": 2, "b": 2})
    assert app.version("b") == 2 and cluster.get("b")["epoch"] == 1


def test_a_pinned_runner_stays(cluster, app):
    app.start("a", "b")
    assert cluster.rows("pin", "a")[0]["pinned"]
    cluster.ok("rollout", "t", app.push())
    assert status(cluster, "swapped", "pinned") == [1, 1]
    assert "pinned" in cluster.refused("swap", "a", "app@2")
    cluster.ok("hibernate", "a")
    assert app.version("a") == 1
    cluster.ok("unpin", "a")
    cluster.ok("hibernate", "a")
    assert cluster.rows("wake", "a")[0]["code"] == "app@2"
    assert cluster.rows("pin", "b", "app@1")[0]["pinned"] and app.version("b") == 1


def test_a_swap_brings_the_command_and_the_variables_and_a_rollback_the_old_ones(cluster, app):
    app.start("a", env={"MODE": "old"})
    app.apply(command=["python3", "-S", "/opt/runner/main.py", "--new"], env={"MODE": "new"})
    about = "[__import__('sys').argv[1:], os.environ['MODE']]"
    cluster.refused("swap", "a", app.push(CRASH))
    assert cluster.evaluate("a", about) == [[], "old"]
    cluster.ok("swap", "a", "app@1")
    assert cluster.evaluate("a", about) == [["--new"], "new"] and cluster.sh("a", "echo $MODE") == "new"


def test_other_changes_reach_a_runner_when_it_wakes(cluster, app, internet):
    app.start("a", env={"MODE": "old"}, resources={"disk": "64MiB"}, egress=["old.web.test", "cut.web.test"])
    cluster.sh("a", "echo mine >file")
    cluster.ok("egress", "a", "--allow", "own.web.test", "--remove", "cut.web.test")
    cluster.secret("key", "the-value")
    app.apply(code=app.push(), command=["false"], env={"MODE": "new"}, resources={"disk": "1GiB", "pids": 16},
              egress=["new.web.test", "cut.web.test"],
              credentials=[{"secret": "key", "host": "api.web.test"}])
    about = "echo $MODE; cat file"
    many = ["exec", "a", "--", "sh", "-c", "for i in $(seq 20); do sleep 1 & done; wait"]
    assert cluster.sh("a", about) == "old\nmine" and cluster.run(*many).returncode == 0
    size = cluster.sh("a", "df --output=size .")

    cluster.ok("hibernate", "a")
    assert cluster.sh("a", about) == "new\nmine" and cluster.sh("a", "df --output=size .") == size
    assert app.version("a") == 1
    hosts = "old", "cut", "own", "new"
    assert [cluster.curl("a", f"https://{host}.web.test")[0] > 0 for host in hosts] == [
        False, False, True, True]
    cluster.curl("a", "https://api.web.test")
    assert internet.requests[-1].headers["authorization"] == "Bearer the-value"
    assert cluster.run(*many).returncode != 0

    cluster.ok("template", "delete", "t")
    cluster.ok("hibernate", "a")
    assert cluster.sh("a", "echo $MODE") == "new"
