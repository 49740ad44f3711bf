"""By default, the loss of a node takes no file of a finished turn, nor of a command that has ended."""
import pytest

from harness import machine, until

pytestmark = pytest.mark.cluster(node_lease="2s")
CHANGES = {
    "write": "open('file', 'w').write('new')",
    "outside the workspace": "open('/etc/motd', 'w').write('new')",
    "rename": "os.rename('file', 'moved')",
    "mode": "os.chmod('moved', 0o600)",
    "mapping": "import mmap; file = open('moved', 'r+b'); page = mmap.mmap(file.fileno(), 3)\npage[0] = 78",
    "the same mapping": "page[1] = 69",
    "child": "os.system('mkdir folder')",
    "removal": "os.rmdir('folder')",
}


def newest(cluster, name):
    return max((row["log_seq"] for row in cluster.snapshots(name)), default=0)


def test_a_turn_that_changes_the_disk_in_any_way_ends_together_with_a_snapshot(cluster):
    cluster.puppet("a", "--node", "node-1", snapshot_every="1h")
    for kind, script in CHANGES.items():
        cluster.ask("a", script)
        assert newest(cluster, "a") == cluster.get("a")["log_seq"], kind
    cluster.destroy("node-1")
    assert cluster.evaluate("a", "[os.listdir(), open('moved').read(), open('/etc/motd').read()]") == [
        ["moved"], "NEw", "new"]


def test_a_turn_takes_no_snapshot_for_reading_or_for_what_a_service_writes(cluster):
    cluster.puppet("a", snapshot_every="1h",
                   services=[["sh", "-c", "while :; do date >>service.log; sleep 0.02; done"]])
    cluster.ask("a", "wait_for('service.log'); open('file', 'w').write('x');"
                     "open('/etc/motd', 'w').write('x')")
    stored = newest(cluster, "a")
    for _ in range(3):
        cluster.ask("a", "open('file').read(), open('/etc/motd').read(), os.listdir(); time.sleep(0.1)")
    cluster.ask("a", "open('/dev/shm/scratch', 'w').write('x')")
    assert stored > 0 and newest(cluster, "a") == stored


def test_a_template_can_do_without(cluster):
    cluster.puppet("a", snapshot_every="1h", skip_turn_snapshots=True)
    cluster.ask("a", "open('file', 'w')")
    assert cluster.snapshots("a") == []


def test_what_a_turn_wrote_while_the_agent_was_away_is_stored_too(cluster):
    cluster.puppet("a", "--node", "node-1", snapshot_every="never")
    cluster.ok("send", "a", "open('file', 'w'); announce('written'); time.sleep(1)")
    cluster.await_output("a", "written")
    cluster.restart("node-1")
    cluster.await_idle("a")
    assert newest(cluster, "a") == cluster.get("a")["log_seq"]


def test_while_the_store_is_away_a_turn_ends_after_a_local_sync_and_get_says_so(cluster):
    cluster.puppet("a", "--node", "node-1", snapshot_every="never")
    with cluster.store_away():
        for name in "first", "second":
            cluster.ask("a", f"open('{name}', 'w').write('{name} on the node')")
        until(lambda: "on its node alone" in cluster.get("a")["problem"])
        image = cluster.image(cluster.get("a"))
        assert any(b"second on the node" in part for part in machine.allocated(image))
        cluster.ok("send", "a", "reply('synced'); commit(sync_disk=True)")
        assert "synced" not in cluster.data("a", "output")
    cluster.await_output("a", "synced")
    until(lambda: cluster.get("a")["problem"] == "")


def test_a_snapshot_follows_a_command_or_a_file_call_unless_the_template_says_never(cluster):
    cluster.create("never", "--node", "node-1", snapshot_every="never")
    for name in "command", "detached", "copy", "reader":
        cluster.create(name, "--node", "node-1", snapshot_every="1h")
    cluster.sh("never", "touch file")
    cluster.sh("reader", "ls /workspace /etc")
    cluster.sh("command", "touch file")
    cluster.ok("exec", "-d", "detached", "--", "sh", "-c", "sleep 1; touch file")
    cluster.ok("file", "write", "copy:file", stdin=b"x")
    until(lambda: all(cluster.snapshots(name) for name in ("command", "detached", "copy")))
    assert cluster.snapshots("never") == cluster.snapshots("reader") == []
    cluster.destroy("node-1")
    assert [cluster.sh(name, "ls") for name in ("command", "detached", "copy")] == ["file"] * 3
