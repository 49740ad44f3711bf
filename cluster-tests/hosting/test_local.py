"""`torpor local`, and the daemons' configs."""
import socket
import subprocess

import pytest

from harness import machine
from harness.cluster import Cluster, run_cli
from harness.installation import complaint_of


def states(cluster):
    return {name: member["state"] for name, member in cluster.members().items()}


def test_kill_and_start_touch_one_process(cluster):
    before = cluster.members()
    assert list(before) == ["etcd-1", "scheduler-1", "node-1", "node-2"]
    cluster.kill("node-2")
    assert states(cluster) == {**dict.fromkeys(before, "running"), "node-2": "stopped"}
    cluster.local("up")
    after = cluster.members()
    assert [name for name in before if before[name] != after[name]] == ["node-2"]
    assert "node-1, node-2" in cluster.refused("local", "kill", "node-3", "--dir", cluster.folder)
    assert "only a node" in cluster.refused("local", "destroy", "etcd-1", "--dir", cluster.folder)


def test_an_existing_cluster_can_gain_nodes_and_nothing_else(cluster, folder):
    cluster.local("up", "--nodes", 3)
    assert cluster.create("a", "--node", "node-3")["node"] == "node-3"
    for option, value in ("--nodes", 1), ("--etcd", 3), ("--schedulers", 2), ("--store", folder):
        assert "another --dir" in cluster.refused("local", "up", "--dir", cluster.folder, option, value)


def test_a_recycled_process_id_is_left_alone(cluster):
    cluster.kill("node-1")
    record = cluster.folder / "node-1/pid"
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        record.write_text(" ".join([str(bystander.pid), *record.read_text().split()[1:]]))
        cluster.kill("node-1")
        assert bystander.poll() is None


def test_the_user_who_ran_sudo_can_read_the_client_config_and_no_key(folder):
    folder.chmod(0o755)
    cluster = Cluster(folder / "a b:c,é")
    cluster.ok("local", "up", "--dir", cluster.folder.name, "--store", "my store", cwd=folder,
               env={"SUDO_UID": "1234", "SUDO_GID": "1234"})
    try:
        def readable_by(user):
            found = subprocess.run(["find", cluster.folder, folder / "my store", "-type", "f", "-readable",
                                    "-printf", "%f\n"], user=user, group=user, extra_groups=[], cwd="/",
                                   capture_output=True, text=True)
            return sorted(found.stdout.split())

        cluster.create("a")
        cluster.ok("hibernate", "a")
        assert cluster.sh("a", "echo awake") == "awake" and any((folder / "my store").iterdir())
        assert (readable_by(1234), readable_by(4321)) == (["ca.crt", "client.yaml"], [])
    finally:
        cluster.close()


def test_an_up_that_fails_says_why_and_leaves_nothing_running(cluster):
    host, port = cluster.members()["node-2"]["address"].split(":")
    cluster.local("down")
    with socket.create_server((host, int(port))):
        message = cluster.refused("local", "up", "--dir", cluster.folder)
    assert "node-2" in message and port in message
    assert machine.leftovers(cluster.folder) == []
    cluster.local("up")


@pytest.mark.parametrize("options, cause", [
    (["--nodes", "0"], "--nodes"), (["--nodes", "many"], "many"), (["--store", "ftp://x/y"], "ftp"),
    (["--node-lease", "1ms"], "lease"),
])
def test_a_wrong_option_is_refused_and_a_right_one_then_works(folder, options, cause):
    cluster = Cluster(folder / "cluster")
    assert cause in cluster.refused("local", "up", "--dir", cluster.folder, *options)
    cluster.local("up")
    cluster.close()


def test_a_folder_with_no_cluster_is_an_error(folder):
    for path in folder, folder / "nope":
        result = run_cli("local", "down", "--dir", path)
        assert result.returncode == 1 and str(path) in result.stderr.decode()


def test_daemons_refuse_to_start_wrongly(cluster):
    assert "another torpor-node" in complaint_of("torpor-node", cluster.folder / "node-1/config.yaml")
    sound = (cluster.folder / "scheduler-1/config.yaml").read_text()
    sound = "".join(line for line in sound.splitlines(True) if not line.startswith("metrics_listen"))
    (cluster.folder / "other.key").write_text("ab" * 32 + "\r\n")
    for text, cause in [(sound, "listen"), (sound + "lisen: x\n", "lisen"),
                        ("name: x\n", "listen is missing"),
                        (sound.replace("keys/master.key", "other.key"), "master key")]:
        (cluster.folder / "wrong.yaml").write_text(text)
        assert cause in complaint_of("torpor-scheduler", cluster.folder / "wrong.yaml")
