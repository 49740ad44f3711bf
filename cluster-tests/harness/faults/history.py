"""Load on a runner, and the checker of what has come of it."""
import contextlib
import itertools
import json
import random
import threading

import grpc

BACKLOG = 10


class Sender(threading.Thread):
    """Sends numbered messages, each until some scheduler has acknowledged it."""

    def __init__(self, runner, apis, pb, seed):
        super().__init__(daemon=True)
        self.runner, self.apis, self.pb = runner, itertools.cycle(apis), pb
        self.chance = random.Random(f"{seed} {runner}")
        self.acknowledged = []  # Pairs of the input's number and its message.
        self.is_over, self.is_abandoned = threading.Event(), False

    def is_far_ahead(self, api):
        """Each turn takes a snapshot, so on a busy machine a runner is slower than its sender."""
        with contextlib.suppress(grpc.RpcError):
            request = self.pb.GetRunnerRequest(name=self.runner)
            return api.GetRunner(request, timeout=2).pending_inputs > BACKLOG
        return False

    def run(self):
        api = next(self.apis)
        for number in itertools.count(1):
            message = f"m{number}" + "-sync" * (self.chance.random() < 0.1)
            request = self.pb.SendRequest(name=self.runner, data=message.encode(), idempotency_key=message)
            while len(self.acknowledged) < number and not self.is_abandoned:
                with contextlib.suppress(grpc.RpcError):
                    self.acknowledged.append((api.Send(request, timeout=2).input, message))
                    break
                api = next(self.apis)
                threading.Event().wait(0.1)
            while number % BACKLOG == 0 and self.is_far_ahead(api) and not self.is_over.wait(0.2):
                pass
            # Some pauses are long enough for the runner to hibernate.
            if self.is_over.wait(self.chance.uniform(0, 3 if self.chance.random() < 0.03 else 0.2)):
                return


def answers(log):
    return [{**event, **json.loads(event["data"])} for event in log if event["kind"] == "output"]


def find_second_writer(log):
    """A sandbox that writes again after another has, or None."""
    turns = [sandbox for sandbox, _ in itertools.groupby(answer["sandbox"] for answer in answers(log))]
    return next((sandbox for sandbox in turns if turns.count(sandbox) > 1), None)


def check(log, acknowledged, files):
    """`files` has the content of each file on the runner's disk at the end."""
    assert [event["seq"] for event in log] == list(range(1, len(log) + 1)), "the log has a gap"
    assert not find_second_writer(log), "there have been two writers"
    assert [(answer["input"], answer["message"]) for answer in answers(log)] == acknowledged, \
        "the acknowledged inputs are not handled once and in order"
    assert all(answer["count"] == answer["input"] for answer in answers(log)), "state is lost or doubled"
    notices = [json.loads(event["data"]) for event in log if event["kind"] == "system"]
    rolled_back = [range(notice["disk_seq"] + 1, notice["seq"] + 1)
                   for notice in notices if notice["event"] == "recovered"]
    for answer in answers(log):
        if files.get(answer["message"]) != answer["message"]:
            assert not answer["message"].endswith("-sync"), f"a sync_disk commit is not on the disk: {answer}"
            assert any(answer["seq"] in span for span in rolled_back), f"a file is lost untold: {answer}"
    return len(rolled_back)
