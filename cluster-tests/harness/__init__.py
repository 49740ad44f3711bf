import os
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TORPOR_BUILD", ROOT / "build"))
# Nothing is timed by it: it only keeps a broken test from hanging.
PATIENCE_S = 60


def until(condition, what="the condition"):
    """Waits for a true value, and returns it."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting for {what}"
        time.sleep(0.02)
    return value


def print_ratio(ratio, least=0, most=float("inf")):
    """For benchmarks. A missed target is reported, and fails nothing."""
    target = f"at least {least}" if least else f"at most {most}"
    print(f"ratio {ratio:.2f}; the target of {target} is {'met' if least <= ratio <= most else 'MISSED'}")
