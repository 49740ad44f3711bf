"""A real etcd with a small quota, and ways to take it there."""
import base64
import itertools
import json
import os

from harness import until
from harness.servers.etcd import encode

MIB = 1 << 20
FOREIGN = "foreign/"


def set_quota(cluster, mib):
    """Restarts each member of etcd with that quota, and waits until the schedulers know it."""
    members = cluster.members()
    for name in members:
        if name.startswith("etcd"):
            cluster.restart(name, **{"quota-backend-bytes": int(mib * MIB)})
    for name in members:
        if name.startswith("scheduler"):
            until(lambda: cluster.metric(name, "torpor_etcd_bytes", kind="quota") == int(mib * MIB),
                  "the scheduler to learn the quota")


def try_put(etcd, key, value):
    """False if etcd refuses it for want of space."""
    etcd.connection.request("POST", "/v3/kv/put", json.dumps({"key": encode(key.encode()),
                                                              "value": base64.b64encode(value).decode()}))
    response = etcd.connection.getresponse()
    answer = response.read()
    assert response.status == 200 or b"database space exceeded" in answer, answer
    return response.status == 200


def fill(etcd, key_of):
    value = os.urandom(256 * 1024)
    for number in itertools.count():
        assert number < 4096, "etcd's quota is not small"
        if not try_put(etcd, key_of(number), value):
            return


def fill_with_history(etcd):
    """Rewrites one key until etcd raises NOSPACE. Compaction and defragmentation are enough to mend that."""
    fill(etcd, lambda number: FOREIGN + "rewritten")


def fill_with_keys(etcd):
    """Writes new keys until etcd raises NOSPACE. The room comes back only after remove_foreign_keys()."""
    fill(etcd, lambda number: f"{FOREIGN}{number}")


def remove_foreign_keys(etcd):
    etcd.ask("kv/deleterange", key=encode(FOREIGN.encode()), range_end=encode(FOREIGN.encode() + b"\xff"))


def has_alarm(etcd):
    return bool(etcd.ask("maintenance/alarm", action="GET").get("alarms"))
