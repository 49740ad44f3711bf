"""Calls that fail over between schedulers, and are repeated where that is safe."""
import random
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

import grpc

from torpor._config import Config
from torpor._errors import RateLimited, TorporError, Unavailable, from_status
from torpor._transport import Transport
from torpor.v1 import api_pb2_grpc

_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.enable_retries", 0), ("grpc.use_local_subchannel_pool", 1),
            ("grpc.service_config_disable_resolution", 1), ("grpc.keepalive_time_ms", 10000),
            ("grpc.keepalive_timeout_ms", 10000), ("grpc.http2.ping_timeout_ms", 10000),
            ("grpc.http2.max_pings_without_data", 0), ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 1000),
            ("grpc.min_reconnect_backoff_ms", 5000)]  # In truth, the time allowed for connecting.
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.01, 0.5


class Retry:
    """The pauses between the attempts at one call."""

    def __init__(self, connection: "Connection", patience_s: float, repeat: bool = True) -> None:
        self._connection = connection
        self._patience_s = patience_s
        self._repeat = repeat
        self._failures = 0
        self._deadline = 0.0
        self._pause_s = _FIRST_PAUSE_S

    async def after(self, error: TorporError) -> None:
        """Raises the error, unless another attempt is to follow. Each scheduler gets one at least."""
        # The rate limit refuses a call before it has any effect.
        if not (isinstance(error, RateLimited) or (self._repeat and isinstance(error, Unavailable))):
            raise error
        self._deadline = self._deadline or time.monotonic() + self._patience_s
        self._failures += 1
        has_untried = isinstance(error, Unavailable) and self._failures < len(self._connection.endpoints)
        if time.monotonic() >= self._deadline and not has_untried:
            raise error
        await self._connection.transport.sleep(self._pause_s * random.uniform(0.5, 1))
        self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)


class Stream:
    """The responses of one attempt."""

    def __init__(self, connection: "Connection", method: str, request: Any, timeout_s: float | None) -> None:
        self._connection = connection
        self._index = connection.current
        self._transport, start, request = connection.prepare(self._index, method, request)
        self._call = start(request, timeout=timeout_s, metadata=connection.metadata)

    async def next(self) -> Any:
        """None at the end."""
        try:
            return await self._transport.receive(self._call)
        except grpc.RpcError as status:
            raise self._connection.explain(self._index, status) from None

    def close(self) -> None:
        self._call.cancel()


class Connection:
    """A stream of requests is given as an iterable, which each attempt goes through anew."""

    def __init__(self, config: Config, transport: Transport, retry_for: float, resume_for: float) -> None:
        self.transport = transport
        self.endpoints = config.endpoints
        self.retry_for = retry_for
        self.resume_for = resume_for
        self.current = 0
        self._token = config.token
        self.metadata = (("authorization", f"Bearer {config.token}"),)
        self._tls = grpc.ssl_channel_credentials(config.ca)
        self._lock = threading.Lock()
        self._channels: list[tuple[Transport, Any]] = []
        self._stubs: dict[tuple[int, Transport, bool], Any] = {}
        self._is_closed = False

    def stub(self, index: int, transport: Transport, with_token: bool = False) -> Any:
        """Our own calls pass the token as metadata, since grpcio starts a thread for call credentials."""
        with self._lock:
            if self._is_closed:
                raise TorporError("the client is closed")
            if (index, transport, with_token) not in self._stubs:
                credentials = self._tls
                if with_token:
                    bearer = grpc.access_token_call_credentials(self._token)
                    credentials = grpc.composite_channel_credentials(credentials, bearer)
                # With no scheme of ours, an endpoint could choose any of gRPC's resolvers.
                channel = transport.channel(f"dns:///{self.endpoints[index]}", credentials, _OPTIONS)
                self._channels.append((transport, channel))
                make_stub: Callable[[Any], Any] = api_pb2_grpc.TorporStub
                stub = self._stubs[index, transport, with_token] = make_stub(channel)
                stub.CheckHealth = channel.unary_unary("/grpc.health.v1.Health/Check", lambda _: b"")
            return self._stubs[index, transport, with_token]

    def prepare(self, index: int, method: str, request: Any) -> tuple[Transport, Any, Any]:
        """The transport, the stub's method and its argument, for one attempt."""
        transport = self.transport
        if isinstance(request, Iterable):
            if not (isinstance(request, list) and len(request) == 1):
                transport = transport.for_uploads()
            request = iter(request)
        return transport, getattr(self.stub(index, transport), method), request

    def explain(self, index: int, status: grpc.RpcError) -> TorporError:
        """If that scheduler is unavailable, later attempts go to the next."""
        if self._is_closed:
            return TorporError("the client is closed")
        error = from_status(status, self.endpoints[index])
        if isinstance(error, Unavailable) and self.current == index:
            self.current = (index + 1) % len(self.endpoints)
        return error

    async def call(self, method: str, request: Any, *, repeat: bool) -> Any:
        retry = Retry(self, self.retry_for, repeat)
        while True:
            index = self.current
            transport, start, argument = self.prepare(index, method, request)
            try:
                return await transport.call(start, argument, self.metadata)
            except grpc.RpcError as status:
                error = self.explain(index, status)
            await retry.after(error)

    async def find_scheduler(self) -> None:
        """Goes ahead of a call that is not repeated, and so cannot look for one that answers."""
        await self.call("CheckHealth", None, repeat=True)

    async def open(self, method: str, request: Any, *, repeat: bool) -> Stream:
        """For a call whose first response only says that it has begun. That one is taken."""
        retry = Retry(self, self.retry_for, repeat)
        while True:
            stream = Stream(self, method, request, None)
            try:
                await stream.next()
                return stream
            except TorporError as error:
                await retry.after(error)
            except BaseException:
                stream.close()
                raise

    async def gather(self, method: str, request: Any) -> list[Any]:
        """All responses of a call that only reads. After a failure it begins again."""
        retry = Retry(self, self.retry_for)
        while True:
            stream, responses = Stream(self, method, request, None), []
            try:
                while (response := await stream.next()) is not None:
                    responses.append(response)
                return responses
            except TorporError as error:
                await retry.after(error)
            finally:
                stream.close()

    async def pages(self, method: str, request: Any) -> list[Any]:
        pages = [await self.call(method, request, repeat=True)]
        while pages[-1].next_page_token:
            request.page_token = pages[-1].next_page_token
            pages.append(await self.call(method, request, repeat=True))
        return pages

    async def close(self) -> None:
        with self._lock:
            self._is_closed = True
        while self._channels:
            transport, channel = self._channels.pop()
            await transport.close(channel)
