"""A folder of code, as the archive that PushCode takes."""
import io
import os
import stat
import tarfile
from pathlib import Path

from torpor._errors import InvalidArgument

_LIMIT_BYTES = 256 << 20


def _add(archive: tarfile.TarFile, folder: Path, prefix: str) -> None:
    for path in sorted(folder.iterdir()):
        status, entry = path.lstat(), tarfile.TarInfo(prefix + path.name)
        entry.mode = 0o755 if status.st_mode & stat.S_IXUSR else 0o644
        if stat.S_ISDIR(status.st_mode):
            entry.type = tarfile.DIRTYPE
            archive.addfile(entry)
            _add(archive, path, entry.name + "/")
        elif stat.S_ISLNK(status.st_mode):
            entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(path)
            archive.addfile(entry)
        elif not stat.S_ISREG(status.st_mode):
            raise InvalidArgument(f"{path} is not a file, a folder or a link")
        elif archive.offset + status.st_size > _LIMIT_BYTES:
            raise InvalidArgument(f"with {path}, the code is larger than the limit of 256MiB")
        else:
            entry.size = status.st_size
            with path.open("rb") as file:
                archive.addfile(entry, file)


def pack(folder: Path) -> bytes:
    """It has no times and no owners, so the same content is the same version."""
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w", format=tarfile.GNU_FORMAT) as archive:
        _add(archive, folder, "")
    return output.getvalue()
