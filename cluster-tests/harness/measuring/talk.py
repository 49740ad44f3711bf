"""A conversation with a puppet, for the benchmarks of what interrupts one."""
import os
import threading
import time

import grpc

from harness.measuring.timing import milliseconds
from harness.measuring.workload import TEMPLATE, run

FILL = "head -c 560M /dev/urandom >data; sync"
WORK = b"open('notes', 'a').write('x' * 100); reply(number)"


class Talk:
    """Messages to a puppet, each once the last is answered."""

    def __init__(self, api, pb, name):
        self.api, self.request = api, pb.SendRequest(name=name, data=WORK)
        self.reading = pb.ReadLogRequest(name=name, follow=True, kinds=[pb.EVENT_KIND_OUTPUT])
        self.log = api.ReadLog(self.reading)
        self.answers = self.follow()

    def follow(self):
        while True:
            try:
                for response in self.log:
                    self.reading.from_seq = response.next_seq
                    yield from (event.input for event in response.events)
            except grpc.RpcError as error:
                assert error.code() == grpc.StatusCode.UNAVAILABLE
                self.log = self.api.ReadLog(self.reading)

    def ask(self):
        number = self.api.Send(self.request).input
        assert number in self.answers


def create(cluster, api, pb, name, script):
    runner = cluster.puppet(name, **{**TEMPLATE, "idle": {"freeze": "never"}})
    run(api, pb, name, script)
    return runner


def replies_during(api, pb, name, disturb):
    """When each has come, and how long it has taken."""
    talk, times, is_over = Talk(api, pb, name), [], threading.Event()
    talk.ask()
    os.sync()

    def keep_asking():
        while not is_over.wait(0.01):
            taken = milliseconds(talk.ask)
            times.append((time.time(), taken))
        times.append(None)

    thread = threading.Thread(target=keep_asking)
    thread.start()
    try:
        disturb()
        time.sleep(0.5)
    finally:
        is_over.set()
        thread.join()
    talk.log.cancel()
    assert times.pop() is None, "a message has failed"
    return times


def longest_reply(*arguments):
    return max(taken for _, taken in replies_during(*arguments))
