"""`cluster init`, `cluster add`, backup and restore, as the operations manual has them."""
import shutil
import subprocess

import yaml

from harness import until
from harness.cluster import TORPOR, run_cli
from harness.installation import Installation, edit
from harness.servers.certificates import connect, refusal


def contents(folder):
    return {path: path.read_bytes() for path in folder.glob("**/*") if path.is_file()}


def etcdctl(cluster, *words):
    keys = cluster.folder / "keys"
    return subprocess.run(["etcdctl", "--endpoints", "https://127.0.0.1:7479",
                           "--cacert", keys / "etcd-ca.crt", "--cert", keys / "etcd-client.crt",
                           "--key", keys / "etcd-client.key", *words],
                          stdout=subprocess.DEVNULL).returncode == 0


def test_init_overwrites_nothing_and_gives_the_daemons_user_only_what_it_needs(folder):
    folder.chmod(0o755)
    places = ["--dir", folder / "etc", "--state-dir", folder / "lib"]
    for options, cause in [(["--address", "a:1"], "no port"), (["--address", "0.0.0.0"], "own address"),
                           (["--address", "a", "--address", "b"], "--store"),
                           (["--store", "ftp://a"], "s3://"), (["--region", "A B"], "region"),
                           (["--restore", "/etc/passwd"], "64 hex")]:
        result = run_cli("cluster", "init", *places, *options)
        assert result.returncode == 1 and cause in result.stderr.decode() and not list(folder.iterdir())

    (folder / "passwd").write_text("torpor:x:1234:1234::/:/bin/false\n")
    subprocess.run(["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/passwd && exec "$@"',
                    folder / "passwd", TORPOR, "cluster", "init", *places, "--address", "one.example",
                    "--client-address", "api.example", "--region", "eu"], check=True)

    def hidden_from(user):
        found = subprocess.run(["find", folder / "etc", folder / "lib", "!", "-readable", "-prune", "-printf",
                                "%f\n"], user=user, group=user, extra_groups=[], cwd="/", capture_output=True)
        return sorted(found.stdout.decode().split())

    assert hidden_from(1234) == ["client.yaml", "etcd-ca.key"]
    assert hidden_from(4321) == ["client.yaml", "etcd", "etcd.yaml", "keys", "scheduler.yaml", "store"]
    config = yaml.safe_load((folder / "etc/scheduler.yaml").read_text())
    assert (config["region"], config["listen"], config["authority"]["uplinks"]) == (
        "eu", "0.0.0.0:7420", ["one.example:7421"])
    subprocess.run(["openssl", "verify", "-CAfile", folder / "etc/ca.crt", "-verify_hostname", "api.example",
                    config["tls"]["cert_file"]], check=True)
    before = contents(folder)
    assert "never overwritten" in run_cli("cluster", "init", *places).stderr.decode()
    assert contents(folder) == before


def test_a_control_plane_of_two_hosts_gains_a_third_and_outlives_the_first(folder):
    def move_in(host, number):
        """Here, hosts differ in their folders."""
        own = (cluster.folder / "hosts" / host).rename(folder / host)
        for config in own.glob("*.yaml"):
            config.write_text(config.read_text().replace(str(cluster.folder), str(own)))
        cluster.start_control(own, number)

    with Installation(folder / "cluster", "--address", "127.0.0.1", "--address", "127.0.0.2",
                      "--store", folder / "store") as cluster:
        cluster.start_control()
        move_in("127.0.0.2", 2)
        cluster.await_control()
        options = ["--dir", cluster.folder, "--state-dir", cluster.state]
        assert "already" in cluster.refused("cluster", "add", "127.0.0.2", *options)
        [added] = cluster.rows("cluster", "add", "127.0.0.3", *options)
        until(lambda: etcdctl(cluster, "member", "add", added["host"], "--peer-urls", added["peer_url"]))
        move_in("127.0.0.3", 3)
        edit(cluster.config, endpoints=["127.0.0.3:7420"])
        cluster.await_control()
        cluster.join("node-1", "127.0.0.4")
        for member in "etcd-1", "scheduler-1":
            cluster.kill(member)
        cluster.start_node("node-1")
        cluster.create("a")
        assert cluster.sh("a", "echo served") == "served"


def test_a_new_cluster_wakes_the_old_runners_from_the_backup_and_the_store(folder):
    store, backup = folder / "store", folder / "backup"
    backup.mkdir()
    with Installation(folder / "old", "--store", store) as old:
        old.start_control()
        old.await_control()
        old.join("node-1", "127.0.0.2")
        old.start_node("node-1")
        old.secret("key", "value")
        for name in "asleep", "awake", "deleted":
            old.puppet(name)
            old.ask(name, f"open('file', 'w').write('{name}'); emit('checkpoint', '{name}'); reply('noted')")
            old.ok("hibernate", name)
        old.ask("awake", "open('last', 'w'); reply('in the tail')")
        logs = {name: old.log(name) for name in ("asleep", "awake", "deleted")}
        assert etcdctl(old, "snapshot", "save", backup / "etcd.db")
        shutil.copy(old.folder / "keys/master.key", backup)
        shutil.copytree(store, backup / "store")

        # The store moves on from the backup.
        family = old.get("deleted")["id"]
        old.ok("delete", "deleted")
        later = old.create("later")["id"]
        old.ok("hibernate", "later")
        old.ok("store", "gc")
        assert not (store / "default/disks" / family).exists()
        old_node = [(old.folder / "node-1/node" / name).read_bytes() for name in ("node.key", "node.crt")]

    with Installation(folder / "new", "--store", store, "--restore", backup / "master.key") as new:
        etcd = yaml.safe_load((new.folder / "etcd.yaml").read_text())
        assert etcdctl(new, "snapshot", "restore", backup / "etcd.db", *(
            f"--{key}={etcd[key]}" for key in ("name", "data-dir", "initial-cluster",
                                               "initial-advertise-peer-urls")))
        new.start_control()
        new.await_control()
        with connect("127.0.0.1:7421", "scheduler.torpor", new.folder / "ca.crt", old_node) as channel:
            assert refusal(channel)
        new.join("node-2", "127.0.0.3")
        new.start_node("node-2")
        damage = new.run("store", "check")
        assert damage.returncode == 1 and b"deleted" in damage.stderr and b"asleep" not in damage.stderr
        subprocess.run(["cp", "-an", f"{backup}/store/.", store], check=True)
        new.ok("store", "check")

        until(lambda: new.node_state("node-1") == "lost")
        assert new.rows("node", "remove", "node-1") == [{"name": "node-1", "recovered": 1}]
        for name, log in logs.items():
            assert new.evaluate(name, "[sorted(os.listdir()), open('file').read(), replayed]") == [
                ["file"] + ["last"] * (name == "awake"), name, [["checkpoint", name]]]
            assert new.log(name)[:len(log)] == log
        assert [event["event"] for event in new.system_events("awake")] == ["recovered"]
        assert [row["name"] for row in new.rows("secret", "list")] == ["key"]

        held = new.run("store", "gc")
        assert b"hold_deletions" in held.stdout + held.stderr and (store / "default/disks" / later).exists()
        new.kill("scheduler-1")
        new.start_scheduler(hold_deletions=False)
        new.await_control()
        new.ok("store", "gc")
        assert not (store / "default/disks" / later).exists()
