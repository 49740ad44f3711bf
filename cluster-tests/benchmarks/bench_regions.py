"""What another region costs a call, and what a move costs a runner."""
from datetime import datetime

import pytest

from harness.measuring.talk import FILL, create, replies_during
from harness.measuring.timing import milliseconds
from harness.measuring.workload import run

pytestmark = pytest.mark.cluster(regions="a,b", nodes=1)
CALLS, EXECS, MOVES = 1000, 100, 5


def test_forwarded(cluster, regions, api, pb, results):
    """takes turns between a runner in each of two regions, {CALLS:,} times, or {EXECS} for `Exec`. The
    regions are on loopback, and share the cores and one disk. A message has 1 KiB, and the command is
    `true`."""
    a, b = regions
    a.example("echo")
    a.ok("create", "far", "--template", "echo", "--region", "b")
    calls = {"GetRunner": (CALLS, lambda name: api.GetRunner(pb.GetRunnerRequest(name=name))),
             "Send": (CALLS, lambda name: api.Send(pb.SendRequest(name=name, data=b"x" * 1024))),
             "Exec": (EXECS, lambda name: run(api, pb, name, "true"))}
    for title, (count, call) in calls.items():
        far, near = zip(*((milliseconds(call, "far"), milliseconds(call, "echo")) for _ in range(count + 5)))
        results.record(f"`{title}`, forwarded", list(far[5:]), "local", list(near[5:]), most=2)


def test_move(cluster, regions, api, pb, results):
    """sends messages as `drain` does while the runner moves between such regions, {MOVES} times. On a slow
    disk the longest reply can come during the copy, while the runner still runs: the disk that etcd syncs to
    also takes the 560 MiB three times."""
    pauses, longest = {FILL: [], "true": []}, {FILL: [], "true": []}
    for _ in range(MOVES):
        for script in pauses:
            create(cluster, api, pb, "r", script)
            replies = replies_during(api, pb, "r", lambda: cluster.ok("move", "r", "--region", "b"))
            arrival = [event for event in regions[1].rows("events") if event["kind"] == "moved_in"][-1]
            arrived = datetime.fromisoformat(arrival["time"]).timestamp()
            pauses[script].append(next(taken for came, taken in replies if came > arrived))
            longest[script].append(max(taken for _, taken in replies))
            cluster.ok("delete", "b/r")
    for title, samples in ("The reply that waits for the handover", pauses), ("The longest reply", longest):
        results.record(f"{title}, with 560 MiB on disk", samples[FILL], "an empty disk", samples["true"],
                       most=2)
