import os
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TORPOR_BUILD", ROOT / "build"))
DEBIAN_IMAGE = ROOT / "build/debian.tar"
# Only this build has failpoints.
IS_SANITIZED = BUILD.name == "sanitized"
# Nothing is timed by it: it only keeps a broken test from hanging.
PATIENCE_S = 60


def until(condition, what="the condition"):
    """Waits for a true value, and returns it."""
    start = time.monotonic()
    while not (value := condition()):
        assert time.monotonic() < start + PATIENCE_S, f"still waiting for {what}"
        time.sleep(min(0.02 + (time.monotonic() - start) / 4, 0.25))  # A look may cost a run of the CLI.
    return value
