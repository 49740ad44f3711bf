"""A runner's code is replaced while messages keep coming."""
import concurrent.futures
import json
import tempfile
from pathlib import Path

from narration import ROOT, check, step, torpor

MOST_MESSAGES = 200


def push_edited(old: str, new: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "main.py").write_text((ROOT / "examples/tally/main.py").read_text().replace(old, new))
        return torpor("code", "push", "tally", folder)


def send_during_swap(code: str) -> int:
    """Returns the number of messages. At least one comes before the swap, and one after it."""
    torpor("send", "clerk", "note", "--wait", show=False)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        swap = pool.submit(torpor, "swap", "clerk", code)
        count = 1
        while not swap.done() and count < MOST_MESSAGES:
            count = int(torpor("send", "clerk", "note", show=False))
        swap.result()
    torpor("send", "clerk", "note", "--wait", show=False)
    return count + 1


def show() -> None:
    with step("Create another runner, start a process in its background, and push new code"):
        torpor("create", "clerk", "--template", "tally")
        pid = torpor("exec", "clerk", "--", "sh", "-c", "sleep 600 >/dev/null 2>&1 & echo $!")
        code = push_edited('f"notes: ', 'f"NOTES: ')
    with step("Swap its code under a stream of messages"):
        count = send_during_swap(code)
        log = torpor("log", "clerk", "--kind", "output", "--json", show=False)
        replies = [json.loads(line)["data"] for line in log.splitlines()]
        check(f"each of the {count} messages was counted once, in order",
              [reply.lower() for reply in replies],
              [f"notes: {number}, words: {number}" for number in range(1, count + 1)])
        check("the old code gave the first reply, and the new code the last",
              (replies[0][:5], replies[-1][:5]), ("notes", "NOTES"))
        check("the background process has gone on",
              torpor("exec", "clerk", "--", "cat", f"/proc/{pid}/comm", show=False), "sleep")
    with step("Try code that crashes: it is rolled back"):
        torpor("swap", "clerk", push_edited("import base64", "import base46"), fails=True)
        check("the tally goes on, in the code that works", torpor("send", "clerk", "note", "--wait"),
              f"NOTES: {count + 1}, words: {count + 1}")
