"""What another region costs a call, and what a move costs a runner."""
import pytest

from harness.talk import FILL, create, longest_reply
from harness.timing import milliseconds, report
from harness.workload import run

pytestmark = pytest.mark.cluster(regions="a,b", nodes=1)
CALLS, EXECS, MOVES = 1000, 100, 7


def test_forwarded(cluster, regions, api, pb):
    a, b = regions
    a.example("echo")
    a.ok("create", "far", "--template", "echo", "--region", "b")
    calls = {"GetRunner": (CALLS, lambda name: api.GetRunner(pb.GetRunnerRequest(name=name))),
             "Send": (CALLS, lambda name: api.Send(pb.SendRequest(name=name, data=b"x" * 1024))),
             "Exec": (EXECS, lambda name: run(api, pb, name, "true"))}
    for title, (count, call) in calls.items():
        far, near = zip(*((milliseconds(call, "far"), milliseconds(call, "echo")) for _ in range(count + 5)))
        report(f"{title}, forwarded", far[5:], "served by the scheduler that is called", near[5:], most=2)


def test_move(cluster, regions, api, pb):
    pauses = {FILL: [], "true": []}
    for _ in range(MOVES):
        for script, samples in pauses.items():
            create(cluster, api, pb, "r", script)
            samples.append(longest_reply(api, pb, "r", lambda: cluster.ok("move", "r", "--region", "b")))
            cluster.ok("delete", "b/r")
    report("the longest reply during a move, with 560 MiB", pauses[FILL], "with an empty disk",
           pauses["true"], most=2)
