import os
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TORPOR_BUILD", ROOT / "build"))
# Only this build has failpoints.
IS_SANITIZED = BUILD.name == "sanitized"
# Nothing is timed by it: it only keeps a broken test from hanging.
PATIENCE_S = 60


def until(condition, what="the condition"):
    """Waits for a true value, and returns it."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting for {what}"
        time.sleep(0.02)
    return value
