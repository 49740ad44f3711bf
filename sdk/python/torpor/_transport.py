"""The two ways to wait. All else is written once, as coroutines. On the blocking transport these never
suspend, so they run to their end with no event loop."""
import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, Protocol, TypeVar

import grpc
import grpc.aio

T = TypeVar("T")


class Transport(Protocol):
    def channel(self, target: str, credentials: Any, options: list[tuple[str, int]]) -> Any: ...

    def from_disk(self, requests: Iterator[Any]) -> Any:
        """Requests whose making may block, as a call takes them."""

    async def result(self, call: Any) -> Any: ...

    async def receive(self, call: Any) -> Any:
        """None at the end."""

    async def sleep(self, seconds: float) -> None: ...

    async def on_disk(self, work: Callable[[], T]) -> T: ...

    async def close(self, channel: Any) -> None: ...


class Blocking:
    def channel(self, target: str, credentials: Any, options: list[tuple[str, int]]) -> Any:
        return grpc.secure_channel(target, credentials, options)

    def from_disk(self, requests: Iterator[Any]) -> Any:
        return requests

    async def result(self, call: Any) -> Any:
        return call

    async def receive(self, call: Any) -> Any:
        return next(call, None)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def on_disk(self, work: Callable[[], T]) -> T:
        return work()

    async def close(self, channel: Any) -> None:
        channel.close()


class Asyncio:
    def channel(self, target: str, credentials: Any, options: list[tuple[str, int]]) -> Any:
        return grpc.aio.secure_channel(target, credentials, options)

    async def from_disk(self, requests: Iterator[Any]) -> AsyncIterator[Any]:
        while (request := await self.on_disk(lambda: next(requests, None))) is not None:
            yield request

    async def result(self, call: Any) -> Any:
        return await call

    async def receive(self, call: Any) -> Any:
        response = await call.read()
        return None if response is grpc.aio.EOF else response

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def on_disk(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    async def close(self, channel: Any) -> None:
        await channel.close()
