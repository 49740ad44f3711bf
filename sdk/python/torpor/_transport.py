"""The ways to wait. All else is written once, as coroutines. On the blocking transport these never suspend,
so they run to their end with no event loop."""
import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

import grpc
import grpc.aio

T = TypeVar("T")
_THREADS = ThreadPoolExecutor(1024, "torpor")


class Transport(Protocol):
    def for_uploads(self) -> "Transport":
        """The one for calls that send more than one request."""

    def channel(self, target: str, credentials: Any, options: list[tuple[str, int]]) -> Any: ...

    async def call(self, method: Any, request: Any, metadata: Any) -> Any: ...

    async def receive(self, call: Any) -> Any:
        """None at the end."""

    async def sleep(self, seconds: float) -> None: ...

    async def on_disk(self, work: Callable[[], T]) -> T: ...

    async def close(self, channel: Any) -> None: ...


class Blocking:
    def for_uploads(self) -> Transport:
        return self

    def channel(self, target: str, credentials: Any, options: list[tuple[str, int]]) -> Any:
        return grpc.secure_channel(target, credentials, options)

    async def call(self, method: Any, request: Any, metadata: Any) -> Any:
        return method(request, metadata=metadata)

    async def receive(self, call: Any) -> Any:
        return next(call, None)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def on_disk(self, work: Callable[[], T]) -> T:
        return work()

    async def close(self, channel: Any) -> None:
        channel.close()


class Threaded(Blocking):
    """The blocking calls, for asyncio. If a server ends a call while grpc.aio is still sending, that can
    replace the status, and any unread responses, with an error of its own."""

    async def call(self, method: Any, request: Any, metadata: Any) -> Any:
        future = method.future(request, metadata=metadata)
        try:
            return await asyncio.wrap_future(_THREADS.submit(future.result))
        finally:
            future.cancel()

    async def receive(self, call: Any) -> Any:
        return await asyncio.wrap_future(_THREADS.submit(lambda: next(call, None)))


class Asyncio:
    _threaded = Threaded()

    def for_uploads(self) -> Transport:
        return self._threaded

    def channel(self, target: str, credentials: Any, options: list[tuple[str, int]]) -> Any:
        return grpc.aio.secure_channel(target, credentials, options)

    async def call(self, method: Any, request: Any, metadata: Any) -> Any:
        return await method(request, metadata=metadata)

    async def receive(self, call: Any) -> Any:
        response = await call.read()
        return None if response is grpc.aio.EOF else response

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def on_disk(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    async def close(self, channel: Any) -> None:
        await channel.close()
