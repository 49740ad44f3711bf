"""What fails a rollout, who tries the code when nobody is awake, and what becomes of a rejected version."""
import pytest

from harness import ROOT, until
from harness.releases import CRASH, only_in

LIBRARY = {"torpor_runner.py": (ROOT / "sdk/runner/torpor_runner.py").read_text()}
GATE = "import os, time\nopen('started', 'w')\nwhile not os.path.exists('go'): time.sleep(0.01)\n"
THROWS = "import torpor_runner\ntorpor_runner.run(lambda turn: 1 / 0, {})"
COMMITS_AND_CRASHES = """import os
os.environ['AT_START'] = "say(type='ready'); announce('up'); hear('committed'); os._exit(9)" """
CHECK = ["sh", "-c", "cd /opt/runner; test ! -e slow || sleep 600; test ! -e bad || ! echo it is bad"]


def status(cluster, *fields):
    [row] = cluster.rows("rollout", "status", "t")
    return [row[field] for field in fields]


def throwaways(cluster):
    return [row["name"] for row in cluster.rows("list") if row["name"].startswith("rollout-canary-")]


def resolve(cluster):
    """The version that the name alone stands for."""
    cluster.apply(name="probe", code="app")
    return cluster.rows("template", "show", "probe")[0]["code"]


@pytest.mark.cluster(nodes=1)
def test_a_canary_whose_inputs_fail_halts_the_rollout_even_with_no_pause(cluster, app):
    app.start("a")
    rollout = cluster.spawn("rollout", "t", app.push(GATE + THROWS, **LIBRARY))
    until(lambda: cluster.run("exec", "a", "--", "test", "-e", "started").returncode == 0)
    cluster.ok("send", "a", "pass")
    cluster.sh("a", "touch go")
    assert rollout.wait(60) == 1 and b"Inputs fail on app@2: ZeroDivisionError" in rollout.stderr.read()
    assert status(cluster, "state", "failed", "restored") == ["rolled_back", 1, 1]
    assert app.codes() == {"a": 1} and resolve(cluster) == "app@1"


@pytest.mark.cluster(nodes=1)
def test_a_runner_that_fails_after_its_wave_halts_the_rest(cluster, app):
    app.start("second", "to-go-first")
    cluster.sh("to-go-first", "touch go")
    rollout = cluster.spawn("rollout", "t", app.push(GATE + THROWS, **LIBRARY))
    until(lambda: cluster.get("second")["next_code"], "the second wave")
    assert "ZeroDivisionError" in cluster.refused("send", "to-go-first", "x", "--wait")
    cluster.sh("second", "touch go")
    assert rollout.wait(60) == 1 and b"it has failed on 1 runners" in rollout.stderr.read()
    assert set(app.codes().values()) == {1}


@pytest.mark.cluster(nodes=1)
def test_a_command_that_fails_is_counted_and_keeps_its_exit_status(cluster, app):
    app.start("a", mode="per_input", command=["sh"])
    cluster.ok("rollout", "t", app.push())
    assert cluster.run("send", "a", "exit 7", "--wait").returncode == 7
    assert cluster.data("a", "done") == ['{"status":"handled","exit":7}']
    assert status(cluster, "failed") == [1]
    for _ in range(2):
        cluster.ask("a", "true")
    assert status(cluster, "failed") == [0]


@pytest.mark.cluster(nodes=1)
def test_code_that_commits_and_keeps_crashing_fails_and_so_does_a_wake(cluster, app):
    app.start("awake", "asleep")
    cluster.ok("hibernate", "asleep")
    refusal = cluster.refused("rollout", "t", app.push(COMMITS_AND_CRASHES), "--pause", "5s")
    assert "ended 3 times in a row" in refusal and app.version("awake") == 1

    cluster.ok("rollout", "t", app.push(only_in("asleep")))
    assert status(cluster, "state", "failed") == ["complete", 0]
    assert app.version("asleep") == 1
    failed, [failure] = status(cluster, "failed", "failures")
    assert failed == 1 and failure["runner"] == "asleep" and "no such module" in failure["problem"]


@pytest.mark.cluster(nodes=1)
def test_with_nobody_to_swap_a_throwaway_runner_is_the_canary(cluster, app):
    app.cluster = tenant = cluster.tenant("full", quota={"runners": 2})
    app.start("asleep", "pinned", check=CHECK)
    tenant.ok("hibernate", "asleep")
    tenant.ok("pin", "pinned")

    def runners():
        return [(row["name"], row["epoch"], row["code"], tenant.log(row["name"]))
                for row in tenant.rows("list")]

    before = runners()
    assert "it is bad" in tenant.refused("rollout", "t", app.push(bad=""))
    assert "no such module" in tenant.refused("rollout", "t", app.push(CRASH))
    app.apply(code=app.push(bad=""), check=CHECK)
    assert "it is bad" in tenant.refused("rollout", "t", "app@4")
    assert resolve(tenant) == "app@1" and runners() == before

    good = app.push()
    cluster.tenant("full", quota={"awake": {"runners": 1}})
    refusal = tenant.refused("rollout", "t", good)
    assert "a throwaway runner could not try the code" in refusal and "quota" in refusal
    assert resolve(tenant) == good

    cluster.tenant("full", quota={"runners": 2})
    assert b"a throwaway runner has tried it" in tenant.run("rollout", "t", good).stderr
    assert status(tenant, "state", "pinned") == ["complete", 1] and runners() == before
    assert app.version("asleep") == 5


@pytest.mark.cluster(nodes=1)
def test_a_throwaway_runner_outlives_no_rollout(cluster, app):
    app.start(check=CHECK, swap_timeout="10m")
    cluster.ok("rollout", "t", app.push(), "--pause", "2s", "--detach")
    until(lambda: throwaways(cluster))
    cluster.restart("scheduler-1")
    until(lambda: status(cluster, "state") == ["complete"])
    assert not throwaways(cluster)

    cluster.ok("rollout", "t", app.push(slow=""), "--detach")
    until(lambda: throwaways(cluster))
    cluster.ok("rollout", "undo", "t")
    assert not throwaways(cluster)

    cluster.ok("rollout", "t", "app@3", "--detach")
    until(lambda: throwaways(cluster))
    cluster.restart("scheduler-1")
    cluster.ok("template", "delete", "t")
    until(lambda: not throwaways(cluster), "its ttl")


@pytest.mark.cluster(regions="a,b", nodes=1)
def test_a_bare_name_passes_over_what_was_taken_back(cluster, regions, app):
    a, other = regions
    app.cluster = a
    app.start("r")
    a.ok("rollout", "t", app.push())
    a.ok("rollout", "undo", "t")
    app.apply(code="app")
    assert a.rows("template", "show", "t")[0]["code"] == a.rows("swap", "r", "app")[0]["code"] == "app@1"
    until(lambda: [row["taken_back"] for row in other.rows("code", "list")] == [False, True])
    assert resolve(other) == "app@1"

    # Only the command is new here, so its failure says nothing about the version.
    app.apply(command=["false"])
    a.refused("rollout", "t", "app")
    assert resolve(a) == "app@1"

    app.apply()
    a.ok("rollout", "t", "app@2")
    assert resolve(a) == "app@2"
    until(lambda: resolve(other) == "app@2")

    a.ok("code", "push", "lone", ROOT / "cluster-tests/puppet")
    a.ok("rollout", "t", "lone")
    a.ok("rollout", "undo", "t")
    assert "has been taken back" in a.refused("swap", "r", "lone")


@pytest.mark.cluster(nodes=1)
def test_the_collector_keeps_the_version_that_a_bare_name_stands_for(cluster, app):
    app.start("r")
    for _ in range(3):
        app.push()
    cluster.ok("rollout", "t", "app@4")
    cluster.ok("rollout", "undo", "t")
    cluster.restart("scheduler-1", code_retention="1s")
    until(lambda: [row["version"] for row in cluster.rows("code", "list")] == [1, 3, 4])
    assert resolve(cluster) == "app@3"
