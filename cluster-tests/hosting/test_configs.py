"""A wrong config gives its file, line and cause."""
import socket

import pytest
import yaml

from harness.cluster import run_cli
from harness.installation import Installation, complaint_of
from harness.servers.certificates import sign


def spoil(sound, path, changes, marker):
    """Returns how an error about the line with the marker begins."""
    config = yaml.safe_load(sound)
    for key, value in changes.items():
        *parents, last = key.split(".")
        section = config
        for parent in parents:
            section = section.setdefault(parent, {})
        section[last] = value
    path.write_text(yaml.safe_dump(config))
    [line] = [number for number, text in enumerate(path.read_text().splitlines(), 1) if marker in text]
    return f"{path}, line {line}: "


def test_a_wrong_value_is_named_with_its_line(folder):
    other, wrong = Installation(folder / "other"), folder / "wrong.yaml"
    with Installation(folder / "cluster") as cluster, socket.create_server(("127.0.0.1", 7000)):
        keys, own = cluster.folder / "keys", cluster.folder / "node-1"
        for name, days in ("node", 1), ("stale", -1):
            key, certificate = sign(keys / "ca", "node-1.node.torpor", days)
            (folder / f"{name}.key").write_bytes(key)
            (folder / f"{name}.crt").write_bytes(certificate)
        (folder / "short").write_text("abc")
        cluster.launch("etcd-1", "etcd", "--config-file", cluster.folder / "etcd.yaml")
        scheduler = (cluster.folder / "scheduler.yaml").read_text()
        node = yaml.safe_dump({"listen": "127.0.0.1:7430", "schedulers": ["127.0.0.1:7421"],
                               "store": str(folder), "state_dir": str(own / "state"),
                               "tls": {"ca_file": str(keys / "ca.crt"), "cert_file": "node.crt",
                                       "key_file": "node.key"}})
        own.mkdir()
        (own / "node.yaml").write_text(node)  # With these two, what a failed start leaves is released.
        (own / "port").touch()
        both = [({"egress.deny": ["10.0.0.0/8", "10.1.2.3/8"]}, "10.1.2.3", "start of its range"),
                ({"tls.key_file": "nowhere"}, "nowhere", "No such file"),
                ({"tls.key_file": "stale.key"}, "stale", "does not fit"),
                ({"tls.cert_file": "stale.crt"}, "stale", "has expired"),
                ({"tls.ca_file": str(other.folder / "ca.crt")}, "other/ca.crt", "does not vouch"),
                ({"listen": "https://a:1"}, "https://a:1", "HOST:PORT"),
                ({"store": "ftp://x"}, "ftp", "s3://"),
                ({"metrics_listen": "127.0.0.1:7000"}, "7000", "in use")]
        for program, sound, cases in [
            ("torpor-scheduler", scheduler, [
                *both, ({"node_lease": "1s"}, "node_lease", "from 2s"), ({"region": "A B"}, "A B", "region"),
                ({"master_key_file": "short"}, "short", "64 hex"),
                ({"admin_token_file": "short"}, "short", "32 characters"),
                ({"authority.key_file": "node.key"}, "node.key", "does not fit"),
                ({"authority": {"uplinks": ["a:1"]}}, "authority:", "key_file is missing"),
                ({"etcd.endpoints": ["https://127.0.0.1:7479", "ftp://b"]}, "ftp", "not a URL"),
                ({"etcd.tls.ca_file": "nowhere"}, "nowhere", "No such file"),
                ({"listen": "127.0.0.1:7000"}, "7000", "port is taken"),
                ({"uplink_listen": "127.0.0.1:7000"}, "7000", "port is taken")]),
            ("torpor-node", node, [
                *both, ({"pool": "A B"}, "A B", "pool"),
                ({"hosts_file": "nowhere"}, "nowhere", "No such file"),
                ({"schedulers": ["127.0.0.1:7421", "b:port"]}, "b:port", "HOST:PORT"),
                ({"overcommit.cpu": 5000}, "overcommit:", "a factor"),
                ({"labels": {"a": "b c"}}, "labels:", "not a valid value"),
                ({"state_dir": "short/state"}, "short", "Not a directory")]),
        ]:
            for changes, marker, cause in cases:
                place = spoil(sound, wrong, changes, marker)
                message = complaint_of(program, wrong)
                assert place in message and cause in message, (program, changes, message)
        for changes, marker, cause in [({"ca_file": "nowhere"}, "nowhere", "No such file"),
                                       ({"token": "a b"}, "a b", "has a space"),
                                       ({"endpoints": ["a:7420", "https://b"]}, "https", "HOST:PORT")]:
            place = spoil(cluster.config.read_text(), wrong, changes, marker)
            message = run_cli("list", "--config", wrong).stderr.decode()
            assert place in message and cause in message, message


@pytest.mark.cluster(nodes=1)
def test_an_empty_or_zero_option_never_means_the_default_or_everything(cluster):
    cluster.create("a")
    for words in [["audit", "--runner="], ["usage", "--owner="], ["list", "--node="], ["list", "--config="],
                  ["create", "b", "--template="], ["create", "b", "--owner="], ["create", "b", "--key="],
                  ["exec", "a", "--user=", "id"], ["token", "create", "--role=app", "--template="]]:
        assert "is empty" in cluster.refused(*words), words
    assert "--timeout cannot be zero" in cluster.refused("exec", "a", "--timeout=0", "true")
    assert "ambiguous" in cluster.refused("token", "create", "--role=app", "--ttl=1M")
    assert "--until must be later" in cluster.refused("audit", "--until=1970-01-01T00:00:00Z")
    assert [runner["name"] for runner in cluster.rows("list")] == ["a"]
    cluster.ok("exec", "a", "--timeout=never", "--env=EMPTY=", "--", "test", "-z", "")
    cluster.ok("token", "create", "--role=app", "--note=")
