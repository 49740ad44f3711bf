"""Starting a runner and talking to it."""
import json
import time

from harness import until
from harness.etcd import Etcd, encode
from harness.timing import make_runc, milliseconds, report

STARTS, START_GAP_S = 100, 0.1
ROUND_TRIPS, WARM_UP = 2000, 5
PAYLOAD = b"x" * 1024


def test_create(api, pb, folder):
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
    report("create, to the first command's output", ours[WARM_UP:], "runc run of /bin/true", theirs[WARM_UP:],
           most=0.5)


def test_round_trip(cluster, api, pb):
    cluster.example("echo")
    log = api.ReadLog(pb.ReadLogRequest(name="echo", follow=True, kinds=[pb.EVENT_KIND_OUTPUT]))
    replies = (event.data for response in log for event in response.events)
    etcd, key = Etcd(cluster), encode(b"baseline")

    def round_trip(request):
        api.Send(request)
        assert next(replies) == PAYLOAD

    def transaction(body):
        assert b'"succeeded":true' in etcd.post("kv/txn", body)

    ours, theirs = [], []
    for i in range(WARM_UP + ROUND_TRIPS):
        ours.append(milliseconds(round_trip,
                                 pb.SendRequest(name="echo", data=PAYLOAD, idempotency_key=str(i))))
        theirs.append(milliseconds(transaction, json.dumps({
            "compare": [{"key": key, "target": "VERSION", "version": i}],
            "success": [{"request_put": {"key": key, "value": encode(PAYLOAD)}}]}).encode()))
    log.cancel()
    report("send 1 KiB, to the runner's durable reply", ours[WARM_UP:], "one etcd transaction of 1 KiB",
           theirs[WARM_UP:], most=4)


def test_frozen_round_trip(cluster, api, pb):
    """Both have been left alone for as long, since a pause slows any round trip."""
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
    report("send 1 KiB to a frozen runner, to its reply", samples["frozen"][WARM_UP:],
           "the same to a running one", samples["running"][WARM_UP:], most=2)
