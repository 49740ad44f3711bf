"""A node's disk fills, stalls or cannot be written. No synced file is lost, and nobody else suffers."""
import os
import re
import subprocess

import pytest

from harness import machine, until
from harness.faults import host_disk
from harness.faults.host_disk import state_on
from harness.faults.slow_dns import assert_no_stall
from harness.servers import images


def await_node(cluster, state, name="node-1"):
    return until(lambda: (node := cluster.node(name))["state"] == state and node, f"{name} to be {state}")


def write_back(cluster):
    """Does at once what the kernel does within 30 s: it writes out the dirty data of the node's sandboxes."""
    pids = [path.read_text().split()[0] for cgroup in machine.sandbox_cgroups(cluster.folder)
            if (cgroup / "cgroup.kill").exists() for path in [cgroup / "cgroup.procs"]]
    assert subprocess.run(["sync", "-f", *(f"/proc/{pid}/root/workspace" for pid in pids)],
                          capture_output=True).returncode != 0


def test_starts_avoid_a_node_whose_state_folder_is_read_only_until_it_heals(cluster):
    cluster.create("sleeper", "--node", "node-1")
    cluster.sh("sleeper", "echo kept >file")
    cluster.ok("hibernate", "sleeper")
    with host_disk.read_only(cluster.folder / "node-1/state"):
        assert {cluster.create(f"r{i}")["node"] for i in range(10)} == {"node-2"}
        assert cluster.sh("sleeper", "cat file") == "kept" and cluster.get("sleeper")["node"] == "node-2"
        assert "Read-only file system" in await_node(cluster, "unhealthy")["problem"]
        assert "Read-only file system" in cluster.ok("node", "list")
        assert "Read-only file system" in cluster.refused("create", "named", "--node", "node-1")
        assert cluster.metric("node-1", "torpor_node_unhealthy") == 1
    assert await_node(cluster, "ready")["problem"] == ""
    assert cluster.create("healed")["node"] == "node-1"
    assert re.search(r"^placed +runners=1,cpu=", cluster.ok("node", "get", "node-1"), re.M)


def test_a_start_that_fails_on_one_node_for_any_reason_goes_to_another(cluster):
    blanks = cluster.folder / "node-1/state/blanks"
    blanks.write_text("a file, where the agent needs a folder")
    assert {cluster.create(f"r{i}")["node"] for i in range(5)} == {"node-2"}
    assert "starts keep failing" in await_node(cluster, "unhealthy")["problem"]
    blanks.unlink()
    cluster.create("probe", "--node", "node-1")
    await_node(cluster, "ready")


@pytest.mark.parametrize("meanwhile", ["nothing", "the agent restarts", "the host reboots"])
def test_a_full_host_disk_costs_no_synced_file(small_disk, cluster, meanwhile):
    with state_on(cluster, small_disk):
        cluster.puppet("a", "--node", "node-1", snapshot_every="never")
        digest = cluster.sh("a", "head -c 40M /dev/urandom >synced; sync; sha256sum synced")
        cluster.sh("a", "head -c 8M /dev/urandom >unsynced")
        with host_disk.filled(small_disk):
            assert "short of disk space" in await_node(cluster, "unhealthy")["problem"]
            write_back(cluster)
            assert "short of disk space" in cluster.refused("hibernate", "a")
            assert "is not drained" in cluster.refused("node", "drain", "node-1", "--force")
            assert cluster.get("a")["node"] == "node-1"
        if meanwhile == "the agent restarts":
            cluster.restart("node-1")
        elif meanwhile == "the host reboots":
            cluster.local("down")
            cluster.local("up")
        await_node(cluster, "ready")
        until(lambda: cluster.run("exec", "a", "--", "touch", "writable").returncode == 0, "the repair")
        assert cluster.sh("a", "sha256sum synced") == digest and cluster.evaluate("a", "1") == 1
        if meanwhile != "the host reboots":  # There, the mount alone may replay the journal.
            until(lambda: [event["event"] for event in cluster.system_events("a")] == ["disk_repaired"])
        cluster.ok("node", "drain", "node-1")
        assert cluster.sh("a", "sha256sum synced") == digest and cluster.get("a")["node"] == "node-2"
        assert cluster.rows("disk", "list") == []


@pytest.mark.cluster(nodes=1)
def test_the_runner_that_fills_a_node_is_stopped_and_the_others_go_on(small_disk, cluster):
    with state_on(cluster, small_disk, disk_floor="100MiB"):
        cached = cluster.create("cached")
        cluster.sh("cached", "head -c 20M /dev/urandom >random")
        cluster.ok("hibernate", "cached")
        (small_disk / "ballast").write_bytes(bytes(140 << 20))
        cluster.puppet("bystander", idle={"hibernate": "never"})
        runner = cluster.create("hog", snapshot_every="never")
        writer = cluster.spawn("exec", "hog", "--", "sh", "-c", "yes | head -c 180M >big; sync; wc -c <big")

        assert "hog of tenant default" in await_node(cluster, "unhealthy")["problem"]
        until(lambda: "kept growing" in cluster.get("hog")["problem"] and not cluster.image(cached).exists())
        assert cluster.get("hog")["state"] == "frozen" and writer.poll() is None
        assert "short of disk space" in cluster.refused("exec", "hog", "--", "true")
        cluster.ask("bystander", "open('file', 'w').write('kept')")
        assert cluster.sh("bystander", "cat file") == "kept" and cluster.get("bystander")["problem"] == ""
        subprocess.run(["sync", "-f", small_disk], check=True)
        assert host_disk.free_mib(small_disk) > 50

        (small_disk / "ballast").unlink()
        assert writer.stdout.readline() == b"%d\n" % (180 << 20)
        assert cluster.sh("hog", "uniq -c big; rm big").split() == [str(90 << 20), "y"]
        cluster.ok("hibernate", "hog")
        subprocess.run(["e2fsck", "-fn", cluster.image(runner)], check=True, capture_output=True)
        assert cluster.system_events("hog") == []


@pytest.mark.cluster(nodes=1)
def test_a_snapshot_that_does_not_fit_a_shared_disk_fails_and_leaves_nothing(small_disk, cluster):
    with state_on(cluster, small_disk, with_store=True, disk_floor="64MiB"):
        cluster.puppet("bystander")
        cluster.create("big", snapshot_every="never")
        digest = cluster.sh("big", "head -c 170M /dev/urandom >random; sync; sha256sum random")
        assert "does not fit" in cluster.refused("snapshot", "create", "big")
        assert "does not fit" in cluster.refused("hibernate", "big")
        until(lambda: cluster.stored_mib() < 1, "the remains to go")
        cluster.ask("bystander", "open('file', 'w').write('kept')")
        cluster.ok("hibernate", "bystander")
        assert cluster.sh("bystander", "cat file") == "kept"
        assert cluster.sh("big", "sha256sum random") == digest
        cluster.sh("big", "truncate -s 10M random")
        cluster.ok("hibernate", "big")


@pytest.mark.cluster(nodes=1)
def test_an_image_that_does_not_fit_a_shared_disk_is_refused_and_stops_no_runner(small_disk, cluster):
    with state_on(cluster, small_disk, with_store=True):
        cluster.puppet("bystander")
        (small_disk / "ballast").write_bytes(bytes(int(host_disk.free_mib(small_disk) - 110) << 20))
        archive = images.tar(*images.busybox(), images.entry("random", os.urandom(90 << 20)))
        assert "nearly full" in cluster.refused("image", "import", "big", "-", stdin=archive)
        assert cluster.node_state("node-1") == "ready" and cluster.ask("bystander", "reply('on')") == "on"
        until(lambda: cluster.stored_mib() < 1, "the remains to go")
        images.import_root(cluster, "small")


@pytest.mark.cluster(node_lease="3s")
def test_a_disk_that_stalls_costs_the_node_neither_its_loop_nor_its_lease(small_disk, cluster):
    with state_on(cluster, small_disk, code_retention="100ms"):
        cluster.restart("scheduler-1", run_token_ttl="2s")
        cluster.secret("key", "value")
        for name in "talker", "sleeper", "leaver", "doomed":
            cluster.puppet(name, "--node", "node-1", credentials=[{"secret": "key", "host": "api.test"}])
        cluster.ok("hibernate", "sleeper")
        cluster.ask("talker", "memory = 'kept'")
        with host_disk.stalled(small_disk):
            calls = [cluster.spawn(*words) for words in (
                ["create", "new", "--node", "node-1"], ["wake", "sleeper", "--node", "node-1"],
                ["create", "sized", "--node", "node-1", "--template", "talker"], ["hibernate", "leaver"],
                ["snapshot", "create", "talker"], ["delete", "doomed"])]
            assert "so slow" in await_node(cluster, "unhealthy")["problem"]
            assert cluster.create("elsewhere")["node"] == "node-2"
        assert [call.wait() for call in calls] == [0] * len(calls)
        assert cluster.evaluate("talker", "memory") == "kept" and "node_lost" not in cluster.happenings()
        assert_no_stall(cluster, "node-1")


@pytest.mark.cluster(nodes=1)
def test_a_commit_with_its_disk_waits_for_a_read_only_node_and_no_input_is_blamed(cluster):
    cluster.puppet("a")
    cluster.ask("a", "open('early', 'w')")
    with host_disk.read_only(cluster.folder / "node-1/state"):
        cluster.ok("send", "a", "open('file', 'w'); emit('output', 'synced'); commit(sync_disk=True)")
        until(lambda: "Read-only file system" in cluster.get("a")["problem"])
        assert cluster.get("a")["pending_inputs"] == 1
    cluster.await_idle("a")
    assert cluster.data("a", "output") == ["synced"] and cluster.system_events("a") == []
