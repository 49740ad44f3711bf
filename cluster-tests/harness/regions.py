"""The regions of a local cluster, and the links between them."""
import contextlib
import copy
import importlib
import subprocess

import yaml

from harness import until
from harness.servers.etcd import Etcd


def region(cluster, name):
    """The same cluster, as a client of that region's schedulers calls it."""
    client = copy.copy(cluster)
    client.name = name
    client.config = cluster.folder / "regions" / name / "client.yaml"
    client.store = cluster.folder / "regions" / name / "store"
    return client


def etcd_of(client):
    return Etcd(client, scheduler=f"{client.name}-scheduler-1")


def record(client, name, tenant="default"):
    """What the region's etcd has under a runner's name, or None."""
    key = f"torpor/runners/record/{tenant}/{name}"
    value = etcd_of(client).read(key).get(key)
    return value and importlib.import_module("torpor.stored.v1.records_pb2").Runner.FromString(value)


def await_link(*clients):
    for client in clients:
        until(lambda: not any(row["problem"] for row in client.rows("region", "list")), "the link")


@contextlib.contextmanager
def link_cut(cluster):
    """No packet reaches a scheduler's port for other regions. Open connections go silent."""
    configs = [yaml.safe_load(path.read_text()) for path in cluster.folder.glob("*scheduler-*/config.yaml")]
    rules = [f"pref 1 dport {config['peer_listen'].split(':')[1]} unreachable" for config in configs]
    # The rule for local addresses comes first, unless it is moved.
    ip("rule add pref 2 lookup local", "rule delete pref 0", *(f"rule add {rule}" for rule in rules))
    try:
        yield
    finally:
        ip(*(f"rule delete {rule}" for rule in rules), "rule add pref 0 lookup local", "rule delete pref 2")


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands).encode(), check=True)
