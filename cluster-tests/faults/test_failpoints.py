"""A daemon is killed at each step of a snapshot, a restore, a collection, a swap and a rollout. It needs the
sanitized build."""
import pytest

from harness import until
from harness.releases import CRASH
from harness.servers.images import import_root

SNAPSHOT_STEPS = ["snapshot-opened", "snapshot-frozen", "snapshot-taken", "snapshot-pack-stored",
                  "snapshot-map-stored", "snapshot-committed"]
CONTENT = "sha256sum *"
pytestmark = pytest.mark.cluster(nodes=1)


def crash(cluster, member, failpoint, *words):
    """Runs the command until the member has died there, and starts that again."""
    cluster.failpoints.mkdir(exist_ok=True)
    (cluster.failpoints / failpoint).touch()
    command = cluster.spawn(*words)
    until(lambda: not (cluster.failpoints / failpoint).exists(), failpoint)
    command.kill()
    cluster.restart(member)


def change(cluster, step):
    """It would hang on a volume that has stayed frozen."""
    return cluster.sh("a", f"head -c 1M /dev/urandom >{step}; sync; {CONTENT}")


def restored(cluster, *options):
    cluster.ok("fork", "a", "b", *options)
    content = cluster.sh("b", CONTENT)
    cluster.ok("delete", "b")
    return content


def test_a_live_snapshot(cluster):
    cluster.create("a", snapshot_every="never")
    last = change(cluster, "first")
    cluster.snapshot("a")
    for step in SNAPSHOT_STEPS:
        present = change(cluster, step)
        crash(cluster, "node-1", step, "snapshot", "create", "a")
        newest = cluster.snapshots("a")[-1]["id"]
        assert restored(cluster, "--snapshot", newest) == (present if step == "snapshot-committed" else last)
    present = change(cluster, "last")
    cluster.ok("store", "gc")
    assert restored(cluster) == present and cluster.get("a")["epoch"] == 1


def test_a_hibernation(cluster):
    cluster.create("a", snapshot_every="never")
    for step in "hibernate-suspended", *SNAPSHOT_STEPS:
        present = change(cluster, step)
        crash(cluster, "node-1", step, "hibernate", "a")
        cluster.await_state("a", "hibernated")
    cluster.ok("store", "gc")
    assert restored(cluster) == present == cluster.sh("a", CONTENT) and present.count("\n") == 6
    assert cluster.system_events("a") == []


def test_a_process_that_has_suspended_is_replaced_if_the_hibernation_is_called_off(cluster):
    cluster.puppet("a", idle={"hibernate": "500ms"}, env={
        "AT_START": "replayed or say(type='hold')",
        "AT_SUSPEND": "emit('checkpoint', 'last'); commit(); say(type='suspended'); time.sleep(600)"})
    crash(cluster, "node-1", "hibernate-suspended", "send", "a", "say(type='release')")
    assert cluster.evaluate("a", "replayed") == [["checkpoint", "last"]] and cluster.system_events("a") == []


def test_a_sync_disk_commit(cluster):
    cluster.puppet("a", snapshot_every="never", skip_turn_snapshots=True)
    for step in "snapshot-frozen", "snapshot-map-stored", "snapshot-committed":
        crash(cluster, "node-1", step, "send", "a",
              f"open('{step}', 'w'); reply('{step}'); commit(sync_disk=True)")
        cluster.await_idle("a")
    outputs = cluster.log("a", "--kind", "output")
    assert [row["log_seq"] for row in cluster.snapshots("a")] == [event["seq"] for event in outputs]
    assert restored(cluster, "--snapshot", 3) == cluster.sh("a", CONTENT) and len(outputs) == 3


def test_a_restore(cluster):
    cluster.create("a", snapshot_every="never")
    present = cluster.sh("a", f"head -c 8M /dev/urandom >random; {CONTENT}")
    first = cluster.snapshot("a")
    for step in "restore-written", "restore-done", "restore-launched":
        cluster.sh("a", "dd if=/dev/urandom of=random bs=1M count=8 conv=notrunc,fsync 2>&1")
        crash(cluster, "node-1", step, "rewind", "a", first)
        assert cluster.sh("a", CONTENT) == present
    assert restored(cluster) == present


def test_a_collection(cluster):
    cluster.create("a", keep_snapshots=1)
    for step in "collect-listed", "collect-marked", "collect-deleting", "collect-deleted":
        present = cluster.sh("a", f"head -c 2M /dev/urandom >random; {CONTENT}")
        cluster.ok("hibernate", "a")
        crash(cluster, "scheduler-1", step, "store", "gc")
        assert cluster.rows("store", "check")[0]["damaged"] == 0
    assert restored(cluster) == present
    crash(cluster, "scheduler-1", "collect-deleting", "delete", "a")
    until(lambda: not cluster.stored(), "the next collection")


# Each start notes its own version, and the one that it finds mounted.
NOTE_START = "open('starts', 'a').write(f'{VERSION} {open(\"/opt/runner/version\").read()}\\n')"


def check_no_mix(cluster):
    starts = [line.split() for line in cluster.sh("a", "cat starts").splitlines()]
    assert starts and all(own == mounted for own, mounted in starts)
    assert cluster.sh("a", "pgrep -fc '^python3 -S'") == "1" and cluster.get("a")["epoch"] == 1


@pytest.mark.parametrize("member, steps", [
    ("node-1", ["swap-checked", "swap-suspended", "swap-switched", "swap-ready", "swap-recorded"]),
    ("scheduler-1", ["swap-asked", "swap-begun", "swap-ended"])])
def test_a_swap(cluster, app, member, steps):
    app.start("a", check=["true"])
    for version, step in enumerate(steps, 2):
        cluster.ask("a", "emit('delta', str(VERSION))")
        crash(cluster, member, step, "swap", "a", app.push(NOTE_START))
        until(lambda: cluster.get("a")["code"] == f"app@{version}", step)
        assert app.version("a") == version
    assert cluster.evaluate("a", "[data for _, data in replayed]") == [str(i) for i in range(1, version)]
    assert app.swaps("a") == [("swapped", f"app@{i}") for i in range(2, version + 1)]
    check_no_mix(cluster)


def test_a_rollback(cluster, app):
    app.start("a")
    cluster.ok("swap", "a", app.push(NOTE_START))
    steps = ("node-1", "swap-switched"), ("node-1", "swap-rolled-back"), ("scheduler-1", "swap-ended")
    for member, step in steps:
        crash(cluster, member, step, "swap", "a", code := app.push(f"{NOTE_START}\n{CRASH}"))
        until(lambda: code in cluster.get("a")["swap_problem"], step)
        assert app.version("a") == 2
    check_no_mix(cluster)


def test_a_swap_that_is_called_off_while_the_agent_is_dead(cluster, app):
    app.start("a")
    cluster.failpoints.mkdir()
    (cluster.failpoints / "swap-ready").touch()
    cluster.spawn("swap", "a", app.push())
    until(lambda: cluster.members()["node-1"]["state"] != "running")
    cluster.ok("swap", "a", "app@1")
    cluster.restart("node-1")
    assert app.version("a") == 1 and app.swaps("a") == []


def test_a_rollout(cluster, app):
    app.start("a", "b")
    for version, step in enumerate(["rollout-stepped", "rollout-swapped", "rollout-turned"], 2):
        crash(cluster, "scheduler-1", step, "rollout", "t", app.push())
        until(lambda: cluster.rows("rollout", "status", "t")[0]["state"] == "complete", step)
        assert app.codes() == {"a": version, "b": version}
        assert cluster.rows("rollout", "status", "t")[0]["swapped"] == 2


def test_the_fetch_of_an_image(cluster):
    import_root(cluster, "app")
    cluster.apply(name="app", image="app")
    crash(cluster, "node-1", "image-unpacked", "create", "a", "--template", "app")
    assert cluster.sh("a", "cat /etc/hostname") == "runner"
    assert not any(cluster.folder.glob("node-1/state/images/drafts/*"))
