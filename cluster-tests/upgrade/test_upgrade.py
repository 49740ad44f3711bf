"""A rolling upgrade from each release, as docs/operations.md describes it, while messages flow.
upgrade_scenarios.py has what the cluster holds."""
import contextlib
import json

import pytest

from harness import ROOT, until
from harness.clients import stubs
from harness.faults import history
from harness.inventory import Inventory
from harness.servers.etcd import Etcd
from harness.servers.internet import NETWORK
from harness.upgrade import NODES, SCHEDULERS, MixedCluster, Sandbox, read_releases

pytest.register_assert_rewrite("upgrade_scenarios")
from upgrade_scenarios import PUPPET, SCENARIOS, STAYS_AWAKE, other_node  # noqa: E402


class Stage:
    """What the scenarios share."""

    def __init__(self, release, cluster, internet, folder):
        self.release, self.internet, self.folder = release, internet, folder
        self.new, self.old = cluster, cluster.with_programs(release.bin)
        self.tenants = [self.old]  # The admins of the tenants whose inventories are compared.
        self.watched = {}

    def watch(self, name):
        """From now on, the runner must keep the sandbox that it has."""
        self.watched[name] = Sandbox(self.old, name)

    def stop_watching(self, name):
        self.watched.pop(name).check_runs_init_of(self.release.bin)

    def check_watched(self):
        for sandbox in self.watched.values():
            sandbox.check_runs_init_of(self.release.bin)

    def has_unsealed_log(self, name):
        return bool(Etcd(self.old).read(f"torpor/batches/default/{name}/"))


class Traffic:
    """A steady flow of messages to a runner on each node, and to one that often hibernates."""

    def __init__(self, stage, apis, pb):
        self.stage = stage
        old, ledger = stage.old, {"code": "puppet", "command": ["python3", "-S", "/opt/runner/ledger.py"]}
        old.ok("code", "push", "puppet", ROOT / "cluster-tests/puppet")
        for node in NODES:
            old.create(f"flow-{node}", "--node", node, **ledger, **STAYS_AWAKE)
            stage.watch(f"flow-{node}")
        old.create("flow-sleepy", **ledger, idle={"freeze": "100ms", "hibernate": "300ms"})
        self.senders = [history.Sender(f"flow-{name}", apis, pb, seed=1) for name in (*NODES, "sleepy")]

    def __enter__(self):
        for sender in self.senders:
            sender.start()
        return self

    def __exit__(self, failure, *_):
        for sender in self.senders:
            sender.is_abandoned = failure is not None
            sender.is_over.set()
        for sender in self.senders:
            sender.join()

    def await_answers(self):
        """Each runner answers a message that is sent from now on."""
        for name, sent in [(sender.runner, len(sender.acknowledged)) for sender in self.senders]:
            until(lambda: self.last_answered(name) > sent + 1, f"{name} to answer")

    def last_answered(self, name):
        events = self.stage.old.log(name, "--kind", "output", "--tail", 20)
        return max((event["input"] for event in events), default=0)

    def check(self):
        new = self.stage.new
        for sender in self.senders:
            new.await_idle(sender.runner)
            files = json.loads(new.python(sender.runner, """
                import json, os
                print(json.dumps({name: open(name).read() for name in os.listdir()}))"""))
            rollbacks = history.check(new.log(sender.runner), sender.acknowledged, files)
            assert rollbacks == 0, f"the disk of {sender.runner} has been rolled back"


def work_across_daemons(stage, state):
    """What one scheduler or node writes, the other must read. Each CLI calls each scheduler."""
    for number, node in enumerate(NODES):
        first = stage.old.through(SCHEDULERS[number])
        second = stage.new.through(SCHEDULERS[1 - number])
        writer, reader = (first, second) if number else (second, first)
        name = f"{state}-{number}"
        writer.secret(name, f"key-{name}")
        writer.apply(name=name, code="puppet", command=PUPPET,
                     credentials=[{"secret": name, "host": f"{name}.api.test"}])
        writer.tenant(name, quota={"runners": 1}).ok("list")
        reader.create(name, "--template", name, "--node", node)
        writer.ask(name, "emit('checkpoint', 'state'); open('file', 'w').write('turn ')")
        reader.sh(name, f"curl -sSf https://{name}.api.test >>file")
        assert stage.internet.sent_to(f"{name}.api.test", "authorization") == [f"Bearer key-{name}"]
        snapshot = writer.snapshot(name)
        writer.ok("hibernate", name)
        reader.ok("wake", name, "--node", other_node(node))
        assert reader.evaluate(name, "replayed") == [["checkpoint", "state"]]
        assert writer.sh(name, "cat file; echo later >file") == "turn hello"
        writer.ok("rewind", name, snapshot)
        assert reader.sh(name, "cat file") == "turn hello"
        assert reader.data(name, "output") == writer.data(name, "output")
        reader.ok("store", "check")
        writer.ok("delete", name)


@pytest.fixture(params=read_releases(), ids=lambda release: release.version)
def stage(request, folder, internet):
    release = request.param
    release.check_built()
    release.check_differs_from_today()
    cluster = MixedCluster(folder / "cluster")
    cluster.env["SSL_CERT_FILE"] = str(internet.ca_file)
    stage = Stage(release, cluster, internet, folder)
    # The lease is long, so that an agent's restart fits into it on a busy machine.
    stage.old.local("up", "--schedulers=2", "--nodes=2", f"--allow-private={NETWORK}", "--node-lease=30s")
    yield stage
    cluster.close(lambda name, log: request.node.add_report_section("teardown", name, log))


@pytest.fixture
def apis(stage, generated):
    with contextlib.ExitStack() as channels:
        yield [generated[1].TorporStub(channels.enter_context(stubs.open_channel(stage.old, number)))
               for number in range(len(SCHEDULERS))]


def test_a_rolling_upgrade_keeps_everything(stage, apis, pb):
    old, new = stage.old, stage.new
    # First some audit events are sealed. From then on, only a hibernation seals anything.
    for scheduler in SCHEDULERS:
        old.replace(scheduler, seal_age="1s")
    old.apply(name="early")
    until(lambda: old.stored("audit"), "an audit segment")
    for scheduler in SCHEDULERS:
        old.replace(scheduler, seal_age="1h")
    scenarios = [scenario(stage) for scenario in SCENARIOS]
    for scenario in scenarios:
        next(scenario)
    assert Etcd(old).read("torpor/audit/tail/default/")

    with Traffic(stage, apis, pb) as traffic:
        traffic.await_answers()
        inventories = {admin: Inventory(admin) for admin in stage.tenants}

        def check(state, reading_scheduler):
            print(f"Checking the state {state}")  # A failure's captured output ends with its state.
            traffic.await_answers()
            work_across_daemons(stage, state)
            stage.check_watched()
            for admin, inventory in inventories.items():
                inventory.check(admin.through(reading_scheduler))

        # New schedulers seal the tails that the released ones have left.
        new.replace("scheduler-1", next_sweeper="scheduler-2", seal_age="1s")
        check("old-sweeper", "scheduler-1")
        # A released daemon must also be able to start beside new ones.
        old.replace("scheduler-2", next_sweeper="scheduler-1")
        until(lambda: not stage.has_unsealed_log("awake-node-1"), "the new sweeper to seal an old log")
        check("new-sweeper", "scheduler-2")
        new.replace("scheduler-2", seal_age="1s")
        check("old-nodes", "scheduler-2")
        new.replace("node-1")
        old.replace("node-2")
        check("one-new-node", "scheduler-1")
        new.replace("node-2")
        check("all-new", "scheduler-2")

    print("Checking the upgraded cluster")
    for node in NODES:
        assert new.bridge(node), f"{node} still has the released bridge"
    assert not {"node_lost", "recovered", "failed"} & set(new.happenings())
    traffic.check()
    new.ok("store", "gc")
    for admin, inventory in inventories.items():
        inventory.check(new.with_token(admin.token) if admin is not old else new)
    for scenario in scenarios:
        print(f"Checking that {scenario.__name__.replace('_', ' ')}")
        next(scenario, None)
    stage.check_watched()
    new.ok("store", "check")
