"""A local file or folder, as the requests of WriteFile."""
import os
import stat
from collections.abc import Iterator

from torpor.v1 import api_pb2 as pb

CHUNK_BYTES = 256 << 10
_PARTS_A_REQUEST = 128


def _parts(source: bytes, path: bytes, status: os.stat_result) -> Iterator[pb.FilePart]:
    info = pb.FileInfo(path=path, mode=stat.S_IMODE(status.st_mode), modify_time_ns=status.st_mtime_ns)
    if stat.S_ISDIR(status.st_mode):
        info.kind = pb.FILE_KIND_FOLDER
        yield pb.FilePart(info=info)
        for name in sorted(os.listdir(source)):
            child = os.path.join(source, name)
            yield from _parts(child, path + b"/" + name if path else name, os.lstat(child))
    elif stat.S_ISLNK(status.st_mode):
        info.kind, info.target = pb.FILE_KIND_SYMLINK, os.readlink(source)
        yield pb.FilePart(info=info)
    elif stat.S_ISREG(status.st_mode):
        with open(source, "rb") as file:
            yield pb.FilePart(info=info, data=file.read(CHUNK_BYTES))
            while data := file.read(CHUNK_BYTES):
                yield pb.FilePart(data=data)
    elif not path:
        raise OSError(f"{os.fsdecode(source)} is neither a file nor a folder")


class Upload:
    """grpcio would hide an exception of the requests, so it is kept in `error`. They then lack their `end`,
    which fails the call."""

    def __init__(self, source: bytes, first: pb.WriteFileRequest) -> None:
        self.error: OSError | None = None
        self._source = source
        self._status = os.stat(source)
        self._first = first

    def __iter__(self) -> Iterator[pb.WriteFileRequest]:
        request, size = pb.WriteFileRequest(), 0
        request.CopyFrom(self._first)
        try:
            for part in _parts(self._source, b"", self._status):
                request.parts.append(part)
                size += len(part.data)
                if size >= CHUNK_BYTES or len(request.parts) == _PARTS_A_REQUEST:
                    yield request
                    request, size = pb.WriteFileRequest(), 0
        except OSError as error:
            self.error = error
            return
        request.end = True
        yield request
