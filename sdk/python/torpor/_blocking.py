"""The client for programs without asyncio: the same coroutines, on a transport that blocks."""
import functools
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

from torpor._client import RESUME_FOR_S, RETRY_FOR_S, AsyncClient
from torpor._config import LocalPath
from torpor._events import AsyncEvents
from torpor._reply import AsyncReply
from torpor._runner import AsyncRunner
from torpor._transport import Blocking
from torpor._values import Event, RunnerInfo

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")


def _run(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise AssertionError("a coroutine has suspended on the blocking transport")


def _wrapping(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
              wrap: Callable[[T], U]) -> Callable[Concatenate[Any, P], U]:
    @functools.wraps(method)
    def call(self: Any, /, *arguments: P.args, **options: P.kwargs) -> U:
        return wrap(_run(method(self._core, *arguments, **options)))
    return call


def _blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]
              ) -> Callable[Concatenate[Any, P], T]:
    return _wrapping(method, lambda result: result)


class Events:
    __doc__ = AsyncEvents.__doc__

    def __init__(self, core: AsyncEvents) -> None:
        self._core = core

    def __iter__(self) -> "Events":
        return self

    def __next__(self) -> Event:
        if not self._core._ready and not _run(self._core._fill()):
            raise StopIteration
        return self._core._ready.popleft()

    def __enter__(self) -> "Events":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the iteration, also one that is waiting."""
        self._core.close()


class Reply:
    __doc__ = AsyncReply.__doc__

    def __init__(self, core: AsyncReply) -> None:
        self._core = core
        self.input = core.input
        self.outputs = core.outputs

    def __iter__(self) -> "Reply":
        return self

    def __next__(self) -> Event:
        if output := _run(self._core._next_to_yield()):
            return output
        raise StopIteration

    def __enter__(self) -> "Reply":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def exit(self) -> int | None:
        return self._core.exit

    def close(self) -> None:
        """Stops listening. The input goes on."""
        self._core.close()

    wait = _blocking(AsyncReply.wait)
    text = _blocking(AsyncReply.text)
    cancel = _blocking(AsyncReply.cancel)


def _runner(core: AsyncRunner) -> "Runner":
    return Runner(core)


class Runner:
    __doc__ = AsyncRunner.__doc__

    def __init__(self, core: AsyncRunner) -> None:
        self._core = core
        self.name = core.name
        self.id = core.id

    def __repr__(self) -> str:
        return repr(self._core)

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        _run(self._core.__aexit__())

    @property
    def info(self) -> RunnerInfo:
        return self._core.info

    def events(self, from_seq: int = 1, *, kinds: str | Sequence[str] = (), tail: int | None = None,
               follow: bool = False, timeout: float | None = None) -> Events:
        """The log from a position, or its last `tail` events. Reading never wakes the runner."""
        return Events(self._core.events(from_seq, kinds=kinds, tail=tail, follow=follow, timeout=timeout))

    send = _blocking(AsyncRunner.send)
    ask = _wrapping(AsyncRunner.ask, Reply)
    cancel = _blocking(AsyncRunner.cancel)
    create_timer = _blocking(AsyncRunner.create_timer)
    timers = _blocking(AsyncRunner.timers)
    delete_timer = _blocking(AsyncRunner.delete_timer)
    exec = _blocking(AsyncRunner.exec)
    read_file = _blocking(AsyncRunner.read_file)
    write_file = _blocking(AsyncRunner.write_file)
    upload = _blocking(AsyncRunner.upload)
    download = _blocking(AsyncRunner.download)
    list_files = _blocking(AsyncRunner.list_files)
    stat = _blocking(AsyncRunner.stat)
    make_folder = _blocking(AsyncRunner.make_folder)
    rename = _blocking(AsyncRunner.rename)
    remove = _blocking(AsyncRunner.remove)
    refresh = _blocking(AsyncRunner.refresh)
    hibernate = _blocking(AsyncRunner.hibernate)
    wake = _blocking(AsyncRunner.wake)
    snapshot = _blocking(AsyncRunner.snapshot)
    snapshots = _blocking(AsyncRunner.snapshots)
    delete_snapshot = _blocking(AsyncRunner.delete_snapshot)
    fork = _wrapping(AsyncRunner.fork, _runner)
    rewind = _blocking(AsyncRunner.rewind)
    egress = _blocking(AsyncRunner.egress)
    delete = _blocking(AsyncRunner.delete)


class _BlockingCore(AsyncClient):
    _transport = Blocking()


class Client:
    __doc__ = AsyncClient.__doc__

    def __init__(self, config: LocalPath | None = None, *, endpoints: Sequence[str] | None = None,
                 ca_file: LocalPath | None = None, token: str | None = None, retry_for: float = RETRY_FOR_S,
                 resume_for: float = RESUME_FOR_S) -> None:
        self._core = _BlockingCore(config, endpoints=endpoints, ca_file=ca_file, token=token,
                                   retry_for=retry_for, resume_for=resume_for)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def stub(self) -> Any:
        """The generated stub, with the token, for the scheduler that is in use. It retries nothing. Its
        messages are in torpor.v1.api_pb2."""
        return self._core.stub

    def list(self, *, labels: Mapping[str, str] | None = None, region: str = "",
             partial: bool = False) -> Sequence[Runner]:
        """The runners that have all of these labels. A silent region is an error, unless `partial`."""
        return [Runner(core) for core in _run(self._core.list(labels=labels, region=region, partial=partial))]

    close = _blocking(AsyncClient.close)
    create = _wrapping(AsyncClient.create, _runner)
    get = _wrapping(AsyncClient.get, _runner)
    get_or_create = _wrapping(AsyncClient.get_or_create, _runner)
    push_code = _blocking(AsyncClient.push_code)
    apply_template = _blocking(AsyncClient.apply_template)
    set_secret = _blocking(AsyncClient.set_secret)
