"""Replacing one runner's code."""
import concurrent.futures
import json

import pytest

from harness import until
from harness.cluster import hear, tell
from harness.releases import CRASH, HANG

pytestmark = pytest.mark.cluster(nodes=1)
SAVE_ON_SUSPEND = {"AT_SUSPEND": "emit('checkpoint', f'by {VERSION}'); commit(); say(type='suspended')"}


def test_a_swap_keeps_the_sandbox_the_disk_and_the_state(cluster, app):
    app.start("a", env=SAVE_ON_SUSPEND, snapshot_every="never", skip_turn_snapshots=True)
    cluster.sh("a", "echo mine >file; echo mine >/run/file; sleep 600 >/dev/null 2>&1 & echo $! >pid")
    detached = cluster.evaluate("a",
                                "__import__('subprocess').Popen(['sh', '-c', 'while echo on; do sleep .05;"
                                " done'], start_new_session=True).pid")
    script = cluster.converse("a", "while True: input(); print(open('/opt/runner/version').read())")
    assert tell(script) == "1"

    [shown] = cluster.rows("swap", "a", app.push())
    assert (shown["code"], shown["epoch"], shown["next_code"]) == ("app@2", 1, "")
    assert cluster.system_events("a") == [{"event": "swapped", "from": "app@1", "to": "app@2",
                                           "kind": "manual"}]
    [snapshot] = until(lambda: cluster.snapshots("a"), "the snapshot")
    assert snapshot["log_seq"] == cluster.log("a")[-1]["seq"]
    assert app.version("a") == 2 and tell(script) == "2"
    assert cluster.evaluate("a", "[live['reason'], replayed, os.environ['TORPOR_CODE']]") == [
        "swapped", [["checkpoint", "by 1"]], "app@2"]
    assert cluster.sh("a", f"kill -0 $(cat pid) {detached}; cat file /run/file") == "mine\nmine"
    assert cluster.sh("a", "pgrep -fc '^python3 -S'") == "1"

    cluster.ok("swap", "a", "app")
    assert len(cluster.system_events("a")) == 1
    cluster.ok("hibernate", "a")
    assert app.version("a") == 2 and cluster.evaluate("a", "live['reason']") == "woke"


def test_inputs_and_readers_see_whole_versions_in_order(cluster, app, api, pb):
    app.start("a")
    codes = [app.push() for _ in range(3)]
    reader = cluster.converse("a", """
        import select, sys
        seen = set()
        print("reading")
        while not select.select([sys.stdin], [], [], 0.0005)[0]:
            seen.add(open("/opt/runner/version").read())
        print(sorted(seen))""")
    hear(reader)
    mounts, sent = cluster.sh("a", "wc -l </proc/mounts"), 0
    with concurrent.futures.ThreadPoolExecutor() as pool:
        for code in codes:
            swap = pool.submit(api.SwapRunner, pb.SwapRunnerRequest(name="a", code=code))
            for _ in range(300):
                sent = api.Send(pb.SendRequest(name="a", data=b"emit('delta', str(number)); "
                                b"reply([number, VERSION, int(open('/opt/runner/version').read())])")).input
                if swap.done():
                    break
            assert swap.result().code == code
    cluster.await_idle("a")
    numbers, processes, files = zip(*map(json.loads, cluster.data("a", "output")))
    assert numbers == tuple(range(1, sent + 1)) and processes == files == tuple(sorted(processes))
    assert len(set(processes)) > 1 and cluster.data("a", "delta") == [str(number) for number in numbers]
    assert tell(reader) == "['1', '2', '3', '4']" and cluster.sh("a", "wc -l </proc/mounts") == mounts


def test_a_failed_check_changes_nothing_and_tells_why(cluster, app):
    app.start("a", check=["sh", "/opt/runner/check"], purge=["/tmp"], swap_timeout="3s")
    cluster.sh("a", "echo mine >file; touch /tmp/cached")
    pid, log = cluster.evaluate("a", "os.getpid()"), cluster.log("a")
    refusal = cluster.refused("swap", "a",
                              app.push(check="echo damage >file; seq 9999; echo bad syntax >&2; exit 3"))
    assert all(part in refusal for part in ["stays on app@1", "check failed", "status 3", "  | bad syntax\n"])
    assert "did not end in time" in cluster.refused("swap", "a", app.push(check="sleep 600"))
    assert cluster.log("a") == log and "app@3" in cluster.get("a")["swap_problem"]
    assert cluster.evaluate("a", "os.getpid()") == pid and app.version("a") == 1
    assert cluster.sh("a", "cat file; ls /tmp") == "mine\ncached" and len(cluster.sandboxes()) == 1
    cluster.ok("swap", "a", app.push(check='test "$(cat /opt/runner/version)" = 4 && ! test -e file'))
    assert app.version("a") == 4 and cluster.get("a")["swap_problem"] == ""


EARLY_COMMIT = "import os; os.environ['AT_START'] = \"emit('checkpoint', 'ruined'); commit()\""
BAD_LINE = "import os; os.environ['AT_START'] = \"torpor.sendall(b'{\\\\n')\""


def test_code_that_does_not_get_ready_is_rolled_back(cluster, app):
    app.start("a", env=SAVE_ON_SUSPEND, swap_timeout="3s")
    cluster.ask("a", "emit('checkpoint', 'first')")
    failures = {CRASH: ["status 1", "no such module"], HANG: ["not ready within 3s", "stuck"],
                EARLY_COMMIT: ['before "ready"'], BAD_LINE: ["not JSON"]}
    for script, causes in failures.items():
        refusal = cluster.refused("swap", "a", app.push(script))
        assert all(cause in refusal for cause in causes), refusal
        assert app.version("a") == 1
        assert cluster.evaluate("a", "[live['reason'], replayed]") == ["restarted", [["checkpoint", "by 1"]]]
    assert app.swaps("a") == [("swap_failed", f"app@{version}") for version in range(2, 6)]
    assert "--- app@2 ---\nno such module\n--- app@3 ---\nstuck\n" in cluster.ok("output", "a")


def test_code_that_crashes_on_every_input_costs_none(cluster, app):
    app.start("a")
    cluster.ok("swap", "a", app.push("def exec(script): script and os._exit(9)"))
    assert cluster.ask("a", "reply(VERSION)") == "1"
    assert cluster.system_events("a")[-1]["kind"] == "revert"
    assert "status 9" in cluster.get("a")["swap_problem"]

    cluster.ok("swap", "a", app.push())
    cluster.ask("a", "emit('checkpoint', 'in a new format')")
    assert "set aside" in cluster.refused("send", "a", "--wait", "os._exit(9)") and app.version("a") == 3


def test_no_code_finds_the_caches_of_another(cluster, app):
    fill = "import os; os.makedirs('/tmp/cache', exist_ok=True); open(f'/tmp/cache/{VERSION}', 'w')"
    app.start("a")
    app.apply(purge=["/tmp/cache"])
    cluster.refused("swap", "a", app.push(f"{fill}; {CRASH}"))
    assert cluster.sh("a", "ls /tmp/cache") == ""
    cluster.ok("swap", "a", app.push(fill))
    snapshot = cluster.snapshot("a")
    cluster.ok("swap", "a", app.push(fill))
    cluster.ok("rewind", "a", snapshot)
    assert cluster.evaluate("a", "os.listdir('/tmp/cache')") == ["4"]
    cluster.sh("a", "touch /tmp/cache/kept")
    cluster.ok("hibernate", "a")
    assert cluster.evaluate("a", "sorted(os.listdir('/tmp/cache'))") == ["4", "kept"]


def test_nothing_waits_for_the_check_of_a_swap_that_is_replaced(cluster, app):
    app.start("a", check=["sh", "/opt/runner/check"], swap_timeout="10m")
    first = cluster.spawn("swap", "a", app.push(check="sleep 600"))
    until(lambda: len(cluster.sandboxes()) == 2, "the check")
    cluster.ok("hibernate", "a")
    cluster.ok("swap", "a", app.push(check="true"))
    assert first.wait() != 0 and app.version("a") == 3


def test_purge_empties_its_paths_and_follows_no_link(cluster, app):
    app.start("a", purge=["/root/.cache//v8/", "/tmp/file", "/tmp/missing/too"])
    cluster.sh("a", "mkdir -p /root/.cache/v8/deep/er keep; touch keep/file /tmp/file /root/.cache/other;"
                    "cd /root/.cache/v8; touch .hidden deep/er/file; ln -s /workspace/keep link")
    cluster.ok("swap", "a", app.push("import os; found = os.listdir('/root/.cache/v8')"))
    assert cluster.evaluate("a", "found") == []
    assert cluster.sh("a", "ls -A /tmp; ls keep; ls /root/.cache") == "file\nother\nv8"
    cluster.sh("a", "rmdir /root/.cache/v8; ln -s /workspace/keep /root/.cache/v8")
    assert "leads through a link" in cluster.refused("swap", "a", app.push())
    assert cluster.sh("a", "ls keep") == "file" and app.version("a") == 2


def test_root_cannot_write_replace_or_unmount_its_code(cluster, app):
    app.start("a")
    for code in "app@1", app.push():
        cluster.ok("swap", "a", code)
        attempts = ["echo >>/opt/runner/main.py", "touch /opt/runner/new", "chmod 777 /opt/runner",
                    "mv /opt/runner /opt/old", "rmdir /opt/runner", "mv -T /opt /old",
                    "umount -l /opt/runner", "umount -l /opt", "mount -o remount,rw /opt/runner",
                    "mount --bind /tmp /opt/runner",
                    "ln /opt/runner/main.py /opt/link", "echo >/opt/other"]
        script = "".join(f"if ({attempt}) 2>/dev/null; then echo '{attempt}'; fi;" for attempt in attempts)
        assert cluster.sh("a", script) == attempts[-1] and f"app@{app.version('a')}" == code


def test_a_swap_wakes_a_runner_and_runs_no_old_code_for_it(cluster, app):
    app.start("a", env={"AT_START": "open('starts', 'a').write(str(VERSION))"}, idle={"freeze": "100ms"})
    cluster.await_state("a", "frozen")
    cluster.ok("swap", "a", app.push())
    cluster.ok("hibernate", "a")
    assert cluster.rows("swap", "a", app.push())[0]["code"] == "app@3"
    assert cluster.sh("a", "cat starts") == "123"


def test_a_plain_sandbox_is_swapped_too(cluster, app):
    app.start("a", command=[])
    cluster.ok("swap", "a", app.push())
    assert cluster.sh("a", "cat /opt/runner/version") == "2"
    cluster.create("bare")
    assert "no code" in cluster.refused("swap", "bare", "app@2")
    assert "push it first" in cluster.refused("swap", "a", "app@9")
    assert "a number" in cluster.refused("swap", "a", "app@latest")


def test_a_swap_gives_way_to_a_later_one_and_to_a_deletion(cluster, app):
    app.start("a")
    waiting = app.push("import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)")
    first = cluster.spawn("swap", "a", waiting)
    until(lambda: cluster.sh("a", "cat /opt/runner/version") == "2")
    second = cluster.spawn("swap", "a", app.push())
    assert first.wait(60) == 1 and b"another swap" in first.stderr.read()
    cluster.sh("a", "touch go")
    assert second.wait(60) == 0 and app.version("a") == 3 and app.swaps("a") == [("swapped", "app@3")]

    stuck = cluster.spawn("swap", "a", app.push(HANG))
    until(lambda: "stuck" in cluster.ok("output", "a"))
    cluster.ok("delete", "a")
    assert stuck.wait(60) == 1


def test_output_is_bounded_and_outlives_a_hibernation(cluster, app):
    app.start("a")
    assert cluster.ok("output", "a") == ""
    cluster.ask("a", "os.write(1, b'out\\n'); os.write(2, b'err\\xff')")
    assert cluster.run("output", "a").stdout == b"--- app@1 ---\nout\nerr\xff\n"
    cluster.ask("a", "os.system('seq 200000')")
    cluster.ok("hibernate", "a")
    kept = cluster.ok("output", "a")
    assert len(kept) == 256 << 10 and kept.endswith("199999\n200000\n")
    assert cluster.get("a")["state"] == "hibernated"
    cluster.ask("a", "print('awake', flush=True)")
    assert cluster.rows("output", "a")[0]["data"] == kept + "--- app@1 ---\nawake\n"
    cluster.ok("hibernate", "a")
    assert cluster.ok("output", "a") == "--- app@1 ---\nawake\n"
    assert len([path for path in cluster.stored("logs") if path.suffix == ".output"]) == 1


def test_the_node_verifies_a_bundle(cluster, app):
    app.start("a")
    before = set(cluster.stored("code"))
    app.push()
    [bundle] = set(cluster.stored("code")) - before
    bundle.write_bytes(bundle.read_bytes()[:-1] + b"?!")
    assert "fetch the code" in cluster.refused("swap", "a", "app@2") and app.version("a") == 1


def test_bundles_that_nothing_uses_are_collected(cluster, app):
    app.start("a", "b")
    cluster.ok("swap", "a", app.push())
    cluster.ok("swap", "a", app.push())
    cluster.ok("swap", "b", "app@3")
    cluster.ok("swap", "a", app.push())
    cluster.ok("hibernate", "a")
    app.push(), app.push()
    cluster.ok("template", "delete", "t")
    cluster.restart("node-1", code_retention="100ms")
    cluster.restart("scheduler-1", code_retention="1s")

    def versions():
        return [row["version"] for row in cluster.rows("code", "list")]

    until(lambda: versions() == [1, 3, 4, 6] and len(cluster.stored("code")) == 4,
          "the store to be collected")
    until(lambda: len(list(cluster.folder.glob("node-1/state/code/*"))) == 2, "the node to be collected")
    cluster.ok("swap", "b", "app@1")
    assert (app.version("a"), app.version("b")) == (4, 1)
    cluster.ok("delete", "a"), cluster.ok("delete", "b")
    until(lambda: versions() == [6] and len(cluster.stored("code")) == 1)


@pytest.mark.cluster(nodes=1)
def test_a_service_keeps_the_code_that_it_was_started_in_for_as_long_as_it_runs(app, cluster):
    loop = ("cd /opt/runner; while :; do cat version >/dev/shm/seen; mv /dev/shm/seen /run/seen;"
            " sleep 0.05; done")
    app.start("a", services=[["sh", "-c", loop]])
    until(lambda: cluster.sh("a", "cat /run/seen || true") == "1")
    cluster.ok("swap", "a", app.push())
    unused = cluster.folder / "node-1/state/code/default.unused"
    unused.mkdir()
    cluster.restart("node-1", code_retention="100ms")
    until(lambda: not unused.exists(), "a collection")
    assert cluster.sh("a", "rm /run/seen; until cat /run/seen; do sleep 0.05; done") == "1"
    cluster.ok("hibernate", "a")
    until(lambda: len(list(cluster.folder.glob("node-1/state/code/*.*"))) == 1, "the old code to go")
