"""A runner's log, as one stream across any number of calls."""
import asyncio
import time
from collections import deque

from torpor._connection import Connection, Retry, Stream
from torpor._errors import TimedOut, TorporError
from torpor._values import EVENT_KINDS, Event
from torpor.v1 import api_pb2 as pb

_STEADY_S = 1


class AsyncEvents:
    """Events in order, with no gap and no duplicate. The first step of an iteration makes the call."""

    def __init__(self, connection: Connection, request: pb.ReadLogRequest, timeout: float | None) -> None:
        self._connection = connection
        self._request = request
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._retry = Retry(connection, connection.retry_for)
        self._stream: Stream | None = None
        self._was_served = False
        self._answered_at: float | None = None
        self._has_ended = False
        self._ready: deque[Event] = deque()

    def __aiter__(self) -> "AsyncEvents":
        return self

    async def __anext__(self) -> Event:
        if self._ready or await self._fill():
            return self._ready.popleft()
        raise StopAsyncIteration

    async def __aenter__(self) -> "AsyncEvents":
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the iteration, also one that is waiting."""
        self._has_ended = True
        self._ready.clear()
        self._hang_up()

    def _hang_up(self) -> None:
        stream, self._stream, self._answered_at = self._stream, None, None
        if stream:
            stream.close()

    def _restore_patience(self) -> None:
        self._retry = Retry(self._connection, self._connection.resume_for)

    async def _fill(self) -> bool:
        """Waits until there are events, or the end."""
        while not self._ready and not self._has_ended:
            try:
                await self._receive()
            except BaseException as error:
                # A stream that fails as soon as it is opened, again and again, makes no progress.
                if self._answered_at and time.monotonic() > self._answered_at + _STEADY_S:
                    self._restore_patience()
                self._hang_up()
                if self._has_ended and isinstance(error, (TorporError, asyncio.CancelledError)):
                    break
                if not isinstance(error, TorporError):
                    raise
                await self._retry.after(error)
        return bool(self._ready)

    async def _receive(self) -> None:
        if not self._stream:
            left_s = None if self._deadline is None else self._deadline - time.monotonic()
            if left_s is not None and left_s <= 0:
                raise TimedOut(f"the time to wait for the log of {self._request.name} is over")
            self._stream = Stream(self._connection, "ReadLog", self._request, left_s)
        response = await self._stream.next() if not self._has_ended else None
        if response is None:
            self.close()
            return
        self._request.from_seq, self._request.tail = response.next_seq, 0
        self._ready.extend([Event(event.seq, EVENT_KINDS.get(event.kind, "unknown"), event.input, event.data,
                                  event.time_us) for event in response.events])
        if self._ready or not self._was_served:
            self._restore_patience()
        self._was_served = True
        self._answered_at = self._answered_at or time.monotonic()
