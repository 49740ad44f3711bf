"""Starting a runner and talking to it."""
import json
import time

from harness import until
from harness.measuring.crowd import each
from harness.measuring.timing import make_runc, milliseconds, p99
from harness.measuring.workload import run
from harness.servers.etcd import Etcd, encode

STARTS, START_GAP_S = 100, 0.1
ROUND_TRIPS, WARM_UP = 2000, 5
BURSTS, BURST, DELTAS, REPLAYS = 3, 100, 10000, 9
PAYLOAD = b"x" * 1024
# In protobuf: if there is no key "none", put the payload at "direct".
DIRECT_TRANSACTION = b"\x0a\x06\x1a\x04none\x12\x8e\x08\x12\x8b\x08\x0a\x06direct\x12\x80\x08" + PAYLOAD


def test_create(api, pb, folder, results):
    """calls `CreateRunnerInstance` and then `Exec` of `echo`, {STARTS} times, each after a pause of
    {START_GAP_S} s. That covers two etcd transactions, the sandbox and its way to the bridge; the node
    mounts its next empty disk during the pause. The baseline is `runc run` of a static `/bin/true`, with
    runc's default config, on a root that has only busybox."""
    runc = make_runc(folder / "runc")

    def create_and_run(name, calls):
        api.CreateRunnerInstance(pb.CreateRunnerInstanceRequest(name=name))
        calls.append(api.Exec(iter([pb.ExecRequest(start=pb.ExecStart(name=name, command=["echo", "hi"]))])))
        assert next(response.stdout for response in calls[0] if response.stdout) == b"hi\n"

    ours, theirs = [], []
    for i in range(WARM_UP + STARTS):
        calls = []
        time.sleep(START_GAP_S)
        ours.append(milliseconds(create_and_run, f"r{i}", calls))
        assert list(calls[0])[-1].exit.status == 0
        time.sleep(START_GAP_S)
        theirs.append(milliseconds(runc))
    ours, theirs = ours[WARM_UP:], theirs[WARM_UP:]
    results.record("Create, to the first command's output", ours, "`runc run`", theirs, most=0.35)
    results.record("The same, p99", p99(ours), "`runc run`", p99(theirs))


def test_burst(api, pb, folder, results):
    """starts {BURST} of either side of `create` from as many threads, {BURSTS} times. It keeps both cores
    busy, about two fifths of the time with the client, etcd and the scheduler, which runc has no need of."""
    containers = [make_runc(folder / f"runc-{i}") for i in range(BURST)]

    def create_and_run(name):
        api.CreateRunnerInstance(pb.CreateRunnerInstanceRequest(name=name))
        run(api, pb, name, "true")

    ours, theirs, names = [], [], [f"r{i}" for i in range(BURST)]
    for _ in range(1 + BURSTS):
        ours.append(milliseconds(each, create_and_run, names, BURST))
        each(lambda name: api.DeleteRunnerInstance(pb.DeleteRunnerInstanceRequest(name=name)), names)
        time.sleep(2)
        theirs.append(milliseconds(each, lambda start: start(), containers, BURST))
        time.sleep(2)
    results.record(f"{BURST} creates and commands at once", ours[1:], "`runc run`", theirs[1:],
                   times_faster=3)


def test_round_trip(cluster, api, pb, results):
    """sends to the C example with an idempotency key and waits for its `output` on a followed log,
    {ROUND_TRIPS:,} times. That is two etcd transactions, one after the other. The baseline is one
    transaction with a compare and a put of 1 KiB, over a kept TLS connection. The targets are set against
    etcd's JSON gateway; Torpor itself uses etcd's gRPC, so that is measured too."""
    cluster.example("echo")
    log = api.ReadLog(pb.ReadLogRequest(name="echo", follow=True, kinds=[pb.EVENT_KIND_OUTPUT]))
    replies = (event.data for response in log for event in response.events)
    etcd, key = Etcd(cluster), encode(b"baseline")

    def round_trip(request):
        api.Send(request)
        assert next(replies) == PAYLOAD

    def transaction(body):
        assert b'"succeeded":true' in etcd.post("kv/txn", body)

    ours, theirs, direct = [], [], []
    channel = etcd.open_channel()
    transact = channel.unary_unary("/etcdserverpb.KV/Txn")
    for i in range(WARM_UP + ROUND_TRIPS):
        ours.append(milliseconds(round_trip,
                                 pb.SendRequest(name="echo", data=PAYLOAD, idempotency_key=str(i))))
        theirs.append(milliseconds(transaction, json.dumps({
            "compare": [{"key": key, "target": "VERSION", "version": i}],
            "success": [{"request_put": {"key": key, "value": encode(PAYLOAD)}}]}).encode()))
        direct.append(milliseconds(transact, DIRECT_TRANSACTION))
    log.cancel()
    channel.close()
    assert etcd.read("direct") == {"direct": PAYLOAD}
    ours, theirs, direct = ours[WARM_UP:], theirs[WARM_UP:], direct[WARM_UP:]
    results.record("Send 1 KiB, to the runner's durable reply", ours, "one etcd transaction", theirs, most=3)
    results.record("The same, p99", p99(ours), "one etcd transaction", p99(theirs), most=3)
    results.record("The same, p50", ours, "one over gRPC", direct)


def test_frozen(cluster, api, pb, results):
    """is a round trip to the C example, {STARTS} times. Both runners have been left alone for as long, since
    a pause slows any round trip."""
    cluster.example("echo")
    replies = {}
    for name, freeze in ("frozen", "100ms"), ("running", "never"):
        cluster.create(name, code="echo", command=["/opt/runner/echo-runner"], idle={"freeze": freeze})
        log = api.ReadLog(pb.ReadLogRequest(name=name, follow=True, kinds=[pb.EVENT_KIND_OUTPUT]))
        replies[name] = (event.data for response in log for event in response.events)

    def round_trip(name):
        api.Send(pb.SendRequest(name=name, data=PAYLOAD))
        assert next(replies[name]) == PAYLOAD

    samples = {name: [] for name in replies}
    for _ in range(WARM_UP + STARTS):
        for name in replies:
            time.sleep(START_GAP_S)
            until(lambda: name == "running"
                  or api.GetRunner(pb.GetRunnerRequest(name=name)).state == pb.RUNNER_STATE_FROZEN)
            samples[name].append(milliseconds(round_trip, name))
    results.record("Send 1 KiB to a frozen runner, to its reply", samples["frozen"][WARM_UP:],
                   "a running one", samples["running"][WARM_UP:], most=2)


def test_replay(cluster, api, pb, results):
    """sends to a hibernated Python runner whose deltas have 100 bytes, {REPLAYS} times, so the start of the
    sandbox and of Python counts too. The baseline is a run of the CLI that prints them as JSON."""
    cluster.puppet("r")
    cluster.ask("r", f"for i in range({DELTAS}): emit('delta', f'{{i:0100}}'); i % 10 == 9 and commit()")
    log = api.ReadLog(pb.ReadLogRequest(name="r", follow=True, kinds=[pb.EVENT_KIND_OUTPUT]))
    replies = (event.data for response in log for event in response.events)

    def wake():
        api.Send(pb.SendRequest(name="r", data=b"reply(len(replayed))"))
        assert int(next(replies)) == DELTAS

    def read():
        assert cluster.ok("--json", "log", "r", "--kind", "delta").count("\n") == DELTAS

    ours, theirs = [], []
    for _ in range(REPLAYS):
        cluster.ok("hibernate", "r")
        theirs.append(milliseconds(read))
        ours.append(milliseconds(wake))
    log.cancel()
    results.record(f"A wake that replays {DELTAS:,} deltas, to its reply", ours, "`torpor log`", theirs,
                   most=3)
