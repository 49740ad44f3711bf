"""A runner answers, hibernates, and wakes on another node with its disk and state."""
import json
from pathlib import Path

from narration import check, step, torpor

FINGERPRINT = "git fsck --strict && git log --format=%H && sha256sum notes/* && ls -i notes"


def about_runner(field: str) -> str:
    return str(json.loads(torpor("get", "scribe", "--json", show=False))[field])


def fingerprint() -> str:
    return torpor("exec", "scribe", "--", "sh", "-c", FINGERPRINT, show=False)


def show(folder: str) -> None:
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
    with step("Keep a snapshot, and fork the runner: the two share what is stored, and go their own ways"):
        snapshot = torpor("snapshot", "create", "scribe")
        torpor("fork", "scribe", "twin")
        check("the fork goes on from the same state", torpor("send", "twin", "try another way", "--wait"),
              "notes: 4, words: 12")
    with step("Wreck the first one's files, and rewind it"):
        torpor("exec", "scribe", "--", "rm", "-r", "notes", ".git")
        torpor("rewind", "scribe", snapshot)
        check("its history is back, without the fork's note",
              torpor("exec", "scribe", "--", "git", "log", "--format=%s"), history)
