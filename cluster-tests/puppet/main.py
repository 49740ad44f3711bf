"""A runner for tests. Each input is Python for it to run, and is then acknowledged with what reply() and
emit() have gathered. $AT_START runs before `ready`, and $AT_SUSPEND in place of the usual answer."""
import json
import os
import socket
import time

torpor = socket.socket(socket.AF_UNIX)
torpor.connect(os.environ["TORPOR_SOCKET"])
lines = map(json.loads, torpor.makefile("rb"))
replayed, committed, events = [], [], []


def say(**line):
    torpor.sendall(json.dumps(line).encode() + b"\n")


def emit(kind, data):
    events.append({"kind": kind, "data": data})


def reply(data):
    emit("output", str(data))


def commit(**fields):
    say(type="commit", events=events, **fields)
    events.clear()


def announce(data):
    """Tells the test how far the input has come."""
    reply(data)
    commit()


def hear(kind):
    return next(line for line in lines if line["type"] == kind)


def wait_for(name):
    while not os.path.exists(f"/workspace/{name}"):
        time.sleep(0.01)


for line in lines:
    if line["type"] == "replay":
        replayed.append([line["kind"], line["data"]])
    elif line["type"] == "live":
        live = line
        exec(os.environ.get("AT_START", ""))
        say(type="ready")
    elif line["type"] == "committed":
        committed.append(line["seq"])
    elif line["type"] == "input":
        number = line["input"]
        exec(line["data"])
        commit(ack=number)
    elif line["type"] == "suspend":
        exec(os.environ.get("AT_SUSPEND", "say(type='suspended')"))
    elif line["type"] == "error":
        with open("/workspace/errors", "a") as errors:
            errors.write(line["message"] + "\n")
