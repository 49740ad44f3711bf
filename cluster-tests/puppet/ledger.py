"""A runner for the chaos test. For each input it writes a file, counts, and answers with who it is."""
import json
import os
import socket
import uuid

# This is not on the disk, so it tells one sandbox from another across restarts of the process.
if not os.path.islink("/dev/shm/sandbox"):
    os.symlink(uuid.uuid4().hex, "/dev/shm/sandbox")
torpor = socket.socket(socket.AF_UNIX)
torpor.connect(os.environ["TORPOR_SOCKET"])
count = 0


def say(**line):
    torpor.sendall(json.dumps(line).encode() + b"\n")


for line in map(json.loads, torpor.makefile("rb")):
    if line["type"] == "replay":
        count = int(line["data"])
    elif line["type"] == "live":
        say(type="ready")
    elif line["type"] == "suspend":
        say(type="suspended")
    elif line["type"] == "input":
        message = line["data"]
        with open(message, "w") as file:
            file.write(message)
        count += 1
        answer = {"message": message, "count": count, "sandbox": os.readlink("/dev/shm/sandbox")}
        say(type="commit", ack=line["input"], sync_disk=message.endswith("-sync"),
            events=[{"kind": "delta" if count % 20 else "checkpoint", "data": str(count)},
                    {"kind": "output", "data": json.dumps(answer)}])
