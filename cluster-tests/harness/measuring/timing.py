"""What the benchmarks share."""
import json
import os
import shutil
import statistics
import subprocess
import time


def milliseconds(action, *arguments):
    start = time.perf_counter()
    action(*arguments)
    return (time.perf_counter() - start) * 1000


def p99(values):
    return statistics.quantiles(values, n=100, method="inclusive")[98]


def configure_runc(folder, *command):
    """runc's default config, on a root that has only /bin/true and /bin/sleep. Returns how to call runc."""
    (folder / "rootfs/bin").mkdir(parents=True)
    for name in "true", "sleep":
        shutil.copy(shutil.which("busybox"), folder / "rootfs/bin" / name)
    subprocess.run(["runc", "spec"], cwd=folder, check=True)
    config = json.loads((folder / "config.json").read_text())
    config["process"].update(args=command, terminal=False)
    # This machine's limits may not be raised. A relative path puts the cgroup below ours.
    del config["process"]["rlimits"]
    config["linux"]["cgroupsPath"] = f"torpor-bench-{os.getpid()}-{folder.name}"
    (folder / "config.json").write_text(json.dumps(config))
    return lambda *words: subprocess.run(["runc", "--root", folder / "state", *words],
                                         stdin=subprocess.DEVNULL, check=True)


def make_runc(folder):
    """Returns a function that runs /bin/true in a new container."""
    runc = configure_runc(folder, "/bin/true")
    return lambda: runc("run", "--bundle", folder, "bench")
