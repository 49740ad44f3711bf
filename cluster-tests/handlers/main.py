"""Takes the steps that an input lists, on the Python runner library. main.mjs does the same on Node's."""
import json
import os
import time

from torpor_runner import Stopped, run

turns = []


def first_time(mark):
    if os.path.exists(mark):
        return False
    open(mark, "w").close()
    return True


def block(turn):
    try:
        turn.output("blocked")
        time.sleep(600)
    except Stopped as stop:
        turn.output(f"stopped by {stop.reason}")
        raise


def handle(turn):
    turns.append(turn)
    if not turn.text.startswith("["):
        return turn.data
    for verb, *words in json.loads(turn.text):
        if verb == "become":
            turn.state = words[0]
        elif verb == "add":
            turn.state["items"].append(words[0] * words[1] if words[1:] else words[0])
        elif verb == "add-unless-resumed" and not turn.resumed:
            turn.state["items"].append(words[0])
        elif verb == "add-a-set":
            turn.state["items"].append({1})
        elif verb == "output":
            turn.output(words[0] * words[1])
        elif verb == "output-in-last-turn":
            turns[-2].output("late")
        elif verb == "save":
            turn.save()
        elif verb == "throw":
            raise ValueError(words[0])
        elif verb == "crash-once" and first_time(words[0]):
            os._exit(1)
        elif verb == "block-once" and first_time(words[0]):
            block(turn)
        elif verb == "block-and-return":
            try:
                block(turn)
            except Stopped:
                return "wound up"
        elif verb == "reply":
            return words[0] * words[1]
        elif verb == "sizes":
            return json.dumps([[item[0], len(item)] for item in turn.state["items"]])
        elif verb == "about":
            return json.dumps([turn.input, turn.resumed, turn.start_reason])
    return json.dumps(turn.state)


run(handle, {"items": []}, sync_disk="SYNC_DISK" in os.environ)
