"""Shows Torpor on a local cluster, in namespaces with no route out. Run it with `sudo ./dev demo`."""
import argparse
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import bridge
import hibernation
import swap
from narration import BIN, ROOT, Failed, step, torpor

# The folder, for the copy of this program that runs in the namespaces.
INSIDE = "TORPOR_DEMO_INSIDE"


def perform(folder: str) -> None:
    bridge.start_model(folder)
    try:
        with step("Start etcd, a scheduler and two node agents"):
            torpor("local", "up", "--dir", folder, "--allow-private", bridge.ADDRESS, show=False)
            torpor("node", "list")
        hibernation.show(folder)
        swap.show()
        bridge.show()
    finally:
        if Path(folder, "etcd-1", "port").exists():
            torpor("local", "down", "--dir", folder, show=False)


def perform_in_namespaces(folder: str) -> bool:
    """Runs the demo in its own session, so that it gets only one stop signal and can then clean up."""
    with subprocess.Popen([ROOT / "cluster-tests/isolated.sh", sys.executable, __file__],
                          env={**os.environ, INSIDE: folder}, start_new_session=True) as inside:
        try:
            return inside.wait() == 0
        except KeyboardInterrupt:
            inside.terminate()
            inside.wait()
            return False


def print_next_steps(folder: str) -> None:
    print(f"""
The cluster is up again, on this machine's loopback. To go on:

   export PATH={shlex.quote(str(BIN))}:$PATH TORPOR_CONFIG={shlex.quote(folder)}/client.yaml
   torpor send scribe "one more note" --wait
   torpor log scribe
   torpor exec scribe -- cat notes/1.txt
   torpor egress scribe --allow pypi.org
   torpor audit --follow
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
    if INSIDE in os.environ:
        return perform(os.environ[INSIDE])
    folder = tempfile.mkdtemp(prefix="torpor-demo-", dir=os.environ.get("TMPDIR", "/var/tmp"))
    os.chmod(folder, 0o755)
    os.environ["TORPOR_CONFIG"] = f"{folder}/client.yaml"
    passed = perform_in_namespaces(folder)
    if passed and keep:
        torpor("local", "up", "--dir", folder, show=False)
        return print_next_steps(folder)
    shutil.rmtree(folder)
    if not passed:
        sys.exit(1)
    print("\nAll checks passed, and the cluster is gone. `sudo ./dev demo --keep` leaves it up.")


if __name__ == "__main__":
    try:
        main()
    except Failed as failure:
        sys.exit(f"\nThe demo has failed: {failure}")
    except KeyboardInterrupt:
        sys.exit("\nThe demo has been stopped.")
