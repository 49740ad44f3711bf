"""The main job, on a local cluster: a runner answers, hibernates, and wakes on another node with its disk and
state. Run it with `sudo ./dev demo`."""
import argparse
import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent
BIN = Path(os.environ.get("TORPOR_BUILD", EXAMPLES.parent / "build")) / "bin"
FINGERPRINT = "git fsck --strict && git log --format=%H && sha256sum notes/* && ls -i notes"


class Failed(Exception):
    pass


def torpor(*words: str, show: bool = True) -> str:
    if show:
        print(f"   $ torpor {shlex.join(words)}")
    result = subprocess.run([str(BIN / "torpor"), *words], capture_output=True, text=True,
                            cwd=EXAMPLES.parent)
    if result.returncode:
        raise Failed(result.stderr.strip())
    for line in result.stdout.splitlines() if show else []:
        print(f"   {line}")
    return result.stdout.strip()


def about_runner(field: str) -> str:
    return str(json.loads(torpor("get", "scribe", "--json", show=False))[field])


def fingerprint() -> str:
    return torpor("exec", "scribe", "--", "sh", "-c", FINGERPRINT, show=False)


def check(claim: str, found: object, expected: object) -> None:
    if found != expected:
        raise Failed(f"it is not true that {claim}: found {found!r}, expected {expected!r}")
    print(f"   checked: {claim}")


@contextlib.contextmanager
def step(title: str) -> Iterator[None]:
    print(f"\n== {title}")
    start = time.monotonic()
    yield
    print(f"   ({(time.monotonic() - start) * 1000:.0f} ms)", flush=True)


def main_job(folder: str) -> None:
    with step("Start etcd, a scheduler and two node agents"):
        torpor("local", "up", "--dir", folder, show=False)
        torpor("node", "list")
    with step("Push the example runner, and make a template of it"):
        torpor("code", "push", "tally", "examples/tally")
        torpor("template", "apply", "examples/tally/template.yaml")
    with step("Create a runner"):
        torpor("create", "scribe", "--template", "tally")
    with step("Send it work: it commits each note to git, and keeps a tally in its state"):
        torpor("send", "scribe", "buy more coffee", "--wait")
        check("it has counted both notes", torpor("send", "scribe", "fix the flaky test", "--wait"),
              "notes: 2, words: 7")
    first_node, before = about_runner("node"), fingerprint()
    with step("Hibernate it: its processes end, and its disk goes to the object store"):
        torpor("hibernate", "scribe")
        check("it is hibernated", about_runner("state"), "hibernated")
    with step(f"Destroy {first_node}, where it ran, with all of that node's disks"):
        torpor("local", "destroy", first_node, "--dir", folder)
        check("the node's data is gone", Path(folder, first_node, "state").exists(), False)
    with step("Send again: that wakes it"):
        check("the tally goes on", torpor("send", "scribe", "ship it", "--wait"), "notes: 3, words: 9")
    with step("Look at what woke"):
        torpor("list")
        check("it runs on the other node", {first_node, about_runner("node")}, {"node-1", "node-2"})
        history = torpor("exec", "scribe", "--", "git", "log", "--format=%s")
        check("git has all three notes", history.splitlines(), ["Add note 3", "Add note 2", "Add note 1"])
        check("every earlier commit, file and inode number is the same",
              set(before.splitlines()) - set(fingerprint().splitlines()), set())


def print_next_steps(folder: str) -> None:
    print(f"""
The cluster is still up. To go on:

   export PATH={shlex.quote(str(BIN))}:$PATH TORPOR_CONFIG={shlex.quote(folder)}/client.yaml
   torpor send scribe "one more note" --wait
   torpor log scribe
   torpor exec scribe -- cat notes/1.txt
   torpor --help

To end it:

   sudo {shlex.quote(str(BIN))}/torpor local down --dir {shlex.quote(folder)}
   sudo rm -r {shlex.quote(folder)}""")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__)
    parser.add_argument("--keep", action="store_true", help="leave the cluster up")
    keep = parser.parse_args().keep
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    folder = tempfile.mkdtemp(prefix="torpor-demo-", dir=os.environ.get("TMPDIR", "/var/tmp"))
    os.chmod(folder, 0o755)
    os.environ["TORPOR_CONFIG"] = f"{folder}/client.yaml"
    kept = False
    try:
        main_job(folder)
        kept = keep
    finally:
        if not kept:
            if Path(folder, "etcd-1", "port").exists():
                torpor("local", "down", "--dir", folder, show=False)
            shutil.rmtree(folder)
    if kept:
        print_next_steps(folder)
    else:
        print("\nAll checks passed, and the cluster is gone. `sudo ./dev demo --keep` leaves it up.")


if __name__ == "__main__":
    try:
        main()
    except Failed as failure:
        sys.exit(f"\nThe demo has failed: {failure}")
