"""Join tokens, the nodes' certificates, and the master key."""
import base64
import hashlib
import shutil
import time

import pytest
import yaml

from harness import until
from harness.cluster import run_cli, tell
from harness.installation import Installation, complaint_of, edit
from harness.servers.certificates import connect, expiry, refusal, sign
from harness.servers.etcd import Etcd

PREFIX = "torpor-join-"
RENEW = "/torpor.cluster.v1.Uplink/RenewCertificate"
EXPIRY = "torpor_certificate_expiry_timestamp_seconds"


def identity_of(folder):
    return (folder / "node/node.key").read_bytes(), (folder / "node/node.crt").read_bytes()


def uplink(cluster, identity):
    return connect("127.0.0.1:7421", "scheduler.torpor", cluster.folder / "ca.crt", identity)


def renewal_refusal(cluster, identity):
    with uplink(cluster, identity) as channel:
        return refusal(channel, RENEW)


def node_refusal(cluster, identity):
    with connect("127.0.0.2:7430", "node-1.node.torpor", cluster.folder / "ca.crt", identity) as channel:
        return refusal(channel)


@pytest.mark.cluster(nodes=1)
def test_a_join_token_serves_one_host_once_and_only_in_its_cluster(cluster, folder, pb):
    def refused(token, into="stranger"):
        message = cluster.refused("node", "join", token, "--dir", folder / into)
        assert into != "stranger" or not list((folder / into).glob("**/*.crt"))
        return message

    def decode(token):
        return pb.Invitation.FromString(base64.b64decode(token.removeprefix(PREFIX)))

    def altered(token, **fields):
        invitation = decode(token)
        for name, value in fields.items():
            setattr(invitation, name, value)
        return PREFIX + base64.b64encode(invitation.SerializeToString()).decode()

    superseded, token = (cluster.ok("node", "token", "new").strip() for _ in range(2))
    stored = b"".join(Etcd(cluster).read("torpor/").values())
    secret = decode(token).secret.encode()
    assert secret not in stored and hashlib.sha256(secret).digest() in stored
    expired = cluster.ok("node", "token", "late", "--ttl", "1ms").strip()
    for wrong in superseded, expired, altered(token, name="late"), altered(token, secret=""):
        assert "token is not valid" in refused(wrong)
    assert "not a whole join token" in refused(token[:-200])
    with Installation(folder / "other") as other:
        # The host does not hand its secret to a cluster that the token does not vouch for.
        assert "handshake" in refused(altered(token, authority=(other.folder / "ca.crt").read_text())).lower()
        other.start_control()
        other.await_control()
        foreign = other.ok("node", "token", "new").strip()
    assert "token is not valid" in refused(altered(token, secret=decode(foreign).secret))

    cluster.ok("node", "join", "--dir", folder / "host", "--pool", "gpu", stdin=token.encode() + b"\n")
    config = yaml.safe_load((folder / "host/node.yaml").read_text())
    assert (config["listen"], config["pool"], config["store"]) == (
        "127.0.0.1:7430", "gpu", str(cluster.store))
    assert (folder / "host/node/node.key").stat().st_mode & 0o777 == 0o600
    assert "token is not valid" in refused(token)
    assert "another cluster" in refused(foreign, "host")
    assert "is node new" in refused(cluster.ok("node", "token", "third").strip(), "host")

    (folder / "host/node/node.key").rename(folder / "host/node/node.key.draft")  # As after a crash.
    cluster.ok("node", "join", token, "--dir", folder / "host")
    assert (folder / "host/node/node.key").exists()
    for words, cause in [(["new"], "--replace"), (["node-1"], "--replace"), (["x" * 53], "52"),
                         (["a", "--ttl", "8d"], "7d")]:
        assert cause in cluster.refused("node", "token", *words)


def test_a_certificate_renews_itself_and_no_other_gets_anything(folder):
    other = Installation(folder / "other")
    with Installation(folder / "cluster") as cluster:
        authority, own = cluster.folder / "keys/ca", cluster.folder / "node-1"
        cluster.start_control(authority={"key_file": "keys/ca.key", "certificate_lifetime": "10s"})
        cluster.await_control()
        cluster.join("node-1", "127.0.0.2")
        first = identity_of(own)
        cluster.start_node("node-1")
        with uplink(cluster, first) as lasting:
            assert refusal(lasting, RENEW) is None
            cluster.puppet("a", idle={"freeze": "never", "hibernate": "never"})
            before = cluster.evaluate("a", "[os.getpid(), live]")
            command = cluster.converse("a", "while True: print(input())")
            assert tell(command, "before") == "before"

            for name, refused_by in [("node-1.node.torpor", renewal_refusal),
                                     ("scheduler.torpor", node_refusal)]:
                assert refused_by(cluster, sign(authority, name, key=first[0])) is None
                assert refused_by(cluster, sign(authority, name, days=-1, key=first[0]))
                assert refused_by(cluster, sign(other.folder / "keys/ca", name, key=first[0]))
            assert "not a scheduler's" in node_refusal(cluster, sign(authority, "node-2.node.torpor"))
            assert "not a node's" in renewal_refusal(cluster, sign(authority, "scheduler.torpor"))

            until(lambda: time.time() > expiry(first[1]), "the first certificate's end")
            assert "has expired" in refusal(lasting, RENEW)
        assert tell(command, "after") == "after" and cluster.evaluate("a", "[os.getpid(), live]") == before
        command.communicate()
        assert node_refusal(cluster, sign(authority, "scheduler.torpor")) is None
        assert cluster.system_events("a") == [] and "freezing" not in cluster.logs()["node-1"]
        until(lambda: cluster.metric("node-1", EXPIRY) == expiry(identity_of(own)[1]) > time.time())
        assert cluster.metric("scheduler-1", EXPIRY, certificate="scheduler") == expiry(
            (cluster.folder / "keys/scheduler.torpor.crt").read_bytes())

        # It has run out while the node was off.
        cluster.kill("node-1")
        (own / "node/node.crt").write_bytes(first[1])
        assert "--replace" in complaint_of("torpor-node", own / "node.yaml")
        cluster.join("node-1", "127.0.0.2", "--replace")
        cluster.start_node("node-1")
        assert cluster.evaluate("a", "os.getpid()") == before[0]
        assert "replaced" in renewal_refusal(cluster, sign(authority, "node-1.node.torpor", key=first[0]))

        second = sign(authority, "node-1.node.torpor", key=identity_of(own)[0])
        assert renewal_refusal(cluster, second) is None
        cluster.ok("delete", "a")
        spare = cluster.ok("node", "token", "node-1", "--replace").strip()
        cluster.ok("node", "remove", "node-1")
        until(lambda: "removed" in (renewal_refusal(cluster, second) or ""))
        until(lambda: "has been removed" in cluster.logs()["node-1"])
        assert "token is not valid" in cluster.refused("node", "join", spare, "--dir", own)
        cluster.kill("node-1")
        cluster.join("node-1", "127.0.0.2")
        cluster.start_node("node-1")


@pytest.mark.cluster(nodes=1, schedulers=2)
def test_the_master_key_is_rotated_while_the_cluster_serves(cluster, folder):
    first, second, old = cluster.folder / "keys/master.key", folder / "second.key", folder / "old.key"
    for copy in second, old:
        shutil.copy(first, copy)
    cluster.restart("scheduler-2", master_key_file=str(second))
    cluster.create("a")
    cluster.sh("a", "echo kept >file")
    cluster.ok("hibernate", "a")
    etcd = Etcd(cluster)
    before = etcd.read("torpor/keys/default")

    def complaint_with(text):
        (folder / "trial.key").write_text(text)
        shutil.copy(cluster.folder / "scheduler-1/config.yaml", folder / "trial.yaml")
        edit(folder / "trial.yaml", master_key_file="trial.key", metrics_listen="")
        return complaint_of("torpor-scheduler", folder / "trial.yaml")

    first.chmod(0o640)
    new_id = cluster.rows("key", "add", "--file", first)[0]["key_id"]
    assert first.stat().st_mode & 0o777 == 0o640
    assert "scheduler-2" in cluster.refused("key", "prune", "--file", first)
    assert etcd.read("torpor/keys/default") == before and len(first.read_text().split()) == 2
    shutil.copy(first, second)
    assert cluster.rows("key", "rotate") == [{"key_id": new_id, "rewrapped": 2}]
    assert cluster.sh("a", "cat file") == "kept"
    cluster.ok("hibernate", "a")

    shutil.copy(cluster.config, folder / "tenant.yaml")
    edit(folder / "tenant.yaml", token=cluster.rows("token", "create", "--tenant", "later", "--role",
                                                    "admin")[0]["token"])
    assert run_cli("--config", folder / "tenant.yaml", "secret", "set", "key", stdin=b"value").returncode == 0
    assert new_id.encode() in etcd.read("torpor/keys/later")["torpor/keys/later"]

    # A step is one transaction, so this is what a crash between two of them leaves.
    etcd.put(*before.popitem())
    assert f"master_key_file lacks master key {new_id}" in complaint_with(old.read_text())
    assert "master_key_file lacks" in complaint_with(first.read_text().split()[1])
    cluster.restart("scheduler-1")
    assert cluster.rows("key", "rotate") == [{"key_id": new_id, "rewrapped": 1}]

    assert new_id in cluster.refused("key", "prune", "--file", old)
    for path in first, second:
        assert cluster.rows("key", "prune", "--file", path) == [{"key_id": new_id, "dropped": 1}]
        assert old.read_text() not in path.read_text().lower()
    for member in "scheduler-1", "scheduler-2":
        cluster.restart(member)
    assert cluster.sh("a", "cat file") == "kept"
