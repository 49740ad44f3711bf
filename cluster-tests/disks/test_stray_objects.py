"""A call that is repeated or refused leaves nothing in the store."""
import os

import grpc
import pytest

from harness import until
from harness.clients import stubs
from harness.measuring.crowd import each

LARGE = b"#" + os.urandom(50 * 1024).hex().encode()
pytestmark = pytest.mark.cluster(nodes=1)


def blobs(cluster):
    return [path for path in cluster.stored("logs") if path.suffix == ".blob"]


@pytest.fixture
def busy(cluster):
    """A runner that keeps its first input until the file `go` is there."""
    cluster.puppet("busy", idle={"freeze": "never"})
    cluster.ok("send", "busy", "wait_for('go')")


def test_a_repeated_send_or_timer_stores_one_blob(cluster, api, pb, busy):
    sent = [api.Send(pb.SendRequest(name="busy", data=LARGE, idempotency_key="k")) for _ in range(200)]
    assert [response.duplicate for response in sent] == [False] + [True] * 199
    with pytest.raises(grpc.RpcError, match="other data"):
        api.Send(pb.SendRequest(name="busy", data=LARGE + b"!", idempotency_key="k"))
    assert len(blobs(cluster)) == 1
    timer = pb.CreateTimerRequest(name="busy", data=LARGE, after_ms=3600000, idempotency_key="k")
    [number] = {api.CreateTimer(timer).id for _ in range(20)}
    assert len(blobs(cluster)) == 2
    api.DeleteTimer(pb.DeleteTimerRequest(name="busy", id=number))
    until(lambda: len(blobs(cluster)) == 1, "the timer's blob to go")


@pytest.mark.cluster(nodes=1, schedulers=2)
def test_a_send_that_loses_to_another_scheduler_leaves_no_blob(cluster, pb, generated, busy):
    apis = [generated[1].TorporStub(stubs.open_channel(cluster, i)) for i in range(2)]
    each(lambda i: apis[i % 2].Send(pb.SendRequest(name="busy", data=LARGE, idempotency_key=str(i // 2))),
         range(40))
    until(lambda: len(blobs(cluster)) == 20, "one blob for each input")
    cluster.sh("busy", "touch go")
    cluster.await_idle("busy")
    assert cluster.data("busy", "input")[1:] == [LARGE.decode()] * 20


def test_a_blob_goes_though_its_input_was_sealed_before_it_ended(cluster):
    cluster.restart("scheduler-1", seal_age="500ms")
    cluster.puppet("a", idle={"freeze": "never"})
    script = b"announce('begun'); wait_for('go') " + LARGE
    cluster.ok("send", "a", stdin=script)
    until(lambda: len(cluster.stored("logs")) > 1, "a segment")
    assert len(blobs(cluster)) == 1
    cluster.sh("a", "touch go")
    until(lambda: not blobs(cluster), "the blob to go")
    assert cluster.data("a", "input") == [script.decode()]


def test_the_collector_takes_a_blob_that_nothing_names(cluster, api, pb, busy):
    api.Send(pb.SendRequest(name="busy", data=LARGE))
    api.CreateTimer(pb.CreateTimerRequest(name="busy", data=LARGE, after_ms=3600000))
    named = set(blobs(cluster))
    first = min(named)
    first.with_name("0" * 24 + ".blob").write_bytes(first.read_bytes())
    cluster.ok("store", "gc")
    assert set(blobs(cluster)) == named and len(named) == 2
    cluster.sh("busy", "touch go")
    cluster.await_idle("busy")
