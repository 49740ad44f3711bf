"""Replacing code."""
import concurrent.futures
import shutil
import time

from harness import BUILD
from harness.measuring.timing import make_runc, milliseconds, p99

SWAPS, WARM_UP = 100, 4
# Longer than the snapshot that follows a swap takes to begin and end.
GAP_S = 0.4
AWAKE, FEW, MANY, ROLLOUTS = 20, 10, 2000, 20


def push_versions(cluster, folder):
    """Two of the C example, as echo@1 and echo@2."""
    cluster.example("echo")
    shutil.copytree(BUILD / "examples/echo", folder / "echo")
    (folder / "echo/second").touch()
    cluster.ok("code", "push", "echo", folder / "echo")


def test_swap(cluster, api, pb, folder, results):
    """calls `SwapRunner` on the C example, sends a message and waits for its `output`, {SWAPS} times. The
    template has no `check` and no `purge`. Most of the time goes to six etcd transactions and the start of
    the new process. The baseline is that of `create`."""
    push_versions(cluster, folder)
    runc = make_runc(folder / "runc")
    log = api.ReadLog(pb.ReadLogRequest(name="echo", follow=True, kinds=[pb.EVENT_KIND_OUTPUT]))
    replies = (event.data for response in log for event in response.events)

    def swap_and_ask(code):
        assert api.SwapRunner(pb.SwapRunnerRequest(name="echo", code=code)).code == code
        api.Send(pb.SendRequest(name="echo", data=code.encode()))
        assert next(replies) == code.encode()

    ours, theirs = [], []
    for i in range(WARM_UP + SWAPS):
        time.sleep(0.1)
        ours.append(milliseconds(swap_and_ask, f"echo@{2 - i % 2}"))
        time.sleep(GAP_S)
        theirs.append(milliseconds(runc))
    log.cancel()
    ours, theirs = ours[WARM_UP:], theirs[WARM_UP:]
    results.record("Swap, to the next reply", ours, "`runc run`", theirs, most=1)
    results.record("The same, p99", p99(ours), "`runc run`", p99(theirs))


def test_rollout(cluster, api, pb, folder, results):
    """takes turns between two templates that differ only in their hibernated runners, {ROLLOUTS} times
    each."""
    push_versions(cluster, folder)
    sleepers = {"few": FEW, "many": MANY}

    def create(template, number):
        name = f"{template}-{number}"
        api.CreateRunnerInstance(pb.CreateRunnerInstanceRequest(name=name, template=template))
        if number >= AWAKE:
            api.HibernateRunner(pb.HibernateRunnerRequest(name=name))
        return name

    def roll_out(template, code):
        rollout = api.StartRollout(pb.StartRolloutRequest(template=template, code=code))
        while not rollout.end_time_us:
            time.sleep(0.01)
            rollout = api.GetRollout(pb.GetRolloutRequest(template=template))
        assert (rollout.state, rollout.swapped) == (pb.ROLLOUT_STATE_COMPLETE, AWAKE)

    samples, names = {template: [] for template in sleepers}, []
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for template, count in sleepers.items():
            cluster.apply(name=template, code="echo@1", command=["/opt/runner/echo-runner"],
                          resources={"disk": "32MiB"}, idle={"hibernate": "never"})
            names += pool.map(create, [template] * (AWAKE + count), range(AWAKE + count))
        for i in range(WARM_UP + ROLLOUTS):
            for template in sleepers:
                time.sleep(2 * GAP_S)
                samples[template].append(milliseconds(roll_out, template, f"echo@{2 - i % 2}"))
        list(pool.map(lambda name: api.DeleteRunnerInstance(pb.DeleteRunnerInstanceRequest(name=name)),
                      names))
    results.record(f"Rollout to {AWAKE} runners, beside {MANY:,} hibernated", samples["many"][WARM_UP:],
                   f"beside {FEW}", samples["few"][WARM_UP:], most=1.1)
