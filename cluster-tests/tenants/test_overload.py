"""A tenant that takes all it can leaves room for the others, and for the nodes."""
import threading

import grpc
import pytest

from harness import ROOT, until
from harness.clients import stubs
from harness.servers.etcd import Etcd
from harness.servers.images import import_root

pytestmark = pytest.mark.cluster(nodes=1)


def test_open_calls_are_refused_to_the_tenant_that_has_most(cluster, pb, generated):
    cluster.restart("scheduler-1", max_open_calls=256)
    greedy = cluster.tenant("greedy")
    greedy.create("r")
    with stubs.open_channel(cluster, token=greedy.token) as channel:
        api, followers = generated[1].TorporStub(channel), []
        with pytest.raises(grpc.RpcError) as refusal:
            for _ in range(256):
                followers.append(api.ReadLog(pb.ReadLogRequest(name="r", follow=True)))
                next(followers[-1])
        assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert "224 of them are tenant greedy's" in refusal.value.details()
        cluster.puppet("r")
        assert cluster.ask("r", "reply('served')") == "served"
        followers[0].cancel()
        until(lambda: greedy.run("get", "r").returncode == 0, "room for a call")


@pytest.mark.parametrize("method, count, refusal", [
    ("GetRunner", 224, "224 of them are tenant greedy's"), ("JoinNode", 200, "200 open calls with no token")])
def test_a_call_counts_before_its_request_has_come(cluster, method, count, refusal):
    cluster.restart("scheduler-1", max_open_calls=256)
    is_over = threading.Event()

    def stall():
        is_over.wait()
        yield b""

    with stubs.open_channel(cluster, token=cluster.tenant("greedy").token) as channel:
        call = channel.stream_unary(f"/torpor.v1.Torpor/{method}")
        calls = [call.future(stall()) for _ in range(count + 1)]
        try:
            until(lambda: any(call.done() for call in calls), "a refusal")
            cluster.ok("template", "list")
            refused, = [call for call in calls if call.done()]
            assert refusal in refused.details()
        finally:
            is_over.set()
        for stalled in calls:
            stalled.exception()
        with pytest.raises(grpc.RpcError) as served:
            call(iter([b""]))
        assert refusal not in served.value.details()


def test_stalled_pushes_and_imports_leave_another_tenant_a_turn(cluster, pb, generated):
    is_over = threading.Event()

    def stall(first):
        yield first
        is_over.wait()

    with stubs.open_channel(cluster, token=cluster.tenant("greedy").token) as channel:
        api = generated[1].TorporStub(channel)
        calls = [call for _ in range(6) for call in (
            api.PushCode.future(stall(pb.PushCodeRequest(name="c"))),
            api.ImportImage.future(stall(pb.ImportImageRequest(name="i"))))]
        try:
            until(lambda: len(Etcd(cluster).pairs("torpor/imports/greedy/")) >= 3, "the imports to begin")
            assert cluster.ok("code", "push", "tally", ROOT / "examples/tally") == "tally@1\n"
            import_root(cluster, "small")
            assert not any(call.done() for call in calls)
        finally:
            is_over.set()
