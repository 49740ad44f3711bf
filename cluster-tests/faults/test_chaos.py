"""Real processes on separate hosts, under load, while they are killed, stalled, cut off and destroyed, and
while their disks, their names and etcd fail them.
$TORPOR_CHAOS_ROUNDS and $TORPOR_CHAOS_SEED make it longer, or another."""
import contextlib
import json
import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import BUILD, ROOT, machine, until
from harness.clients import stubs
from harness.cluster import TORPOR
from harness.faults import history
from harness.faults.hosts import ADDRESSES, ETCDS, NODES, SCHEDULERS, Hosts
from harness.faults.slow_dns import assert_no_stall

ROUNDS, SEED = (int(os.environ.get(f"TORPOR_CHAOS_{name}", 1)) for name in ("ROUNDS", "SEED"))
LEASE_S = 3


@contextlib.contextmanager
def fleet_under_load(folder, generated, names, **options):
    hosts = Hosts(folder / "fleet", LEASE_S, **options)
    with hosts.undo as undo:
        undo.callback(lambda: print(*(f"{name}:\n{log[-20000:]}" for name, log in hosts.cli.logs().items())))
        hosts.open()
        hosts.cli.ok("code", "push", "ledger", ROOT / "cluster-tests/puppet")
        hosts.cli.apply(name="ledger", code="ledger", command=["python3", "-S", "/opt/runner/ledger.py"],
                        idle={"freeze": "500ms", "hibernate": "1500ms"}, snapshot_every="2s",
                        resources={"disk": "256MiB"})
        apis = [generated[1].TorporStub(undo.enter_context(stubs.open_channel(hosts.cli, i)))
                for i in range(len(SCHEDULERS))]
        senders = [history.Sender(name, apis, generated[0], SEED) for name in names]
        for i, sender in enumerate(senders):
            hosts.cli.create(sender.runner, "--template", "ledger", "--node", NODES[i % len(NODES)])
            sender.start()
            undo.callback(sender.join)
            undo.callback(sender.is_over.set)
            undo.callback(setattr, sender, "is_abandoned", True)
        yield hosts, senders


def busiest_node(hosts, chance):
    result = hosts.cli.run("--json", "list")
    nodes = [json.loads(line)["node"] for line in result.stdout.splitlines()]
    return max(chance.sample(NODES, len(NODES)), key=nodes.count)


@contextlib.contextmanager
def drained(hosts, node):
    hosts.cli.run("node", "drain", node, "--detach", "--deadline", "1s", "--force")
    yield
    until(lambda: hosts.cli.run("node", "uncordon", node).returncode == 0)


def harm_nodes(hosts, chance):
    faults = [hosts.killed, hosts.stalled, hosts.destroyed, lambda node: drained(hosts, node),
              lambda node: hosts.partitioned(node, SCHEDULERS),
              lambda node: hosts.cannot_call(node, SCHEDULERS)]
    for _ in range(ROUNDS):
        for fault in chance.sample(faults, len(faults)):
            with fault(busiest_node(hosts, chance)):
                time.sleep(chance.uniform(0.7, 2) * LEASE_S)
            time.sleep(chance.uniform(0, 1))


def harm_control_plane(hosts, chance):
    faults = [(hosts.killed, SCHEDULERS), (hosts.stalled, SCHEDULERS), (hosts.killed, ETCDS),
              (hosts.stalled, ETCDS), (lambda name: hosts.partitioned(name, set(ADDRESSES) - {name}), ETCDS),
              (lambda name: hosts.cannot_call(name, chance.choice([NODES, ETCDS])), SCHEDULERS)]
    for _ in range(ROUNDS):
        for fault, victims in chance.sample(faults, len(faults)):
            time.sleep(chance.uniform(0.5, 1.5) * LEASE_S)
            with fault(chance.choice(victims)):
                time.sleep(chance.uniform(0.1, 1.2) * LEASE_S)


def read_disk(cli, name):
    script = "import json, os; print(json.dumps({name: open(name).read() for name in os.listdir()}))"
    return json.loads(until(lambda: cli.run("exec", name, "--", "python3", "-Sc", script).stdout))


def check_history(cli, senders):
    """Ends the load, and returns how often a disk has been rolled back."""
    for sender in senders:
        sender.is_over.set()
    until(lambda: not any(sender.is_alive() for sender in senders), "the last messages")
    recoveries = 0
    for sender in senders:
        cli.await_idle(sender.runner)
        files = read_disk(cli, sender.runner)
        recoveries += history.check(cli.log(sender.runner), sender.acknowledged, files)
    until(lambda: not cli.sandboxes(), "all to hibernate, and no stray instance to be left")
    assert cli.rows("store", "check")[-1]["damaged"] == 0
    return recoveries


def test_the_promises_hold_through_chaos(folder, generated):
    followed = folder / "followed"
    with fleet_under_load(folder, generated, "abcd") as (hosts, senders), open(followed, "w") as file:
        cli = hosts.cli
        follower = subprocess.Popen([TORPOR, "--config", cli.config, "--json", "log", "a", "--follow"],
                                    stdout=file)
        hosts.undo.callback(follower.wait)
        hosts.undo.callback(follower.kill)
        with ThreadPoolExecutor() as pool:
            for harm in [pool.submit(harm, hosts, random.Random(f"{SEED} {harm.__name__}"))
                         for harm in (harm_nodes, harm_control_plane)]:
                harm.result()
        # Whatever chance has brought so far, one runner is rolled back.
        with hosts.destroyed(until(lambda: cli.run("wake", "a").returncode == 0 and cli.get("a")["node"])):
            handled = len(senders[0].acknowledged)
            until(lambda: len(history.answers(cli.log("a"))) > handled + 1, "the recovery")
        recoveries = check_history(cli, senders)
        until(lambda: list(map(json.loads, machine.read(followed).splitlines())) == cli.log("a"),
              "the follower")
        print(f"{sum(len(sender.acknowledged) for sender in senders)} inputs, {recoveries} recoveries")


def await_progress(cli, senders):
    for sender, count in [(sender, len(sender.acknowledged)) for sender in senders]:
        until(lambda: len(sender.acknowledged) > count and cli.run("get", sender.runner).returncode == 0 and
              len(history.answers(cli.log(sender.runner))) > count, f"{sender.runner} to go on")


def test_failing_disks_names_and_etcd_data_cost_no_file(folder, generated):
    """None of these faults is an excuse for rolling a disk back."""
    chance = random.Random(SEED)
    with fleet_under_load(folder, generated, "abcd") as (hosts, senders):
        cli = hosts.cli

        def shown(text, *members):
            before = [cli.logs()[member].count(text) for member in members]
            return lambda: [cli.logs()[member].count(text) for member in members] != before

        @contextlib.contextmanager
        def sick_node(fault, problem):
            node = busiest_node(hosts, chance)
            with fault(node):
                until(lambda: problem in cli.node(node)["problem"], f"{node} to say why it is unhealthy")
                assert cli.create("visitor")["node"] != node
                yield
            cli.ok("delete", "visitor")
            until(lambda: cli.node_state(node) == "ready", f"{node} to heal")

        @contextlib.contextmanager
        def wrong_etcd(is_empty):
            if not is_empty:
                hosts.copy_etcd()
                await_progress(cli, senders)
            is_refused = shown("etcd is empty or an older copy", *SCHEDULERS)
            with hosts.wrong_etcd(is_empty):
                until(is_refused, "a scheduler to notice")
                yield

        @contextlib.contextmanager
        def full_etcd():
            is_noticed = shown("etcd is at its quota", *SCHEDULERS)
            with hosts.etcd_full():
                until(is_noticed, "a scheduler to notice")
                yield

        @contextlib.contextmanager
        def slow_names():
            """Only new connections need names."""
            asked = len(hosts.dns.queries)
            with hosts.slow_names(LEASE_S), hosts.killed(chance.choice(ETCDS)):
                with hosts.killed(chance.choice(SCHEDULERS)):
                    pass
                until(lambda: len(hosts.dns.queries) > asked, "a lookup")
                yield

        faults = [lambda: sick_node(hosts.disk_full, "short of disk space"), full_etcd, slow_names,
                  lambda: sick_node(hosts.disk_read_only, "Read-only file system"),
                  lambda: wrong_etcd(is_empty=True), lambda: wrong_etcd(is_empty=False)]
        for _ in range(ROUNDS):
            for fault in chance.sample(faults, len(faults)):
                await_progress(cli, senders)
                with fault():
                    time.sleep(chance.uniform(0.5, 1.5) * LEASE_S)
        await_progress(cli, senders)
        assert check_history(cli, senders) == 0
        assert_no_stall(cli, *SCHEDULERS, *NODES)
        assert cli.rows("disk", "list") == []


def test_without_the_epoch_check_the_checker_finds_two_writers(folder, generated):
    scheduler = BUILD / "tests/unfenced-scheduler"
    with fleet_under_load(folder, generated, "a", scheduler=scheduler) as (hosts, [sender]):
        cli = hosts.cli

        def sandboxes():
            return {answer["sandbox"] for answer in history.answers(cli.log("a"))}

        cli.apply(name="ledger", code="ledger", command=["python3", "-S", "/opt/runner/ledger.py"])
        cli.ok("hibernate", "a")
        node = cli.rows("wake", "a")[0]["node"]
        handled = len(sender.acknowledged)
        until(lambda: len(history.answers(cli.log("a"))) > handled)
        with hosts.partitioned(node, SCHEDULERS):
            before = sandboxes()
            until(lambda: sandboxes() - before, "the recovery")
        until(lambda: history.find_second_writer(cli.log("a")), "the old instance to write")
        with pytest.raises(AssertionError, match="two writers"):
            history.check(cli.log("a"), sender.acknowledged, {})
