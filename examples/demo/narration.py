"""Runs the CLI, and says what is done and what has been checked."""
import contextlib
import os
import shlex
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("TORPOR_BUILD", ROOT / "build")) / "bin"


class Failed(Exception):
    pass


def torpor(*words: str, stdin: str = "", show: bool = True, fails: bool = False) -> str:
    if show:
        print(f"   $ torpor {shlex.join(words)}")
    result = subprocess.run([str(BIN / "torpor"), *words], input=stdin, capture_output=True, text=True,
                            cwd=ROOT)
    if bool(result.returncode) != fails:
        raise Failed(result.stderr.strip() or f"torpor {shlex.join(words)} should have failed")
    for line in (result.stderr if fails else result.stdout).splitlines() if show else []:
        print(f"   {line}")
    return result.stdout.strip()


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
