"""A small file system of a node's own, and the ways in which it fails."""
import contextlib
import os
import subprocess

from harness import machine, until


def run(*words):
    subprocess.run(list(map(str, words)), check=True, capture_output=True)


@contextlib.contextmanager
def small_file_system(folder, name="small", mib=400):
    point, image = folder / name, folder / f"{name}.img"
    point.mkdir()
    run("mke2fs", "-qt", "ext4", "-m0", "-b4096", image, f"{mib}M")
    run("mount", "-o", "loop", image, point)
    try:
        yield point
    finally:
        run("umount", "--recursive", point)
        until(lambda: str(image) not in subprocess.check_output(["losetup"], text=True))


@contextlib.contextmanager
def state_on(cluster, disk, with_store=False, **settings):
    """Moves the state folder of a local cluster's first node there, and maybe the store too."""
    places = [cluster.folder / "node-1/state"] + [cluster.store] * with_store
    cluster.local("down")
    with contextlib.ExitStack() as undo:
        undo.callback(cluster.local, "up")
        for place in places:
            run("cp", "-a", place, disk / place.name)
            run("mount", "--bind", disk / place.name, place)
            undo.callback(run, "umount", "--recursive", place)
        undo.callback(cluster.local, "down")
        undo.callback(cluster.check_clean_exit)
        cluster.local("up")
        cluster.restart("node-1", **settings)
        yield


def free_mib(disk):
    status = os.statvfs(disk)
    return status.f_bavail * status.f_frsize / (1 << 20)


@contextlib.contextmanager
def filled(disk):
    """Another program takes every free block, and every one that becomes free at once."""
    with open(disk / "ballast", "wb") as ballast:
        try:
            for step in (1 << 24, 1 << 20, 1 << 16, 1 << 12) * 2:
                with contextlib.suppress(OSError):
                    for _ in range(1 << 12):
                        os.posix_fallocate(ballast.fileno(), os.fstat(ballast.fileno()).st_size, step)
                os.fsync(ballast.fileno())
            yield
        finally:
            (disk / "ballast").unlink()


@contextlib.contextmanager
def read_only(folder):
    """Files that are open stay writable."""
    run("mount", "--rbind", folder, folder)
    try:
        until(lambda: subprocess.run(["mount", "-o", "remount,bind,ro", folder]).returncode == 0,
              "a moment with no write under way")
        yield
    finally:
        run("umount", "--lazy", folder)
        assert not machine.read("/proc/thread-self/mountinfo").count(f" {folder} ro,")


@contextlib.contextmanager
def stalled(disk):
    """Every write waits."""
    run("fsfreeze", "--freeze", disk)
    try:
        yield
    finally:
        run("fsfreeze", "--unfreeze", disk)
