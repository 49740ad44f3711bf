"""Mixed work for many minutes, after which nothing may have grown. `./dev soak` runs it."""
import os
import statistics
import time
from pathlib import Path

import pytest

from harness import machine, until
from harness.measuring.crowd import daemons, each, resident_mib
from harness.servers.etcd import Etcd

MINUTES, WORKERS = float(os.environ.get("TORPOR_SOAK_MINUTES", 20)), 3
# Rounds keep this pace, since what is kept for a time depends on the rate.
ROUND_S = 6
HOST = "llm.api.test"
# What is kept for a time, or up to a count, is kept for much less, so that it levels off within the soak.
SHORT_MEMORY = {
    "audit_retention": "1m", "gc_interval": "10s", "keep_lifecycle_events": 500, "seal_age": "10s"}
# By how much the mean of the last quarter may be above that of the third. The first half is left to fill what
# is kept for a fixed time: the CLI's idempotency keys stay in etcd for 10 to 11 minutes.
TOLERANCE = 1.1


def visit(cluster, name):
    assert cluster.ask(name, "emit('checkpoint', 'x' * 40000); reply(6 * 7)") == "42"
    cluster.sh(name, "head -c 2M /dev/urandom >data")
    assert len(cluster.run("file", "read", f"{name}:data").stdout) == 2 << 20
    assert cluster.curl(name,
                        f"https://{HOST}")[0] == 200 and cluster.curl(name, "https://denied.test")[0] < 0


def live_a_life(cluster, worker, number):
    name, twin, node = f"r-{worker}-{number}", f"twin-{worker}-{number}", f"node-{1 + number % 2}"
    cluster.ok("create", name, "--template", "t")
    cluster.ok("send", name, "pass", "--every", "1s")
    cluster.ok("exec", name, "--detach", "--", "sleep", "600")
    follower = cluster.spawn("log", name, "--follow", "--kind", "done")
    visit(cluster, name)
    snapshot = cluster.snapshot(name)
    cluster.ok("fork", name, twin)
    cluster.ok("swap", twin, "app@2")
    assert "exit" in cluster.refused("swap", twin, "app@3")
    cluster.ok("rewind", name, snapshot)
    for runner in twin, f"resident-{worker}":
        cluster.ok("hibernate", runner)
        cluster.ok("wake", runner, "--node", node)
        visit(cluster, runner)
    for runner in name, twin:
        cluster.ok("delete", runner)
    follower.communicate()
    cluster.background.remove(follower)


def mib(sizes):
    return sum(sizes.values()) / (1 << 20)


def take_stock(cluster, pids):
    """Logs are left out, since those of the residents grow by design."""
    etcd = Etcd(cluster)
    return {**{f"MiB of {name}": resident_mib(pid) for name, pid in pids.items()},
            **{f"MiB of {name}'s heap": cluster.metric(name, "torpor_heap_bytes") / (1 << 20)
               for name in ("scheduler-1", "node-1", "node-2")},
            **{f"descriptors of {name}": len(os.listdir(f"/proc/{pid}/fd")) for name, pid in pids.items()},
            "mounts": len(Path(f"/proc/{pids['node-1']}/mountinfo").read_text().splitlines()),
            "loop devices": len(machine.loop_devices(cluster.folder, with_spares=True)),
            "cgroups": len(machine.sandbox_cgroups(cluster.folder)),
            "keys in etcd": len(etcd.pairs("torpor/")),
            "MiB of etcd's file": int(etcd.ask("maintenance/status")["dbSize"]) / (1 << 20),
            "MiB of disks in the store": mib(cluster.stored()),
            "KiB of audit in the store": 1024 * mib(cluster.stored("audit"))}


@pytest.mark.cluster(nodes=2)
def test_nothing_grows(cluster, internet, app):
    cluster.restart("scheduler-1", **SHORT_MEMORY)
    cluster.secret("key", "sk-live-7f3a9c1e5b")
    residents = [f"resident-{worker}" for worker in range(WORKERS)]
    app.start(*residents, credentials=[{"secret": "key", "host": HOST}])
    app.push()
    app.push("raise SystemExit(1)")
    pids, start, stocks = daemons(cluster), time.monotonic(), []
    while (share := (time.monotonic() - start) / (60 * MINUTES)) < 1:
        each(lambda worker: live_a_life(cluster, worker, len(stocks)), range(WORKERS))
        internet.requests.clear()
        time.sleep(max(1, start + ROUND_S * (len(stocks) + 1) - time.monotonic()))
        stocks.append((int(4 * share), take_stock(cluster, pids)))

    print(f"\n\n{WORKERS * len(stocks)} lives in {MINUTES:g} minutes; the mean of each quarter:")
    grown = []
    for what in stocks[0][1]:
        means = [statistics.mean(stock[what] for at, stock in stocks if at == part) for part in range(4)]
        print(f"{what:<35}", *(f"{mean:9.1f}" for mean in means))
        grown += [what] * (means[3] > TOLERANCE * means[2])
    for name in residents:
        cluster.ok("delete", name)
    until(lambda: not cluster.stored() and not cluster.stored("logs"), "the store to be empty")
    assert not grown
