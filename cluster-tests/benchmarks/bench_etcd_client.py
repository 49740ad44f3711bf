"""The scheduler's etcd client on libcurl, beside that of the first release, which used gRPC's own library."""
import contextlib
import time
from pathlib import Path

import pytest

from benchmarks.bench_turns import PAYLOAD, released, time_turns

ROUND_TRIPS, QUIET_S, WATCH_S = 2000, 15, 120

__all__ = ["released"]


def cpu_ms(pid):
    """Sums the threads' schedstat, because clock ticks are too coarse for an idle daemon."""
    total_ns = 0
    for path in Path(f"/proc/{pid}/task").glob("*/schedstat"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            total_ns += int(path.read_text().split()[0])
    return total_ns / 1e6


@pytest.mark.cluster(nodes=1)
def test_etcd_client(cluster, released, generated, results):
    """runs two clusters side by side, of which the second is the first release. It first measures the CPU
    time of each idle scheduler, with one node and no runner, over {WATCH_S} s. It then sends 1 KiB to the C
    example in each cluster in turn, {ROUND_TRIPS:,} times, and waits for the `done` on a followed log."""
    clusters = [cluster, released]
    pids = [each.members()["scheduler-1"]["pid"] for each in clusters]
    time.sleep(QUIET_S)
    before = [cpu_ms(pid) for pid in pids]
    time.sleep(WATCH_S)
    ours, theirs = [(cpu_ms(pid) - start) / WATCH_S for pid, start in zip(pids, before)]
    results.record("CPU of an idle scheduler", ours, "the first release", theirs, "ms a second", most=1.1)

    for each in clusters:
        each.example("echo")
    ours, theirs = time_turns(clusters, "echo", PAYLOAD, ROUND_TRIPS, generated)
    results.record("A durable round trip", ours, "the first release", theirs, most=1.1)
