"""What numbers cost: of busy, idle and hibernated runners, and of followers."""
import base64
import collections
import contextlib
import os
import time

import pytest

from harness import until
from harness.clients import stubs
from harness.cluster import Cluster
from harness.measuring.crowd import cpu_seconds, crowd, daemons, each, kib, resident_mib
from harness.measuring.timing import milliseconds
from harness.servers.etcd import Etcd, encode

pytestmark = pytest.mark.cluster(nodes=1)
ECHO = {"code": "echo", "command": ["/opt/runner/echo-runner"]}
BUSY, CLIENTS, PUTS, ROUNDS = 64, 32, 10000, 3
IDLE, SEAL_AGE_S = 1000, 60
WATCH_S = 60  # So that it covers what a scheduler does once a minute.
FEW, MANY, SAMPLES, WARM_UP = 1000, 100000, 40, 5
FOLLOWERS, FOLLOWED, ROUND_TRIPS = 10000, 100, 1000
LINE = """line = b'{"type":"commit","events":[{"kind":"output","data":"%s"}]}\\n' % (b'x' * 100)\n"""
# How many commits of one event each runner makes, and how.
WAYS = {
    "as they come": (2000, "torpor.sendall(line * count)"), "each after the last is durable":
    (100, "for _ in range(count): torpor.sendall(line); hear('committed')")}


def puts_a_second(etcd):
    """Over etcd's own gRPC, which is faster than its gateway."""
    with etcd.open_channel() as channel:
        put, pending, start = channel.unary_unary(
            "/etcdserverpb.KV/Put"), collections.deque(), time.monotonic()
        for i in range(PUTS):
            pending.append(put.future(b"\x0a\x0bbaseline/%02d\x12\x64%s" % (i % CLIENTS, b"x" * 100)))
            if len(pending) == CLIENTS:
                pending.popleft().result()
        for call in pending:
            call.result()
        return PUTS / (time.monotonic() - start)


def test_events(cluster, api, pb, results):
    """has Python runners commit one event of 100 bytes at a time, for {ROUNDS} rounds. The baseline keeps
    {CLIENTS} such puts in flight over etcd's own gRPC."""
    cluster.puppet("busy", idle={"freeze": "never"})

    def keep_busy(name, script):
        sent = api.Send(pb.SendRequest(name=name, data=script.encode()))
        log = api.ReadLog(pb.ReadLogRequest(name=name, from_seq=sent.from_seq, follow=True,
                                            kinds=[pb.EVENT_KIND_DONE]))
        done = next(event for response in log for event in response.events)
        log.cancel()
        return done.seq - sent.from_seq - 1

    def events_a_second(names, count, script):
        start = time.monotonic()
        events = sum(each(lambda name: keep_busy(name, f"{LINE}count = {count}\n{script}"), names, BUSY))
        assert events == count * BUSY
        return events / (time.monotonic() - start)

    with crowd(api, pb, "busy", BUSY) as names:
        rounds = [[puts_a_second(Etcd(cluster)), *(events_a_second(names, *way) for way in WAYS.values())]
                  for _ in range(ROUNDS)]
    puts, *rates = map(list, zip(*rounds))
    for way, rate in zip(WAYS, rates):
        results.record(f"{BUSY} runners commit events, {way}", rate, "etcd's puts", puts, "a second", least=5)


def taken_mib():
    """Of the whole machine, so with the kernel's. Caches count too, but for what files they hold."""
    os.sync()
    time.sleep(5)
    total, *spare = (kib("/proc/meminfo", field) for field in ("MemTotal", "MemFree", "Cached", "Buffers"))
    return (total - sum(spare) + kib("/proc/meminfo", "Shmem")) / 1024


def audit_batches(cluster):
    """The revisions of those that are not sealed yet."""
    return {pair["mod_revision"] for pair in Etcd(cluster).pairs("torpor/audit/tail/", keys_only=True)}


def test_idle(cluster, api, pb, results):
    """runs the C example on one node. Its memory is the growth of all that the machine has in use but cached
    files, so with the kernel's and the daemons'. The CPU is that of the scheduler, the agent and the bridge,
    over {WATCH_S} s that begin when all runners are frozen and the audit events of their creation are sealed.
    etcd's is given apart."""
    cluster.restart("node-1", max_runners=IDLE + 1)
    cluster.example("echo")
    cluster.apply(name="idle", **ECHO, resources={"memory": "64MiB"},
                  idle={"freeze": "5s", "hibernate": "never"})
    pids, before = daemons(cluster), taken_mib()
    with crowd(api, pb, "idle", IDLE):
        until(lambda: sum(row["state"] == "frozen" for row in cluster.rows("list")) >= IDLE)
        of_creations = audit_batches(cluster)
        time.sleep(SEAL_AGE_S)
        until(lambda: not of_creations & audit_batches(cluster), "the audit events to be sealed")
        each_mib = (taken_mib() - before) / IDLE
        used = {name: cpu_seconds(pid) for name, pid in pids.items()}
        time.sleep(WATCH_S)
        shares = {name: 100 * (cpu_seconds(pid) - used[name]) / WATCH_S for name, pid in pids.items()}
    of_etcd = shares.pop("etcd-1")
    results.record(f"Memory for each of {IDLE:,} frozen runners", each_mib, "a budget", 2, "MiB", most=1)
    results.record("CPU of the daemons beside them", sum(shares.values()), "a budget", 1, "% of a core",
                   most=1)
    results.record("The scheduler's part of that", shares["scheduler-1"], "that budget", 1, "% of a core")
    results.record("etcd's CPU", of_etcd, "that budget", 1, "% of a core")


@contextlib.contextmanager
def sleepers(cluster, count):
    """Copies of the records of one hibernated runner, under other names and ids. None is ever woken."""
    model = cluster.create("zz000000")
    cluster.ok("hibernate", model["name"])
    etcd, name, id_ = Etcd(cluster), model["name"].encode(), model["id"].encode()
    kept = ("runners/", "snapshots/", "members/")
    records = [(base64.b64decode(pair["key"]), base64.b64decode(pair["value"]))
               for area in kept for pair in etcd.pairs(f"torpor/{area}")]

    def rename(text, number):
        return text.replace(name, b"zy%06d" % number).replace(id_, b"zy%0*d" % (len(id_) - 2, number))

    for first in range(0, count, 25):
        etcd.ask("kv/txn", success=[
            {"request_put": {"key": encode(rename(key, number)), "value": encode(rename(value, number))}}
            for number in range(first, first + 25) for key, value in records])
    assert cluster.get(f"zy{count - 1:06}")["state"] == "hibernated"
    yield
    for start in {rename(key, 0).partition(b"zy")[0] for key, _ in records}:
        Etcd(cluster).ask("kv/deleterange", key=encode(start + b"zy"), range_end=encode(start + b"zz"))


def test_hibernated(cluster, folder, generated, pb, results):
    """takes turns between two clusters of one node, {SAMPLES} times. Their hibernated runners are copies of
    the records of one, written straight to etcd."""
    large = Cluster(folder / "large")
    large.local("up", "--nodes", "1")
    times = collections.defaultdict(lambda: {large: [], cluster: []})
    with contextlib.ExitStack() as undo:
        undo.callback(large.close, lambda name, log: None)
        undo.enter_context(sleepers(cluster, FEW))
        undo.enter_context(sleepers(large, MANY))
        for i in range(WARM_UP + SAMPLES):
            for one in large, cluster:
                one.kill("scheduler-1")
                times["A scheduler's start"][one].append(milliseconds(one.start, "scheduler-1"))
        time.sleep(15)
        apis = {one: generated[1].TorporStub(stubs.open_channel(one)) for one in (large, cluster)}
        for i in range(WARM_UP + SAMPLES):
            for one, api in apis.items():
                time.sleep(0.1)
                times["A create"][one].append(
                    milliseconds(api.CreateRunnerInstance, pb.CreateRunnerInstanceRequest(name=f"r{i}")))
                api.HibernateRunner(pb.HibernateRunnerRequest(name=f"r{i}"))
                time.sleep(0.1)
                times["A wake"][one].append(
                    milliseconds(api.WakeRunner, pb.WakeRunnerRequest(name=f"r{i}")))
        baseline = f"beside {FEW:,}"
        for title, samples in times.items():
            results.record(f"{title}, beside {MANY:,} hibernated", samples[large][WARM_UP:], baseline,
                           samples[cluster][WARM_UP:], most=1.2)
        many, few = ({name: resident_mib(pid) for name, pid in daemons(one).items()} for one in apis)
        results.record("The scheduler's memory", many["scheduler-1"], baseline, few["scheduler-1"], "MiB",
                       most=1.2)
        results.record("etcd's memory", many["etcd-1"], baseline, few["etcd-1"], "MiB")
        results.record("etcd's file", Etcd(large).file_mib(), baseline, Etcd(cluster).file_mib(), "MiB")


def test_followers(cluster, api, pb, generated, results):
    """opens them over one connection, on {FOLLOWED} other runners than the one that is asked, and makes
    {ROUND_TRIPS:,} round trips. The baseline makes as many before they come, and again when they have
    gone."""
    cluster.example("echo")
    log = api.ReadLog(pb.ReadLogRequest(name="echo", follow=True, kinds=[pb.EVENT_KIND_OUTPUT]))
    replies = (event.data for response in log for event in response.events)
    scheduler = daemons(cluster)["scheduler-1"]

    def round_trip():
        api.Send(pb.SendRequest(name="echo", data=b"x" * 1024))
        assert len(next(replies)) == 1024

    cluster.apply(name="quiet", **ECHO)
    with crowd(api, pb, "quiet", FOLLOWED) as names:
        without = [milliseconds(round_trip) for _ in range(ROUND_TRIPS)]
        before = resident_mib(scheduler)
        with stubs.open_channel(cluster, options=[("grpc.use_local_subchannel_pool", 1)]) as channel:
            other, followers = generated[1].TorporStub(channel), []
            for i in range(FOLLOWERS):
                followers.append(other.ReadLog(pb.ReadLogRequest(name=names[i % FOLLOWED], follow=True)))
                next(followers[-1])
            after = resident_mib(scheduler)
            with_them = [milliseconds(round_trip) for _ in range(ROUND_TRIPS)]
            assert all(follower.is_active() for follower in followers)
        time.sleep(3)
        without += [milliseconds(round_trip) for _ in range(ROUND_TRIPS)]
    log.cancel()
    results.record(f"A round trip beside {FOLLOWERS:,} followers", with_them, "beside none", without, most=2)
    results.record("The scheduler's memory", after, "beside none", before, "MiB")
