"""Makes a Torpor runner of a handler and a state. Copy this file beside your code: it needs only Python 3.9.

    def handle(turn):
        turn.state["count"] += 1
        return f"{turn.text} is message {turn.state['count']}"

    torpor_runner.run(handle, {"count": 0})

Torpor's docs/tutorial.md has the reference, and the format in which the state is logged.
"""
from __future__ import annotations

import base64
import contextlib
import json
import os
import queue
import re
import signal
import socket
import sys
import threading
import traceback
from typing import Any, Callable, Generic, Iterator, NoReturn, TypeVar

__all__ = ["Stopped", "Turn", "run"]

State = TypeVar("State")
_Line = dict[str, Any]

_FORMAT = 1
_OUTPUT_BYTES = 512 * 1024
# In base64, this many pieces and an output fit the 2 MiB of a line.
_PIECE_BYTES, _PIECES_PER_COMMIT = 500 * 1024, 2
_ERROR_CHARACTERS = 4000
# A turn that is nearly over is better finished than repeated.
_SUSPEND_DELAY_S = 0.5


class Stopped(KeyboardInterrupt):
    """Raised in a busy handler, once a turn. `reason` is "cancel" or "suspend".

    As a KeyboardInterrupt it passes `except Exception`, and asyncio.run and subprocess.run clean up for it.
    """

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Turn(Generic[State]):
    """The handling of one input."""

    def __init__(self, runner: _Runner, line: _Line) -> None:
        self._runner = runner
        self._key = f"{os.environ['TORPOR_RUNNER']}/{line['input']}"  # A fork numbers its own inputs.
        self._stop_reason: str | None = None
        self._was_stopped = self._is_over = False
        self._can_fail = bool(line.get("can_fail"))  # An older node would refuse a commit with an error.
        self.input: int = line["input"]
        """The input's number."""
        self.data: bytes = _payload(line)
        self.text: str = self.data.decode(errors="replace")
        self.state: State = json.loads(runner.journal.text or runner.initial)
        """As it was last committed. Change it, or replace it."""
        self.resumed: bool = runner.journal.open_turn == self._key
        """Whether the state is from a save() in an earlier try of this input."""
        self.start_reason: str | None = runner.start_reason
        """In a process's first turn, why that was started: "woke", "recovered" and so on."""

    def output(self, data: str | bytes) -> None:
        """Sends an output now, ahead of the turn's end."""
        with self._runner.acting_for(self):
            self._runner.commit([_output(data)])

    def save(self) -> None:
        """Commits the state, and returns when that is durable. The turn goes on."""
        with self._runner.acting_for(self):
            self._runner.commit_state(_encode(self.state), self._key)
            self._runner.await_commits()


def run(handler: Callable[[Turn[State]], str | bytes | None], state: State, *,
        sync_disk: bool = False) -> NoReturn:
    """Calls the handler for each input, for ever. Call it from the main thread; it takes over SIGUSR1.

    `state` is that of a new runner, and must be JSON. What the handler returns is committed as an output,
    together with the state and the acknowledgement; with `sync_disk`, also with a snapshot of the disk.
    If the handler raises, the input has failed, and the state is as it was last committed.
    """
    if "TORPOR_SOCKET" not in os.environ:
        sys.exit("TORPOR_SOCKET is not set: this program must be the `command` of a Torpor template")
    _Runner(handler, _encode(state), sync_disk).serve()


# ---- Payloads

def _dump(value: Any) -> bytes:
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")  # For a lone surrogate, that is JSON's own escape.


def _encode(state: Any) -> bytes:
    try:
        text = _dump(state)
    except (TypeError, ValueError) as error:
        raise TypeError(f"the state is not JSON: {error}") from None
    if json.loads(text) != state:
        raise TypeError("the state is not JSON: it has a tuple, or a key that is not a string")
    return text


def _payload(line: _Line) -> bytes:
    return base64.b64decode(line["data_b64"]) if "data_b64" in line else str(line["data"]).encode()


def _event(kind: str, data: bytes) -> _Line:
    return {"kind": kind, "data_b64": base64.b64encode(data).decode()}


def _output(data: object) -> _Line:
    if isinstance(data, str):
        data = data.encode(errors="replace")
    if not isinstance(data, bytes):
        raise TypeError(f"an output must be text or bytes, not {type(data).__name__}")
    if len(data) > _OUTPUT_BYTES:
        raise ValueError(f"an output has {len(data)} bytes, and the limit is 512 KiB: send it in parts")
    return _event("output", data)


def _describe(error: BaseException) -> str:
    """The protocol takes neither a NUL nor a lone surrogate in an error."""
    return re.sub("[\0\ud800-\udfff]", "\ufffd", f"{type(error).__name__}: {error}"[:_ERROR_CHARACTERS])


# ---- The state in the log

def _same(old: Any, new: Any) -> bool:
    """Unlike ==, it tells 1 from True, and one order of keys from another."""
    return bool(old == new) and repr(old) == repr(new)


def _diff(old: Any, new: Any, path: list[Any]) -> Iterator[list[Any]]:
    if _same(old, new):
        return
    if isinstance(old, str) and isinstance(new, str) and new.startswith(old):
        yield ["append", path, new[len(old):]]
    elif isinstance(old, list) and isinstance(new, list):
        old_end, new_end = len(old), len(new)
        while old_end and new_end and _same(old[old_end - 1], new[new_end - 1]):
            old_end, new_end = old_end - 1, new_end - 1
        shared = min(old_end, new_end)
        for index in range(shared):
            yield from _diff(old[index], new[index], [*path, index])
        if old_end != new_end:
            yield ["splice", path, shared, old_end - shared, new[shared:new_end]]
    elif isinstance(old, dict) and isinstance(new, dict) and _keeps_order(old, new):
        yield from (["delete", [*path, key]] for key in old if key not in new)
        for key, value in new.items():
            yield from _diff(old[key], value, [*path, key]) if key in old else [["set", [*path, key], value]]
    else:
        yield ["set", path, new]


def _keeps_order(old: dict[str, Any], new: dict[str, Any]) -> bool:
    kept = [key for key in old if key in new]
    return kept == list(new)[:len(kept)]


def _patch(state: Any, changes: list[list[Any]]) -> Any:
    top = [state]
    for verb, path, *arguments in changes:
        holder: Any = top
        key = 0
        for step in path:
            holder, key = holder[key], step
        if verb == "set":
            holder[key] = arguments[0]
        elif verb == "delete":
            del holder[key]
        elif verb == "append":
            holder[key] += arguments[0]
        else:
            start, count, items = arguments
            holder[key][start:start + count] = items
    return top[0]


class _Journal:
    """The committed state, and its form as checkpoints and deltas."""

    def __init__(self) -> None:
        self.text = b""  # Empty until a state is committed.
        self.open_turn: str | None = None
        self._checkpoint_bytes = self._delta_bytes = 0

    def replay(self, events: Iterator[_Line]) -> None:
        state, record, pieces = None, None, list[bytes]()
        for event in events:
            data = _payload(event)
            self._count(event["kind"], len(data))
            if piece := re.match(rb"(\d+)/(\d+) ", data):
                # A first piece drops those of a record that a crash has cut short.
                pieces[int(piece[1]) - 1:] = [data[piece.end():]]
                if piece[1] != piece[2]:
                    continue
                data = b"".join(pieces)
            if not data.startswith(b'{"torpor_runner":%d,' % _FORMAT):
                sys.exit(f"event {event['seq']} holds a state that this runner library did not write")
            record = json.loads(data)
            state, self.open_turn = _patch(state, record["changes"]), record["turn"]
        self.text = _dump(state) if record else b""

    def record(self, text: bytes, open_turn: str | None) -> list[_Line]:
        """The events that lead to this state. It holds only once the last of them has landed."""
        if (text, open_turn) == (self.text, self.open_turn):
            return []
        state = json.loads(text)
        whole: list[list[Any]] = [["set", [], state]]
        kind = "delta"
        pieces = _pieces(list(_diff(json.loads(self.text), state, [])) if self.text else whole, open_turn)
        # Waiting until the deltas outweigh the last checkpoint keeps both the log and a replay linear.
        is_due = self._delta_bytes + sum(map(len, pieces)) > self._checkpoint_bytes
        # A checkpoint hides all before it, so its pieces must land in one commit.
        if is_due and len(checkpoint := _pieces(whole, open_turn)) <= _PIECES_PER_COMMIT:
            kind, pieces = "checkpoint", checkpoint
        self.text, self.open_turn = text, open_turn
        kinds = [kind] + ["delta"] * (len(pieces) - 1)
        for kind, piece in zip(kinds, pieces):
            self._count(kind, len(piece))
        return list(map(_event, kinds, pieces))

    def _count(self, kind: str, size: int) -> None:
        if kind == "checkpoint":
            self._checkpoint_bytes, self._delta_bytes = size, 0
        else:
            self._delta_bytes += size


def _pieces(changes: list[list[Any]], open_turn: str | None) -> list[bytes]:
    data = _dump({"torpor_runner": _FORMAT, "turn": open_turn, "changes": changes})
    parts = [data[start:start + _PIECE_BYTES] for start in range(0, len(data), _PIECE_BYTES)]
    if len(parts) == 1:
        return parts
    return [b"%d/%d %s" % (number, len(parts), part) for number, part in enumerate(parts, 1)]


# ---- The protocol

class _Runner:
    """The main thread runs the handler. A second one listens, and stops it with a signal."""

    def __init__(self, handler: Callable[[Turn[Any]], object], initial: bytes, sync_disk: bool) -> None:
        self.initial = initial
        self.journal = _Journal()
        self.start_reason: str | None = None
        self._handler, self._sync_disk = handler, sync_disk
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(os.environ["TORPOR_SOCKET"])
        self._lines: Iterator[_Line] = map(json.loads, self._socket.makefile("rb"))
        self._work: queue.SimpleQueue[Turn[Any] | None] = queue.SimpleQueue()  # None stands for a suspend.
        self._writing = threading.Lock()
        self._landed = threading.Condition()
        self._commits_sent = self._commits_landed = 0
        self._stoppable: Turn[Any] | None = None  # While the main thread is in its handler's own code.

    def serve(self) -> NoReturn:
        self.journal.replay(self._replayed())
        signal.signal(signal.SIGUSR1, self._raise_if_stopped)
        self._say({"type": "ready"})
        threading.Thread(target=self._listen, daemon=True).start()
        while True:
            if turn := self._work.get():
                self._take(turn)
            else:
                self._say({"type": "suspended"})  # Every turn has committed its own state.

    def _replayed(self) -> Iterator[_Line]:
        for line in self._lines:
            if line["type"] == "live":
                self.start_reason = line["reason"]
                return
            if line["type"] == "replay":
                yield line

    def _listen(self) -> None:
        turn: Turn[Any] | None = None
        try:
            for line in self._lines:
                if line["type"] == "input":
                    turn, self.start_reason = Turn(self, line), None
                    self._work.put(turn)
                elif line["type"] == "cancel" and turn and turn.input == line["input"]:
                    self._stop(turn, "cancel")
                elif line["type"] == "suspend":
                    self._work.put(None)
                    if turn:
                        threading.Timer(_SUSPEND_DELAY_S, self._stop, [turn, "suspend"]).start()
                elif line["type"] == "committed":
                    with self._landed:
                        self._commits_landed += 1
                        self._landed.notify_all()
                elif line["type"] == "error":
                    raise ConnectionError(f"Torpor has refused a line: {line['message']}")
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _stop(self, turn: Turn[Any], reason: str) -> None:
        turn._stop_reason = turn._stop_reason or reason
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)

    def _raise_if_stopped(self, *_: object) -> None:
        turn = self._stoppable
        if turn and turn._stop_reason and not turn._was_stopped:
            turn._was_stopped = True
            raise Stopped(turn._stop_reason)

    def _call_handler(self, turn: Turn[Any]) -> object:
        try:
            self._stoppable = turn
            self._raise_if_stopped()
            return self._handler(turn)
        finally:
            self._stoppable = None

    def _take(self, turn: Turn[Any]) -> None:
        text = failure = None
        try:
            reply = self._call_handler(turn)
            outputs = [] if reply is None else [_output(reply)]
            text = _encode(turn.state)
        except (Exception, Stopped) as error:
            outputs = []
            if not turn._was_stopped:
                traceback.print_exc()
                failure = _describe(error)
                outputs = [_output(f"error: {failure}")]
        with self._writing:
            turn._is_over = True
            if text:
                self.commit_state(text, None, outputs, turn.input)
            elif not turn._was_stopped or turn._stop_reason == "cancel":
                self.commit_state(self.journal.text, None, outputs, turn.input,
                                  failure if turn._can_fail else None)

    @contextlib.contextmanager
    def acting_for(self, turn: Turn[Any]) -> Iterator[None]:
        """Holds Stopped back, since half a line or half a record must never be written."""
        is_main = threading.current_thread() is threading.main_thread()
        stoppable = self._stoppable
        try:
            if is_main:
                self._stoppable = None
            with self._writing:
                if turn._is_over:
                    raise RuntimeError(f"the turn of input {turn.input} is over")
                yield
        finally:
            if is_main:
                self._stoppable = stoppable
                self._raise_if_stopped()

    def commit_state(self, text: bytes, open_turn: str | None, outputs: list[_Line] | None = None,
                     ack: int | None = None, failure: str | None = None) -> None:
        events = self.journal.record(text, open_turn)
        for event in events[:-_PIECES_PER_COMMIT]:
            self.commit([event])
        self.commit(events[-_PIECES_PER_COMMIT:] + (outputs or []), ack=ack, sync_disk=self._sync_disk,
                    **({"error": failure} if failure else {}))

    def commit(self, events: list[_Line], **fields: object) -> None:
        self._commits_sent += 1
        self._say({"type": "commit", "events": events, **fields})

    def await_commits(self) -> None:
        with self._landed:
            self._landed.wait_for(lambda: self._commits_landed == self._commits_sent)

    def _say(self, line: _Line) -> None:
        self._socket.sendall(_dump(line) + b"\n")
