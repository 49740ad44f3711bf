"""Starting a runner and talking to it."""
import json
import os
import shutil
import statistics
import subprocess
import time

from harness import print_ratio
from harness.etcd import Etcd, encode

STARTS, START_GAP_S = 100, 0.1
ROUND_TRIPS, WARM_UP = 2000, 5
PAYLOAD = b"x" * 1024


def milliseconds(action, *arguments):
    start = time.perf_counter()
    action(*arguments)
    return (time.perf_counter() - start) * 1000


def report(title, samples, baseline_title, baseline, target):
    print("\n")
    for name, values in (title, samples[WARM_UP:]), (baseline_title, baseline[WARM_UP:]):
        percentiles = statistics.quantiles(values, n=100, method="inclusive")
        print(f"{name:<44} p50 {percentiles[49]:7.2f} ms   p99 {percentiles[98]:7.2f} ms   n={len(values)}")
    print_ratio(statistics.median(samples[WARM_UP:]) / statistics.median(baseline[WARM_UP:]), most=target)


def make_runc_bundle(folder):
    """runc's own default config, on a root that has only /bin/true."""
    (folder / "rootfs/bin").mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), folder / "rootfs/bin/true")
    subprocess.run(["runc", "spec"], cwd=folder, check=True)
    config = json.loads((folder / "config.json").read_text())
    config["process"].update(args=["/bin/true"], terminal=False)
    # This machine's limits may not be raised. A relative path puts the cgroup below ours.
    del config["process"]["rlimits"]
    config["linux"]["cgroupsPath"] = f"torpor-bench-{os.getpid()}"
    (folder / "config.json").write_text(json.dumps(config))


def test_create(api, pb, folder):
    make_runc_bundle(folder / "bundle")

    def runc(name):
        subprocess.run(["runc", "--root", folder / "runc", "run", "--bundle", folder / "bundle", name],
                       stdin=subprocess.DEVNULL, check=True)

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
        theirs.append(milliseconds(runc, f"r{i}"))
    report("create, to the first command's output", ours, "runc run of /bin/true", theirs, 0.5)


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
    report("send 1 KiB, to the runner's durable reply", ours, "one etcd transaction of 1 KiB", theirs, 4)
