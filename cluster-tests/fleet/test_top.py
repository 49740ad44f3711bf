"""The live view."""
import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import termios

from harness import PATIENCE_S, until
from harness.cluster import ENVIRONMENT, TORPOR
from harness.releases import HANG


def test_one_view_has_nodes_runners_drains_rollouts_and_denials(cluster, app):
    cluster.create("private", "--node", "node-2", ephemeral=True, idle={"freeze": "never"})
    cluster.run("exec", "private", "--", "getent", "hosts", "evil.test")
    cluster.ok("node", "drain", "node-2", "--detach")
    app.start("rolled", swap_timeout="10m", idle={"freeze": "never"})
    cluster.ok("rollout", "t", app.push(HANG), "--detach")
    cluster.create("asleep")
    cluster.ok("hibernate", "asleep")
    cluster.create("cold", idle={"freeze": "100ms"})
    cluster.await_state("cold", "frozen")
    cluster.tenant("acme").create("theirs")

    [view] = cluster.rows("top")
    assert {state: count for state, count in view["runners"].items() if count} == {
        "running": 2, "frozen": 1, "hibernated": 1}
    assert [node["name"] for node in view["nodes"]] == ["node-2", "node-1"]
    assert [(rollout["template"], rollout["state"]) for rollout in view["rollouts"]] == [("t", "rolling")]
    text = cluster.ok("top")
    for part in "2 running  1 frozen  1 hibernated", "private: it is ephemeral", "app@2", "evil.test":
        assert part in text
    text = cluster.user("app").ok("top")
    assert "1 frozen" in text and "Nodes: a token with the role app cannot" in text and "evil" not in text
    cluster.ok("rollout", "undo", "t", "--detach")


def test_on_a_terminal_it_follows_outlasts_an_outage_and_gives_the_screen_back(cluster):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 20, 100, 0, 0))
    modes = termios.tcgetattr(theirs)

    def read_until(text):
        seen = b""
        while text not in seen:
            assert select.select([ours], [], [], PATIENCE_S)[0], seen
            seen += os.read(ours, 65536)
        return seen

    def start():
        cluster.background.append(
            subprocess.Popen([TORPOR, "--config", cluster.config, "top"], env=ENVIRONMENT, stdin=theirs,
                             stdout=theirs))
        read_until(b"Recent denials")
        return cluster.background[-1]

    top = start()
    cluster.create("a")
    cluster.run("exec", "a", "--", "getent", "hosts", "evil.test")
    read_until(b"evil.test")
    cluster.kill("scheduler-1")
    read_until(b"call 127.0.0.1")
    cluster.start("scheduler-1")
    until(lambda: cluster.run("hibernate", "a").returncode == 0)
    read_until(b"1 hibernated")
    os.write(ours, b"q")
    read_until(b"\x1b[?1049l")
    assert top.wait() == 0 and termios.tcgetattr(theirs) == modes

    top = start()
    top.terminate()
    read_until(b"\x1b[?1049l")
    assert top.wait() == -signal.SIGTERM and termios.tcgetattr(theirs) == modes
