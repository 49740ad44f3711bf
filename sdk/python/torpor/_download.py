"""Writes what a sandbox sends below one local path, and trusts none of it."""
import contextlib
import os
import stat
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from torpor._errors import UnsafePath
from torpor.v1 import api_pb2 as pb


class Download:
    """An entry is made only directly in a folder of this download, which is known to be no link. Files and
    links take their places by a rename, which follows no link and replaces no folder."""

    def __init__(self, destination: Path) -> None:
        self._root = destination.resolve()
        self._folders: dict[bytes, Path] = {}
        self._draft: Path | None = None
        self._writing: tuple[BinaryIO, Path, pb.FileInfo] | None = None

    def take(self, parts: Iterable[pb.FilePart]) -> None:
        for part in parts:
            if part.HasField("info"):
                self.finish()
                self._begin(part.info)
            if self._writing:
                self._writing[0].write(part.data)

    def finish(self) -> None:
        """The current file is whole."""
        if self._writing and self._draft:
            file, place, info = self._writing
            file.close()
            os.chmod(self._draft, info.mode & 0o777)
            os.utime(self._draft, ns=(info.modify_time_ns, info.modify_time_ns))
            os.replace(self._draft, place)
        self.close()

    def close(self) -> None:
        """Clears away a file that is not whole."""
        if self._writing:
            self._writing[0].close()
        if self._draft:
            self._draft.unlink(missing_ok=True)
        self._writing = self._draft = None

    def _locate(self, path: bytes) -> Path:
        if not path and not self._folders:
            return self._root
        parent, _, last = path.rpartition(b"/")
        name = os.fsdecode(last)
        if (parent not in self._folders or path.startswith(b"/") or name in ("", "..") or "\0" in name
                or Path(name).name != name):
            raise UnsafePath(f"the runner has sent the path {os.fsdecode(path)!r}, which is in no folder of "
                             "this download")
        return self._folders[parent] / name

    def _begin(self, info: pb.FileInfo) -> None:
        place = self._locate(info.path)
        if info.kind == pb.FILE_KIND_FOLDER:
            with contextlib.suppress(FileExistsError):
                place.mkdir(info.mode & 0o777 | 0o700)
            if not stat.S_ISDIR(place.lstat().st_mode):
                raise UnsafePath(f"{place} is a link or a file here, and a folder in the runner")
            self._folders[info.path] = place
            return
        self._draft = place.parent / f".torpor-{uuid.uuid4().hex}"
        if info.kind == pb.FILE_KIND_FILE:
            file = open(self._draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600))
            self._writing = file, place, info
        elif info.kind == pb.FILE_KIND_SYMLINK and info.path:
            os.symlink(os.fsdecode(info.target), self._draft)
            os.replace(self._draft, place)
        elif info.kind == pb.FILE_KIND_HARD_LINK and info.path:
            original = self._locate(info.target)
            if not stat.S_ISREG(original.lstat().st_mode):
                raise UnsafePath(f"the runner has sent a hard link to {original}, which is not a file")
            os.link(original, self._draft)
            os.replace(self._draft, place)
        elif not info.path:
            raise UnsafePath("what the runner has sent is neither a file nor a folder")
