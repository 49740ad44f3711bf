"""What calls return, and how it is made from the API's messages."""
import os
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import NamedTuple

from torpor.v1 import api_pb2 as pb

EVENT_KINDS = {number: name.removeprefix("EVENT_KIND_").lower() for name, number in pb.EventKind.items()}
_STATES = {number: name.removeprefix("RUNNER_STATE_").lower() for name, number in pb.RunnerState.items()}
_FILE_KINDS = {number: name.removeprefix("FILE_KIND_").lower() for name, number in pb.FileKind.items()}


def _time(microseconds: int) -> datetime:
    return datetime.fromtimestamp(microseconds / 1e6, timezone.utc)


class Event(NamedTuple):
    """An entry of a runner's log. `input` is the one that was being handled, or zero."""
    seq: int
    kind: str
    input: int
    data: bytes
    time_us: int

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")

    @property
    def time(self) -> datetime:
        return _time(self.time_us)


@dataclass(frozen=True)
class Sent:
    """An input that is durable. Its events are at `from_seq` or later."""
    input: int
    from_seq: int


@dataclass(frozen=True)
class ExecResult:
    exit: int
    stdout: bytes
    stderr: bytes
    timed_out: bool
    out_of_memory: bool

    @property
    def text(self) -> str:
        """Its stdout."""
        return self.stdout.decode(errors="replace")


@dataclass(frozen=True)
class RunnerInfo:
    name: str
    id: str
    state: str
    region: str
    node: str
    template: str
    code: str
    owner: str
    labels: dict[str, str]
    problem: str
    created: datetime


@dataclass(frozen=True)
class FileInfo:
    name: str
    kind: str
    size: int
    mode: int
    modified: datetime
    target: str


@dataclass(frozen=True)
class Snapshot:
    id: int
    time: datetime
    log_seq: int
    manual: bool


@dataclass(frozen=True)
class Timer:
    """`every` is in seconds, and zero if it fires once."""
    id: int
    due: datetime
    every: float


def runner_info(runner: pb.Runner) -> RunnerInfo:
    return RunnerInfo(runner.name, runner.id, _STATES.get(runner.state, "unknown"), runner.region,
                      runner.node, runner.template, runner.code, runner.owner, dict(runner.labels),
                      runner.problem, _time(runner.create_time_us))


def file_info(file: pb.FileInfo, name: str) -> FileInfo:
    return FileInfo(name, _FILE_KINDS.get(file.kind, "unknown"), file.size_bytes, file.mode,
                    _time(file.modify_time_ns // 1000), os.fsdecode(file.target))


def snapshot(message: pb.Snapshot) -> Snapshot:
    return Snapshot(message.id, _time(message.time_us), message.log_seq, message.manual)


def timer(message: pb.Timer) -> Timer:
    return Timer(message.id, _time(message.due_time_us), message.every_ms / 1000)
