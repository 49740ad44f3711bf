"""A runner in Python. It commits each input as a note to a git repository in /workspace, and keeps a tally
of notes and words as its state.

    torpor code push tally examples/tally
    torpor template apply examples/tally/template.yaml
"""
import base64
import json
import os
import socket
import subprocess
from pathlib import Path
from typing import Any

Line = dict[str, Any]
NOTES = Path("/workspace/notes")


def git(*arguments: str) -> str:
    identity = ["-c", "user.name=tally", "-c", "user.email=tally@example.invalid"]
    return subprocess.run(["git", *identity, *arguments], check=True, stdout=subprocess.PIPE,
                          text=True).stdout


def commit_note(number: int, note: bytes) -> None:
    """An input comes again if the process dies before acknowledging it, so doing this twice is harmless."""
    Path("/workspace/.git/index.lock").unlink(missing_ok=True)
    NOTES.mkdir(exist_ok=True)
    (NOTES / f"{number}.txt").write_bytes(note + b"\n")
    git("init", "--quiet", "--initial-branch=main")
    git("add", str(NOTES))
    if git("diff", "--cached", "--name-only"):
        git("commit", "--quiet", "--message", f"Add note {number}")


class Tally:
    def __init__(self) -> None:
        self.notes = 0
        self.words = 0

    def apply(self, event: Line) -> None:
        """All changes of state go through here, both during replay and for new inputs."""
        data = json.loads(event["data"])
        if event["kind"] == "checkpoint":
            self.notes, self.words = data["notes"], data["words"]
        else:
            self.notes += 1
            self.words += data["words"]

    def handle(self, line: Line) -> Line:
        note = line["data"].encode() if "data" in line else base64.b64decode(line["data_b64"])
        try:
            commit_note(line["input"], note)
        except (OSError, subprocess.CalledProcessError) as error:
            return {"type": "commit", "ack": line["input"], "error": f"the note was not committed: {error}"}
        delta = {"kind": "delta", "data": json.dumps({"words": len(note.split())})}
        self.apply(delta)
        output = {"kind": "output", "data": f"notes: {self.notes}, words: {self.words}"}
        return {"type": "commit", "ack": line["input"], "events": [delta, output]}

    def checkpoint(self) -> Line:
        state = json.dumps({"notes": self.notes, "words": self.words})
        return {"type": "commit", "events": [{"kind": "checkpoint", "data": state}]}


def main() -> None:
    torpor = socket.socket(socket.AF_UNIX)
    torpor.connect(os.environ["TORPOR_SOCKET"])

    def say(line: Line) -> None:
        torpor.sendall(json.dumps(line).encode() + b"\n")

    tally = Tally()
    for line in map(json.loads, torpor.makefile("rb")):
        if line["type"] == "replay":
            tally.apply(line)
        elif line["type"] == "live":
            say({"type": "ready"})
        elif line["type"] == "input":
            say(tally.handle(line))
        elif line["type"] == "suspend":
            say(tally.checkpoint())
            say({"type": "suspended"})


if __name__ == "__main__":
    main()
