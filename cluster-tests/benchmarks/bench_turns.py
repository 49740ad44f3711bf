"""What it costs that a turn ends together with the files that it has changed."""
import contextlib

import pytest

from harness.clients import stubs
from harness.measuring.timing import milliseconds
from harness.upgrade import MixedCluster, read_releases

TURNS, WRITING_TURNS, WARM_UP = 2000, 200, 5
PAYLOAD = b"x" * 1024
WRITE = b"open('file', 'wb').write(os.urandom(1024)); reply('ok')"


@pytest.fixture
def released(folder):
    """A cluster of the first release, which took no snapshot at the end of a turn."""
    cluster = MixedCluster(folder / "released").with_programs(read_releases()[0].bin)
    cluster.local("up", "--nodes=1")
    yield cluster
    cluster.close(lambda name, log: None)


@contextlib.contextmanager
def talking(cluster, name, generated):
    """Yields a function that sends to the runner, and waits for the end of its turn."""
    pb, services = generated
    with stubs.open_channel(cluster) as channel:
        api = services.TorporStub(channel)
        log = api.ReadLog(pb.ReadLogRequest(name=name, follow=True, kinds=[pb.EVENT_KIND_DONE]))
        ends = (event for response in log for event in response.events)

        def take_turn(data):
            api.Send(pb.SendRequest(name=name, data=data))
            assert b"handled" in next(ends).data

        yield take_turn
        log.cancel()


def time_turns(clusters, name, data, count, generated):
    with contextlib.ExitStack() as undo:
        talks = [undo.enter_context(talking(cluster, name, generated)) for cluster in clusters]
        rounds = [[milliseconds(take_turn, data) for take_turn in talks] for _ in range(WARM_UP + count)]
    return [list(samples) for samples in zip(*rounds[WARM_UP:])]


@pytest.mark.cluster(nodes=1)
def test_turn_snapshot(cluster, released, generated, results):
    """sends to a runner and waits for the `done` on a followed log. The baseline is a second cluster, of the
    first release, which took no snapshot at the end of a turn. The C example changes no file, {TURNS:,}
    times. A Python runner rewrites one file of 1 KiB, {WRITING_TURNS} times."""
    def snapshots():
        return cluster.metric("node-1", "torpor_node_snapshots_total")

    for each in cluster, released:
        each.example("echo")
        each.puppet("writer")
    ours, theirs = time_turns([cluster, released], "echo", PAYLOAD, TURNS, generated)
    results.record("A turn that changes no file", ours, "the first release", theirs, most=1.1)
    before = snapshots()
    assert before < WARM_UP
    ours, theirs = time_turns([cluster, released], "writer", WRITE, WRITING_TURNS, generated)
    assert snapshots() - before >= WRITING_TURNS
    results.record("A turn that changes one file, with its snapshot", ours, "the first release", theirs)
