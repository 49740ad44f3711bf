"""What a tenant's quota costs it."""
import time

import pytest
import yaml

from harness.measuring.crowd import crowd, each
from harness.measuring.timing import milliseconds

QUOTA, RESTLESS, CREATES, ROUNDS = 5000, 250, 30, 5


@pytest.mark.cluster(nodes=1)
def test_awake_quota(cluster, api, pb, results):
    """creates {CREATES} runners, in turn and then at once, {ROUNDS} times with an awake quota of {QUOTA:,}
    and with none. Meanwhile {RESTLESS} runners of the same tenant freeze, and are thawed by their timers."""
    cluster.example("echo")
    cluster.apply(name="restless", code="echo", command=["/opt/runner/echo-runner"], idle={"freeze": "100ms"},
                  resources={"memory": "16MiB", "disk": "32MiB"})
    names = [f"r{i}" for i in range(CREATES)]

    def create(name):
        api.CreateRunnerInstance(pb.CreateRunnerInstanceRequest(name=name))

    def time_creates(quota, at_once):
        cluster.ok("tenant", "apply", "-", stdin=yaml.safe_dump({"name": "default", "quota": quota}).encode())
        time.sleep(0.5)
        elapsed = milliseconds(each, create, names, at_once)
        each(lambda name: api.DeleteRunnerInstance(pb.DeleteRunnerInstanceRequest(name=name)), names)
        return elapsed

    with crowd(api, pb, "restless", RESTLESS) as restless:
        for name in restless:
            api.CreateTimer(pb.CreateTimerRequest(name=name, data=b"tick", every_ms=3000))
            time.sleep(3 / RESTLESS)
        for manner, at_once in ("in turn", 1), ("at once", CREATES):
            limited, free = zip(*((time_creates({"awake": {"runners": QUOTA}}, at_once),
                                   time_creates({}, at_once)) for _ in range(ROUNDS)))
            results.record(f"{CREATES} creates {manner}, under an awake quota", list(limited),
                           "with no quota", list(free), most=1.5)
        assert cluster.metric("scheduler-1", "torpor_lifecycle_events_total", kind="thawed") > RESTLESS
