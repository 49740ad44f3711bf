"""The handle of one runner."""
import math
import os
import posixpath
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from torpor import _values
from torpor._config import LocalPath
from torpor._connection import Connection
from torpor._download import Download
from torpor._errors import InvalidArgument, NotFound, Unavailable
from torpor._events import AsyncEvents
from torpor._reply import AsyncReply, OnInterrupted
from torpor._upload import CHUNK_BYTES, Upload
from torpor._values import ExecResult, FileInfo, RunnerInfo, Sent, Snapshot, Timer
from torpor.v1 import api_pb2 as pb

Data = str | bytes
_KIND_NUMBERS = {word: number for number, word in _values.EVENT_KINDS.items() if number}


def new_key() -> str:
    return uuid.uuid4().hex


def new_name() -> str:
    return f"runner-{new_key()[:12]}"


def chunks(data: bytes) -> Iterator[bytes]:
    return (data[start:start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))


async def exists(connection: Connection, name: str) -> bool:
    """With a caller's own key, a call that creates a runner also succeeds if an earlier call has done so."""
    try:
        await connection.call("GetRunner", pb.GetRunnerRequest(name=name), repeat=True)
    except NotFound:
        return False
    return True


def _bytes(data: Data) -> bytes:
    return data.encode() if isinstance(data, str) else data


def _list(texts: str | Sequence[str]) -> Sequence[str]:
    return [texts] if isinstance(texts, str) else texts


def _milliseconds(what: str, seconds: float | None) -> int:
    """To the API, zero means that there is none."""
    if seconds is not None and not 0 <= seconds < math.inf:
        raise InvalidArgument(f"{what} must be a number of seconds from zero up, not {seconds}")
    return 0 if seconds is None else max(math.ceil(seconds * 1000), 1)


class AsyncRunner:
    """It stands for one runner, and not for a later one of the same name. `info` is what the last call has
    told of it. Leaving a `with` block deletes the runner only if the call that gave this handle has
    created it."""

    def __init__(self, connection: Connection, runner: pb.Runner, *, is_new: bool = False) -> None:
        self.name = runner.name
        self.id = runner.id
        self._connection = connection
        self._latest = runner
        self._is_new = is_new

    def __repr__(self) -> str:
        return f"<runner {self._place}>"

    async def __aenter__(self) -> "AsyncRunner":
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._is_new:
            await self.delete()

    @property
    def info(self) -> RunnerInfo:
        return _values.runner_info(self._latest)

    @property
    def _place(self) -> str:
        return f"{self._latest.region}/{self.name}"

    @property
    def _address(self) -> str:
        return f"{self._place}#{self.id}"

    async def _read(self, method: str, request: Any) -> Any:
        return await self._connection.call(method, request, repeat=True)

    async def _change(self, method: str, request: Any, *, repeat: bool) -> Any:
        if not repeat:
            await self._connection.find_scheduler()
        return await self._connection.call(method, request, repeat=repeat)

    # ---- Inbox and log

    async def send(self, data: Data, *, key: str | None = None) -> Sent:
        """Returns once the input is durable. For 24 hours, the same `key` appends nothing."""
        request = pb.SendRequest(name=self._address, data=_bytes(data), idempotency_key=key or new_key(),
                                 key_is_brief=not key)
        sent = await self._connection.call("Send", request, repeat=True)
        return Sent(sent.input, sent.from_seq)

    async def ask(self, data: Data, *, key: str | None = None, timeout: float | None = None,
                  on_interrupted: OnInterrupted | None = None) -> AsyncReply:
        """Sends, and returns the reply to come. With a `key` that was used, that is the first one's reply.
        After `timeout` seconds, reading it raises TimedOut, and the input goes on. If the turn starts
        again, `on_interrupted` is called with the outputs that it has abandoned."""
        return AsyncReply(self, await self.send(data, key=key), timeout, on_interrupted)

    async def cancel(self, input: int | None = None) -> int:
        """Stops an input, by default the oldest that has not ended, and returns its number."""
        request = pb.CancelRequest(name=self._address, input=input or 0)
        hit: pb.CancelResponse = await self._change("Cancel", request, repeat=False)
        return hit.input

    def events(self, from_seq: int = 1, *, kinds: str | Sequence[str] = (), tail: int | None = None,
               follow: bool = False, timeout: float | None = None) -> AsyncEvents:
        """The log from a position, or its last `tail` events. Reading never wakes the runner."""
        if unknown := [kind for kind in _list(kinds) if kind not in _KIND_NUMBERS]:
            raise InvalidArgument(f'the kind "{unknown[0]}" is not one of {", ".join(_KIND_NUMBERS)}')
        if from_seq < 0 or (tail is not None and tail < 1):
            raise InvalidArgument("from_seq cannot be negative, and tail must be at least 1")
        request = pb.ReadLogRequest(name=self._place, runner_id=self.id, from_seq=from_seq, tail=tail or 0,
                                    kinds=[_KIND_NUMBERS[kind] for kind in _list(kinds)], follow=follow)
        return AsyncEvents(self._connection, request, timeout)

    async def create_timer(self, data: Data, *, after: float | None = None, every: float | None = None,
                           key: str | None = None) -> Timer:
        """Sends an input `after` so many seconds, and again `every` so many."""
        request = pb.CreateTimerRequest(name=self._address, data=_bytes(data),
                                        after_ms=_milliseconds("after", after),
                                        every_ms=_milliseconds("every", every),
                                        idempotency_key=key or new_key())
        return _values.timer(await self._change("CreateTimer", request, repeat=True))

    async def timers(self) -> list[Timer]:
        response = await self._read("ListTimers", pb.ListTimersRequest(name=self._address))
        return [_values.timer(timer) for timer in response.timers]

    async def delete_timer(self, id: int) -> None:
        await self._change("DeleteTimer", pb.DeleteTimerRequest(name=self._address, id=id), repeat=False)

    # ---- Commands and files

    async def exec(self, command: str | Sequence[str], *, stdin: Data = b"", cwd: str = "",
                   env: Mapping[str, str] | None = None, user: str = "", timeout: float | None = None,
                   on_stdout: Callable[[bytes], object] | None = None,
                   on_stderr: Callable[[bytes], object] | None = None) -> ExecResult:
        """Runs a text in `sh`, or a list as it is. A status other than zero is no error. Output that goes
        to a callback is not in the result."""
        start = pb.ExecStart(name=self._address, folder=cwd, env=env, user=user,
                             command=["sh", "-c", command] if isinstance(command, str) else command,
                             timeout_ms=_milliseconds("timeout", timeout))
        requests = [pb.ExecRequest(start=start)]
        requests += (pb.ExecRequest(stdin=data) for data in chunks(_bytes(stdin)))
        stdout: list[bytes] = []
        stderr: list[bytes] = []
        await self._connection.find_scheduler()
        stream = await self._connection.open("Exec", requests, repeat=False)
        try:
            while (response := await stream.next()) is not None:
                if response.stdout:
                    (on_stdout or stdout.append)(response.stdout)
                elif response.stderr:
                    (on_stderr or stderr.append)(response.stderr)
                elif response.HasField("exit"):
                    return ExecResult(response.exit.status, b"".join(stdout), b"".join(stderr),
                                      response.exit.timed_out, response.exit.out_of_memory)
        finally:
            stream.close()
        raise Unavailable("the command was cut off")

    async def read_file(self, path: str, *, user: str = "") -> bytes:
        request = pb.ReadFileRequest(name=self._address, user=user, path=os.fsencode(path))
        responses = await self._connection.gather("ReadFile", request)
        return b"".join(part.data for response in responses for part in response.parts)

    async def write_file(self, path: str, data: Data, *, user: str = "") -> None:
        """Makes the folders above it. The file takes the place of an old one only once it is whole."""
        requests = [pb.WriteFileRequest(parts=[pb.FilePart(data=chunk)]) for chunk in chunks(_bytes(data))]
        requests = requests or [pb.WriteFileRequest()]
        requests[0].MergeFrom(self._write_request(path, user))
        requests[-1].end = True
        await self._change("WriteFile", requests, repeat=False)

    def _write_request(self, path: str, user: str) -> pb.WriteFileRequest:
        return pb.WriteFileRequest(name=self._address, user=user, path=os.fsencode(path), parents=True)

    async def upload(self, local: LocalPath, path: str, *, user: str = "") -> None:
        """Makes `path` a copy of a local file or folder. A folder is merged with one that exists."""
        upload = Upload(os.fsencode(local), self._write_request(path, user))
        try:
            await self._change("WriteFile", upload, repeat=False)
        finally:
            if upload.error:
                raise upload.error from None

    async def download(self, path: str, local: LocalPath, *, user: str = "") -> None:
        """The reverse of upload(). It writes nothing outside `local`, whatever the sandbox sends."""
        request = pb.ReadFileRequest(name=self._address, user=user, path=os.fsencode(path), recursive=True)
        download = Download(Path(local))
        stream = await self._connection.open("ReadFile", request, repeat=True)
        try:
            while (response := await stream.next()) is not None:
                await self._connection.transport.on_disk(lambda: download.take(response.parts))
            await self._connection.transport.on_disk(download.finish)
        finally:
            stream.close()
            download.close()

    async def list_files(self, path: str = ".", *, user: str = "") -> list[FileInfo]:
        """What a folder holds, by name."""
        request = pb.ListFilesRequest(name=self._address, user=user, path=os.fsencode(path))
        responses = await self._connection.gather("ListFiles", request)
        files = [_values.file_info(file, os.fsdecode(file.path)) for part in responses for file in part.files]
        return sorted(files, key=lambda file: file.name)

    async def stat(self, path: str, *, user: str = "") -> FileInfo:
        """Of a link, that itself."""
        request = pb.StatFileRequest(name=self._address, user=user, path=os.fsencode(path))
        return _values.file_info(await self._read("StatFile", request), posixpath.basename(path.rstrip("/")))

    async def make_folder(self, path: str, *, user: str = "") -> None:
        request = pb.MakeFolderRequest(name=self._address, user=user, path=os.fsencode(path))
        await self._change("MakeFolder", request, repeat=False)

    async def rename(self, path: str, new_path: str, *, user: str = "") -> None:
        request = pb.RenameFileRequest(name=self._address, user=user, path=os.fsencode(path),
                                       new_path=os.fsencode(new_path))
        await self._change("RenameFile", request, repeat=False)

    async def remove(self, path: str, *, recursive: bool = False, user: str = "") -> None:
        request = pb.RemoveFileRequest(name=self._address, user=user, path=os.fsencode(path),
                                       recursive=recursive)
        await self._change("RemoveFile", request, repeat=False)

    # ---- Lifecycle

    async def refresh(self) -> RunnerInfo:
        self._latest = await self._read("GetRunner", pb.GetRunnerRequest(name=self._address))
        return self.info

    async def hibernate(self, *, force: bool = False, deadline: float | None = None) -> None:
        """Waits for the current input, up to `deadline`. Then it fails, or with `force` interrupts."""
        request = pb.HibernateRunnerRequest(name=self._address, force=force,
                                            deadline_ms=_milliseconds("deadline", deadline))
        self._latest = await self._change("HibernateRunner", request, repeat=True)

    async def wake(self) -> None:
        self._latest = await self._change("WakeRunner", pb.WakeRunnerRequest(name=self._address), repeat=True)

    async def snapshot(self, *, key: str | None = None) -> Snapshot:
        """Stores the disk with the log's position, until that is deleted."""
        request = pb.CreateSnapshotRequest(name=self._address, idempotency_key=key or new_key())
        return _values.snapshot(await self._change("CreateSnapshot", request, repeat=True))

    async def snapshots(self) -> list[Snapshot]:
        """Oldest first, with the automatic ones."""
        pages = await self._connection.pages("ListSnapshots", pb.ListSnapshotsRequest(name=self._address))
        return [_values.snapshot(snapshot) for page in pages for snapshot in page.snapshots]

    async def delete_snapshot(self, id: int) -> None:
        request = pb.DeleteSnapshotRequest(name=self._address, id=id)
        await self._change("DeleteSnapshot", request, repeat=False)

    async def fork(self, name: str | None = None, *, snapshot: int | None = None, owner: str = "",
                   labels: Mapping[str, str] | None = None, key: str | None = None) -> "AsyncRunner":
        """A new runner with this one's disk and state, as they are now or were at a snapshot."""
        request = pb.ForkRunnerRequest(name=self._address, new_name=new_name() if name is None else name,
                                       snapshot=snapshot or 0, owner=owner, labels=labels,
                                       idempotency_key=key or new_key())
        place = f"{self._latest.region}/{request.new_name}"
        is_new = not key or not await exists(self._connection, place)
        return AsyncRunner(self._connection, await self._change("ForkRunner", request, repeat=True),
                           is_new=is_new)

    async def rewind(self, snapshot: int, *, key: str | None = None) -> int:
        """Returns the snapshot that holds what the runner had before. A rewind to that undoes this one."""
        request = pb.RewindRunnerRequest(name=self._address, snapshot=snapshot,
                                         idempotency_key=key or new_key())
        self._latest = await self._change("RewindRunner", request, repeat=True)
        return int(self._latest.undo_snapshot)

    async def egress(self, *, allow: str | Sequence[str] = (), remove: str | Sequence[str] = ()) -> list[str]:
        """Returns the rules of what the runner may reach, once any change is enforced."""
        if not allow and not remove:
            return list((await self._read("GetEgress", pb.GetEgressRequest(name=self._address))).rules)
        request = pb.UpdateEgressRequest(name=self._address, allow=_list(allow), remove=_list(remove))
        return list((await self._change("UpdateEgress", request, repeat=True)).rules)

    async def delete(self) -> None:
        """With its disk, inbox and log. It is no error if it is gone."""
        request = pb.DeleteRunnerInstanceRequest(name=self._place, id=self.id)
        await self._connection.call("DeleteRunnerInstance", request, repeat=True)
