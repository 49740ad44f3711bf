"""Either side of a move is killed at each step, and the link is cut. It needs the sanitized build."""
import pytest
import yaml

from harness import until
from harness.regions import await_link, link_cut, record

pytestmark = pytest.mark.cluster(regions="a,b", nodes=1)
SOURCE_STEPS = ["move-wished", "move-copied", "move-leaving", "move-locked", "move-answered"]
TARGET_STEPS = ["move-copying", "move-accepting", "move-accepted"]


def crash(source, target, step):
    """Returns the scheduler that has died there."""
    source.failpoints.mkdir(exist_ok=True)
    (source.failpoints / step).touch()
    command = source.spawn("move", "r", "--region", target.name)
    until(lambda: not (source.failpoints / step).exists(), step)
    command.kill()
    return f"{(source if step in SOURCE_STEPS else target).name}-scheduler-1"


def owners(pb, *clients):
    return [client.name for client in clients
            if (runner := record(client, "r")) and runner.state != pb.RUNNER_STATE_MOVING]


@pytest.mark.parametrize("steps", [SOURCE_STEPS, TARGET_STEPS], ids=["source", "target"])
def test_there_is_never_a_second_owner_and_the_move_ends_with_the_link_back(cluster, regions, pb, steps):
    source, target = regions
    source.puppet("r")
    for client in regions:
        client.create(f"in-{client.name}")
    for number, step in enumerate(steps):
        source.ask("r", f"open('steps', 'a').write('{step} '); reply('{step}')")
        victim = crash(source, target, step)
        with link_cut(cluster):
            cluster.restart(victim)
            for client in regions:
                assert client.sh(f"in-{client.name}", "echo served") == "served"
            if step in ("move-wished", "move-copying", "move-copied"):
                assert source.sh("r", "echo served") == "served" and owners(pb, *regions) == [source.name]
            else:
                source.await_state("r", "moving")
                assert owners(pb, *regions) == [target.name] * (step in ("move-accepted", "move-answered"))
        until(lambda: len(owners(pb, target, source)) > 1 or not record(source, "r"), "the move to end")
        assert owners(pb, *regions) == [target.name]
        await_link(*regions)
        assert source.sh("r", "cat steps").split() == steps[:number + 1] == source.data("r", "output")
        assert source.system_events("r") == []
        source, target = target, source


def test_a_handover_to_a_region_that_is_gone_for_good_is_taken_back_by_force(cluster, regions):
    a, b = regions
    a.create("r")
    a.sh("r", "echo kept >note")
    cluster.kill(crash(a, b, "move-accepting"))
    assert "first take it out of the peers" in a.refused("move", "r", "--region", "a", "--force")
    peers = yaml.safe_load((cluster.folder / "a-scheduler-1/config.yaml").read_text())["peers"]
    cluster.restart("a-scheduler-1", peers=[])
    assert "is moving to region b" in a.refused("exec", "r", "--", "true")
    a.ok("move", "r", "--region", "a", "--force")
    assert a.sh("r", "cat note") == "kept"
    cluster.restart("a-scheduler-1", peers=peers)
    cluster.start("b-scheduler-1")
    until(lambda: not record(b, "r"), "the copy to go")
