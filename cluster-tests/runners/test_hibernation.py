import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import machine, until

NODES = ["node-1", "node-2"]
INVENTORY = """
    cd /; set -- workspace usr/share/kept etc/alternatives root
    find "$@" -printf '%p %y %m %U:%G %n %s %T@ %l\\n' | sort; find workspace -printf '%i %p\\n' | sort
    find "$@" -type f -size -99M -exec sha256sum {} + | sort
    getfattr -Rhd workspace; ls usr/bin/tac 2>&1 || true
"""


def test_a_hibernated_runner_has_no_process_and_wakes_for_any_work(cluster):
    cluster.puppet("a")
    for wake in lambda: cluster.ask("a", ""), lambda: cluster.sh("a", "true"), lambda: cluster.ok("wake",
                                                                                                  "a"):
        epoch = cluster.get("a")["epoch"]
        [runner] = cluster.rows("hibernate", "a")
        assert (runner["state"], runner["node"], cluster.sandboxes()) == ("hibernated", "", [])
        assert cluster.rows("hibernate", "a")[0]["epoch"] == runner["epoch"]
        until(lambda: not machine.loop_devices(cluster.folder))
        wake()
        assert (cluster.get("a")["state"], cluster.get("a")["epoch"]) == ("running", epoch + 1)


def test_the_disk_is_identical_on_another_node(cluster):
    cluster.create("a", "--node", "node-1")
    cluster.sh("a", """
        for i in $(seq 200); do echo $i >file-$i; done
        head -c 40M /dev/urandom >random; truncate -s 1G sparse
        ln file-1 hard; ln -s nowhere soft; mkfifo fifo; chown 1000:100 file-2; chmod 4755 file-2
        setfattr -n user.note -v kept file-3; python3 -c 'import socket; socket.socket(1).bind("socket")'
        rm /usr/bin/tac; rm -r /etc/alternatives; mkdir /etc/alternatives /usr/share/kept
        echo x >/root/.profile
    """)
    before = cluster.sh("a", INVENTORY)
    cluster.ok("hibernate", "a")
    cluster.destroy("node-1")
    assert cluster.sh("a", INVENTORY) == before
    assert 'user.note="kept"' in before and "No such file" in before
    assert cluster.get("a")["node"] == "node-2"


def test_cycles_on_alternating_nodes_keep_every_change(cluster):
    cluster.create("a", "--node", "node-2")
    for i in range(5):
        cluster.sh("a", f"echo {i} >>journal; touch only-{i}; rm -f only-{i - 1}")
        cluster.ok("hibernate", "a")
        assert cluster.rows("wake", "a", "--node", NODES[i % 2])[0]["node"] == NODES[i % 2]
    assert cluster.sh("a", "cat journal; ls").split() == [*"01234", "journal", "only-4"]
    assert "hibernate it first" in cluster.refused("wake", "a", "--node", "node-2")


def test_a_later_snapshot_stores_only_what_changed_and_all_is_encrypted(cluster):
    cluster.create("a")
    cluster.sh("a", "head -c 20M /dev/urandom >random; echo a-telling-secret >note")
    start = cluster.run("exec", "a", "--", "head", "-c32", "random").stdout
    cluster.ok("hibernate", "a")
    first = cluster.stored()
    cluster.sh("a", "echo more >>note")
    cluster.ok("hibernate", "a")
    added = sum(size for path, size in cluster.stored().items() if path not in first)
    assert sum(first.values()) > 20 << 20 and 0 < added < 1 << 20
    assert not any(secret in path.read_bytes() for path in first for secret in (b"a-telling-secret", start))


def test_many_cycles_and_wakes_at_once_leave_one_instance(cluster, api, pb):
    cluster.example("echo")
    for _ in range(50):
        assert api.HibernateRunner(pb.HibernateRunnerRequest(name="echo")).state == pb.RUNNER_STATE_HIBERNATED
        assert api.WakeRunner(pb.WakeRunnerRequest(name="echo")).state == pb.RUNNER_STATE_RUNNING
    cluster.ok("hibernate", "echo")
    with ThreadPoolExecutor(10) as pool:
        epochs = set(pool.map(lambda _: api.WakeRunner(pb.WakeRunnerRequest(name="echo")).epoch, range(10)))
    assert epochs == {52} and len(cluster.sandboxes()) == 1


def test_inputs_that_race_with_hibernation_are_handled_once(cluster):
    cluster.puppet("a")
    with ThreadPoolExecutor(1) as pool:
        sender = pool.submit(lambda: [cluster.ok("send", "a", f"open('seen', 'a').write('{i} '); reply({i})")
                                      for i in range(40)])
        while not sender.done():
            cluster.ok("hibernate", "a")
        sender.result()
    cluster.await_idle("a")
    assert cluster.data("a", "output") == cluster.sh("a", "cat seen").split() == [str(i) for i in range(40)]


def test_what_a_process_commits_on_suspend_is_replayed(cluster):
    cluster.puppet("a", env={"AT_SUSPEND": "emit('checkpoint', 'last'); commit(); say(type='suspended')"})
    cluster.ask("a", "")
    cluster.ok("hibernate", "a")
    assert cluster.evaluate("a", "replayed") == [["checkpoint", "last"]]


@pytest.mark.cluster(grace="300ms")
def test_an_input_that_outlasts_the_grace_comes_again(cluster):
    cluster.puppet("a")
    cluster.ok("send", "a", "announce(live['reason']); live['reason'] == 'created' and time.sleep(600)")
    cluster.await_output("a", "created")
    cluster.ok("hibernate", "a", "--force")
    cluster.await_idle("a")
    assert cluster.data("a", "output") == ["created", "woke"]


def test_with_the_store_away_the_runner_goes_on_whole(cluster):
    cluster.puppet("a", "--node", "node-1", skip_turn_snapshots=True, snapshot_every="never")
    cluster.ask("a", "emit('delta', 'state'); open('file', 'w').write('disk')")
    cluster.sh("a", "sleep 600 &")
    with cluster.store_away():
        message = cluster.refused("hibernate", "a")
        assert "did not hibernate" in message and "store" in message
        assert cluster.get("a")["state"] == "running"
        assert "sleep" in cluster.sh("a", "echo ' too' >>file; cat /proc/[0-9]*/comm")
    cluster.ok("hibernate", "a")
    cluster.destroy("node-1")
    assert cluster.evaluate("a", "[replayed, open('file').read()]") == [[["delta", "state"]], "disk too\n"]


def flip(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1:]


@pytest.mark.parametrize("which, damage",
                         [(max, flip), (max, lambda data: data[:-9]), (max, None), (min, flip)],
                         ids=["flipped-pack", "short-pack", "missing-pack", "flipped-map"])
def test_a_damaged_snapshot_is_never_mounted(cluster, which, damage):
    cluster.puppet("a", "--node", "node-1")
    digest = cluster.sh("a", "head -c 3M /dev/urandom >random; sha256sum random")
    cluster.ok("hibernate", "a")
    cluster.destroy("node-1")
    objects = cluster.stored()
    victim = which(objects, key=objects.get)
    sound = victim.read_bytes()
    victim.write_bytes(damage(sound)) if damage else victim.unlink()

    message = cluster.refused("send", "a", "reply('kept')", "--wait")
    assert victim.name in message and ("damaged" in message or "no such object" in message), message
    assert cluster.get("a")["state"] == "failed" and victim.name in json.dumps(cluster.system_events("a"))
    assert machine.loop_devices(cluster.folder) == cluster.sandboxes() == []

    victim.write_bytes(sound)
    assert cluster.sh("a", "sha256sum random") == digest
    cluster.await_output("a", "kept")


def test_a_damaged_cached_disk_is_mended_from_the_store(cluster):
    runner = cluster.create("a", "--node", "node-1")
    digest = cluster.sh("a", "head -c 3M /dev/urandom >random; sha256sum random")
    cluster.ok("hibernate", "a")
    with open(cluster.image(runner), "r+b") as image:
        image.write(b"\xff" * (8 << 20))
    assert cluster.sh("a", "sha256sum random") == digest and cluster.get("a")["node"] == "node-1"


def test_a_new_runner_gets_the_disk_that_was_kept_ready(cluster):
    def await_spare():
        spare = cluster.image(first, "node-1").parents[2] / "spare"
        until(lambda: (spare / "device").is_symlink())
        return spare / "disk.img"

    first = cluster.create("first", "--node", "node-1")
    cluster.sh("first", "echo private >mine")
    names = (f"r{number}" for number in range(20))

    def takes_it():
        """One that comes while the spare is being mounted makes its own."""
        inode = await_spare().stat().st_ino
        runner = cluster.create(next(names), "--node", "node-1")
        return cluster.image(runner, "node-1").stat().st_ino == inode and runner["name"]

    name = until(takes_it)
    assert cluster.sh(name, "ls -A; echo kept >mine") == ""
    small = cluster.create("small", "--node", "node-1", resources={"disk": "64MiB"})
    assert cluster.image(small, "node-1").stat().st_size == 64 << 20
    cluster.restart("node-1")
    cluster.ok("hibernate", name)
    cluster.ok("wake", name, "--node", "node-2")
    assert cluster.sh(name, "cat mine") == "kept"
