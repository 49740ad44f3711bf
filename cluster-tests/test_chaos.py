"""Real processes on separate hosts, under load, while they are killed, stalled, cut off and destroyed.
$TORPOR_CHAOS_ROUNDS and $TORPOR_CHAOS_SEED make it longer, or another."""
import contextlib
import json
import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import BUILD, ROOT, history, machine, stubs, until
from harness.cluster import TORPOR
from harness.hosts import ADDRESSES, ETCDS, NODES, SCHEDULERS, Hosts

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
        for sender in senders:
            sender.is_over.set()
        until(lambda: not any(sender.is_alive() for sender in senders), "the last messages")
        recoveries = 0
        for sender in senders:
            cli.await_idle(sender.runner)
            files = read_disk(cli, sender.runner)
            recoveries += history.check(cli.log(sender.runner), sender.acknowledged, files)
        until(lambda: list(map(json.loads, machine.read(followed).splitlines())) == cli.log("a"),
              "the follower")
        until(lambda: not cli.sandboxes(), "all to hibernate, and no stray instance to be left")
        assert cli.rows("store", "check")[-1]["damaged"] == 0
        print(f"{sum(len(sender.acknowledged) for sender in senders)} inputs, {recoveries} recoveries")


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
