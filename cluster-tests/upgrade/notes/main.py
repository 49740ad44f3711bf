"""A runner on the Python runner library, written against the first release. It keeps each input as a note."""
import time

from torpor_runner import run


def handle(turn):
    turn.state["notes"].append(turn.text)
    if turn.text == "throw":
        raise ValueError("no luck")
    if turn.text == "block":
        turn.output("blocked")
        time.sleep(600)
    with open("notes", "a") as file:
        file.write(turn.text + "\n")
    return " ".join(turn.state["notes"])


run(handle, {"notes": []})
