"""Live snapshots, and disk and log together: sync_disk, forks and rewinds."""
import json
import subprocess
from unittest.mock import ANY

import jwt
import pytest

from harness import until

STATE = "[live['reason'], [data for _, data in replayed], sorted(os.listdir())]"


def step(cluster, name, word):
    cluster.ask(name, f"emit('delta', '{word}'); open('{word}', 'w').write('{word}')")


@pytest.mark.cluster(node_lease="2s")
def test_periodic_snapshots_follow_changes_and_store_nothing_otherwise(cluster):
    cluster.puppet("a", "--node", "node-1", snapshot_every="100ms", idle={"freeze": "never"})
    cluster.ask("a", "memory = 'kept'; emit('delta', 'one'); open('one', 'w')")
    seq = cluster.get("a")["log_seq"]
    cluster.sh("a", "touch two")
    cluster.ok("create", "clock", "--template", "a")

    def wait_a_few_intervals():
        for _ in range(3):
            known = cluster.snapshots("clock")
            cluster.sh("clock", "date +%N >tick")
            until(lambda: cluster.snapshots("clock") != known)

    def all_of_it():
        return cluster.snapshots("a"), {path for path in cluster.stored() if runner["id"] in str(path)}

    runner = cluster.get("a")
    wait_a_few_intervals()
    before = all_of_it()
    wait_a_few_intervals()
    assert all_of_it() == before and before[0][-1]["log_seq"] == seq
    assert [row["kind"] for row in cluster.snapshots("clock")] == ["automatic"] * 3
    assert cluster.ask("a", "reply(memory)") == "kept"
    cluster.destroy("node-1")
    assert cluster.evaluate("a", STATE + " + [live['disk_seq']]") == [
        "recovered", ["one"], ["one", "two"], seq]


@pytest.mark.cluster(nodes=1)
def test_deleted_data_is_not_stored(cluster):
    cluster.create("a")
    cluster.sh("a", "head -c 20M /dev/urandom >gone; head -c 4M /dev/urandom >kept; sync; rm gone")
    cluster.snapshot("a")
    assert 4 < cluster.stored_mib() < 5
    cluster.sh("a", "head -c 20M /dev/urandom >gone; sync; rm gone")
    assert 4 << 20 < cluster.rows("hibernate", "a")[0]["stored_bytes"] < 5 << 20 and cluster.stored_mib() < 5


@pytest.mark.cluster(nodes=1)
def test_a_snapshot_of_a_busy_disk_is_consistent(cluster):
    """Enough has changed for a draft to be read from the live image, under the writer."""
    cluster.create("a")
    cluster.sh("a", "head -c 40M /dev/urandom >bulk")
    writer = cluster.converse("a", """
        import os
        print("writing")
        file = os.open("bulk", os.O_RDWR)
        for turn in range(1, 1 << 30):
            for place in range(40):
                os.pwrite(file, turn.to_bytes(8, "big") * 512, place << 20)
                os.fdatasync(file) if place % 8 == 0 else None
            os.mkdir(f"turn-{turn}")
    """)
    assert writer.stdout.readline() == b"writing\n"
    until(lambda: "turn-1" in cluster.sh("a", "ls"))
    fork = cluster.rows("fork", "a", "b")[0]
    assert writer.poll() is None
    writer.kill()
    turns = json.loads(cluster.python("b", """
        import os
        file = os.open("bulk", os.O_RDONLY)
        print([int.from_bytes(os.pread(file, 8, place << 20), "big") for place in range(40)]
              + [len(os.listdir()) - 1])"""))
    assert turns == sorted(turns, reverse=True) and turns[0] - turns[-1] <= 1 and turns[-1] > 0
    cluster.ok("hibernate", "b")
    subprocess.run(["e2fsck", "-fn", cluster.image(fork)], check=True, capture_output=True)


def test_the_largest_disk_is_stored_and_restored(cluster):
    cluster.create("a", "--node", "node-1", resources={"disk": "1TiB"})
    cluster.snapshot("a")
    cluster.sh("a", "fallocate -l 900G huge; echo far | dd of=huge bs=1G seek=899 conv=notrunc 2>&1")
    cluster.ok("fork", "a", "b", "--node", "node-2")
    assert cluster.sh("b", "dd if=huge bs=4 skip=$((899 << 28)) count=1 status=none") == "far"
    assert cluster.stored_mib() < 2


def test_without_the_bitmap_the_disk_is_hashed(cluster):
    cluster.create("a", "--node", "node-1")
    cluster.sh("a", "head -c 8M /dev/urandom >random")
    cluster.snapshot("a")
    cluster.sh("a", "echo before >reboot")
    cluster.local("down")
    cluster.local("up")
    cluster.sh("a", "echo after >>reboot")
    assert cluster.rows("snapshot", "create", "a")[0]["added_bytes"] < 1 << 20
    cluster.ok("fork", "a", "b", "--node", "node-2")
    assert cluster.sh("b", "cat reboot; sha256sum random") == cluster.sh("a", "cat reboot; sha256sum random")


def test_what_is_written_while_the_agent_is_dead_is_in_the_next_snapshot(cluster):
    runner = cluster.puppet("a", "--node", "node-1")
    cluster.snapshot("a")
    cluster.ok("send", "a", "announce('waiting'); time.sleep(0.7); file = open('late', 'wb')\n"
                            "file.write(os.urandom(4 << 20)); file.flush(); os.fsync(file.fileno())")
    cluster.await_output("a", "waiting")
    cluster.kill("node-1")
    until(lambda: cluster.image(runner).stat().st_blocks * 512 > 4 << 20, "the write")
    cluster.start("node-1")
    cluster.await_idle("a")
    cluster.ok("fork", "a", "b", "--node", "node-2")
    assert cluster.sh("b", "sha256sum late") == cluster.sh("a", "sha256sum late")


@pytest.mark.cluster(node_lease="2s")
def test_a_sync_disk_commit_is_visible_only_with_its_snapshot(cluster):
    cluster.puppet("a", "--node", "node-1", snapshot_every="never")
    cluster.ask("a", "")
    with cluster.store_away():
        cluster.ok("send", "a", "announce('early'); open('file', 'w').write('x'); emit('delta', 'synced')\n"
                                "commit(sync_disk=True); announce('after')")
        until(lambda: "snapshots fail" in cluster.get("a")["problem"])
        assert cluster.data("a", "output") == ["early"] and not cluster.data("a", "delta")
    cluster.await_idle("a")
    [delta] = cluster.log("a", "--kind", "delta")
    assert [row["log_seq"] for row in cluster.snapshots("a")] == [delta["seq"]]
    assert cluster.data("a", "output") == ["early", "after"] and cluster.get("a")["problem"] == ""

    objects = cluster.stored()
    cluster.ask("a", "emit('delta', 'same disk'); commit(sync_disk=True)")
    seq = cluster.log("a", "--kind", "delta")[-1]["seq"]
    assert cluster.stored() == objects
    cluster.destroy("node-1")
    assert cluster.evaluate("a", STATE + " + [live['disk_seq']]") == [
        "recovered", ["synced", "same disk"], ["file"], seq]


@pytest.mark.cluster(nodes=1)
def test_a_sync_disk_commit_can_answer_suspend(cluster):
    cluster.puppet("a", env={"AT_SUSPEND": "open('last', 'w'); emit('checkpoint', 'last')\n"
                                           "commit(sync_disk=True); say(type='suspended')"})
    cluster.ask("a", "")
    cluster.ok("hibernate", "a")
    assert cluster.evaluate("a", STATE) == ["woke", ["last"], ["last"]]


def test_a_fork_of_a_running_runner_has_its_disk_and_log_and_a_life_of_its_own(cluster):
    cluster.secret("key", "some-secret-value")
    parent = cluster.puppet("a", "--owner", "ada", "--label", "team=x", "--label", "try=0",
                            credentials=[{"secret": "key", "host": "a.api.test"}])
    cluster.sh("a", "head -c 16M /dev/urandom >/root/random")
    step(cluster, "a", "shared")
    cluster.ok("send", "a", "pass", "--after", "1h")
    cluster.ok("send", "a", "memory = 'kept'; announce('busy'); wait_for('go')")
    cluster.ok("send", "a", "reply('pending')")
    cluster.await_output("a", "busy")
    history = cluster.log("a")

    fork = cluster.rows("fork", "a", "b", "--label", "try=1", "--key", "k")[0]
    assert cluster.rows("fork", "a", "b", "--key", "k")[0]["id"] == fork["id"] != parent["id"]
    assert (fork["owner"], fork["labels"], fork["pending_inputs"]) == ("ada", {"team": "x", "try": "1"}, 0)
    assert cluster.log("b")[:-1] == history and cluster.rows("timer", "list", "b") == []
    assert cluster.system_events("b") == [
        {"event": "forked", "from": "a", "from_id": parent["id"], "seq": len(history),
         "snapshot": cluster.snapshots("a")[-1]["id"]}]
    assert cluster.evaluate("b", STATE + " + [number]") == ["forked", ["shared"], ["shared"], 4]
    claims = jwt.decode(cluster.sh("b", "cat $TORPOR_TOKEN_FILE"), options={"verify_signature": False})
    assert fork["id"] in claims.values() and parent["id"] not in claims.values()

    step(cluster, "b", "only-b")
    cluster.sh("a", "touch go")
    assert cluster.ask("a", "reply([memory, sorted(os.listdir())])") == "['kept', ['go', 'shared']]"
    cluster.ok("hibernate", "b")
    assert 16 < cluster.stored_mib() < 18
    assert "exists already" in cluster.refused("fork", "a", "b") and "no runner" in cluster.refused(
        "fork", "nobody", "c")


def test_forks_of_forks_outlive_their_ancestors(cluster):
    cluster.puppet("a")
    step(cluster, "a", "a1")
    early = cluster.snapshot("a")
    step(cluster, "a", "a2")
    cluster.ok("hibernate", "a")
    cluster.ok("fork", "a", "b", "--snapshot", early)
    step(cluster, "b", "b1")
    cluster.ok("fork", "b", "c")
    cluster.ok("fork", "a", "d")
    assert cluster.get("a")["state"] == "hibernated"
    assert cluster.evaluate("d", STATE) == ["forked", ["a1", "a2"], ["a1", "a2"]]
    log = cluster.log("c")
    cluster.ok("hibernate", "c")
    for name in "abd":
        cluster.ok("delete", name)
    cluster.ok("store", "gc")
    assert cluster.log("c") == log and [event["seq"] for event in log] == list(range(1, len(log) + 1))
    assert cluster.rows("store", "check")[0]["damaged"] == 0
    assert cluster.evaluate("c", STATE)[1:] == [["a1", "b1"], ["a1", "b1"]]


@pytest.mark.cluster(nodes=1)
def test_a_rewind_takes_back_disk_and_state_and_the_log_only_grows(cluster):
    cluster.puppet("a")
    step(cluster, "a", "one")
    first = cluster.snapshot("a", "--key", "k")
    seq = cluster.get("a")["log_seq"]
    cluster.ask("a", "emit('checkpoint', 'two'); open('two', 'w'); os.remove('one')")
    second = cluster.snapshot("a")
    assert cluster.snapshot("a", "--key", "k") == first
    cluster.ok("send", "a", "announce('in hand'); live['reason'] == 'rewound' or wait_for('never')")
    cluster.ok("send", "a", "reply('waiting')")
    cluster.await_output("a", "in hand")
    before = cluster.log("a")

    assert cluster.rows("rewind", "a", first, "--key", "r")[0]["state"] == "running"
    assert cluster.evaluate("a", STATE + " + [live['disk_seq']]") == ["rewound", ["one"], ["one"], seq]
    assert cluster.data("a", "output")[:3] == ["in hand", "in hand", "waiting"]
    assert cluster.log("a")[:len(before)] == before
    assert cluster.system_events("a") == [
        {"event": "rewound", "snapshot": first, "seq": seq, "undo": ANY},
        {"event": "interrupted", "input": 3, "from_seq": 3, "reason": "rewound"}]

    step(cluster, "a", "three")
    cluster.ok("rewind", "a", first, "--key", "r")
    third = cluster.snapshot("a")
    cluster.ok("hibernate", "a")
    assert cluster.rows("rewind", "a", second)[0]["state"] == "hibernated"
    cluster.ok("wake", "a")
    cluster.ok("hibernate", "a")
    assert cluster.evaluate("a", STATE) == ["rewound", ["two"], ["two"]]
    cluster.ok("rewind", "a", third)
    assert cluster.evaluate("a", STATE) == ["rewound", ["one", "three"], ["one", "three"]]
    assert "no snapshot 99" in cluster.refused("rewind", "a", 99)
    assert "not the id" in cluster.refused("rewind", "a", "latest")
