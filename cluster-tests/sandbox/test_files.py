import hashlib
import os
import random
import stat
import time

import grpc
import pytest

from harness import until

pytestmark = pytest.mark.cluster(nodes=1)


def describe(root):
    found = {}
    for path in [root, *root.rglob("*")]:
        status = path.lstat()
        content = os.readlink(path) if path.is_symlink() else None if path.is_dir() else path.read_bytes()
        found[path.relative_to(root)] = (status.st_mode, status.st_mtime_ns, content,
                                         path.is_dir() or status.st_nlink)
    return found


def test_a_folder_goes_there_and_back_with_its_modes_times_links_and_names(cluster, folder):
    tree = folder / "tree"
    (tree / "sealed/empty").mkdir(parents=True)
    names = "plain", "sealed/a b", "-n", "line\nbreak", os.fsdecode(b"latin\xe9"), "x" * 255
    for i, name in enumerate(names):
        (tree / name).write_bytes(random.Random(i).randbytes(i * 200000))
        (tree / name).chmod([0o644, 0o755, 0o400, 0][i % 4])
    os.link(tree / "sealed/a b", tree / "twin")
    (tree / "relative").symlink_to("sealed/a b")
    (tree / "dangling").symlink_to("/no/such/file")
    (tree / "sealed").chmod(0o555)
    os.utime(tree / "plain", ns=(0, -1500000000))
    cluster.create("a")
    cluster.ok("hibernate", "a")
    assert cluster.rows("cp", tree, "a:")[0]["entries"] == 12
    cluster.ok("cp", "a:/workspace/tree/", folder / "back")
    assert describe(folder / "back") == describe(tree)

    cluster.ok("cp", f"{tree}/.", "a:/tmp")
    cluster.ok("cp", tree / "relative", "a:tree/plain")
    assert cluster.sh("a", "cd /tmp; cmp $OLDPWD/tree/plain twin; stat -c %a twin .") == "755\n1777"
    cluster.sh("a", "mkfifo tree/fifo; chmod 6755 tree/plain")
    assert b"left out fifo" in cluster.run("cp", "a:tree/.", folder / "back").stderr
    assert stat.S_IMODE((folder / "back/plain").stat().st_mode) == 0o755

    for *words, cause in [(folder / "nope", "a:", "nope: No such file"),
                          ("a:nope", folder, "a: nope: No such file"),
                          (tree / "plain", "a:nope/", "No such file"),
                          (tree, "a:tree/plain", "a file is in the way"),
                          (tree / "plain", "a:/dev/null", "in the way"),
                          ("a:tree/fifo", folder, "not a file"),
                          ("a:x", "a:y", "one side"),
                          (tree, "b:", 'no runner "b"')]:
        assert cause in cluster.refused("cp", *words)


def test_files_are_written_read_listed_renamed_and_removed(cluster):
    cluster.create("a")
    cluster.ok("file", "write", "a:deep/er/note", stdin=b"\0first")
    cluster.sh("a", "cd deep/er; chmod 750 note; chown 12:34 note; ln -s note link")
    cluster.sh("a", "touch deep/er/$(printf 'b\\351\\033')")
    cluster.ok("file", "write", "a:deep/er/link", stdin=b"second")
    assert cluster.ok("file", "read", "a:deep/er/note", "--from", "3") == "ond"
    [note] = cluster.rows("file", "stat", "a:deep/er/link", "--follow")
    assert {"kind": "file", "mode": "0750", "uid": 12, "gid": 34, "size_bytes": 6}.items() <= note.items()
    listed = cluster.rows("file", "list", "a:deep/er")
    assert [row["kind"] for row in listed] == ["file", "symlink", "file"] and listed[1]["target"] == "note"
    assert listed[0]["name_b64"] == "Yukb" and "\033" not in cluster.ok("file", "list", "a:deep/er")
    cluster.sh("a", "mkdir many; cd many; seq 5000 | xargs touch")
    assert len(cluster.rows("file", "list", "a:many")) == 5000

    for _ in range(2):
        cluster.ok("file", "mkdir", "a:new/home")
    cluster.ok("file", "rename", "a:deep/er/note", "new/home/note")
    cluster.sh("a", "ln -s /workspace/new deep/out")
    for words, cause in [(["remove", "a:deep"], "not empty"), (["remove", "-r", "a:/"], "never removed"),
                         (["read", "a:deep"], "Is a directory"),
                         (["mkdir", "a:new/home/note"], "File exists"),
                         (["stat", "a:nope"], "No such file"), (["stat", "a:" + "x" * 5000], "limit"),
                         (["rename", "a:new", "/tmp/new"], "another mount"),
                         (["read", "a:new/home/note", "--user", "nobody"], "Permission denied")]:
        assert cause in cluster.refused("file", *words)
    cluster.ok("file", "remove", "-r", "a:deep")
    assert cluster.sh("a", "ls; cat new/home/note") == "many\nnew\nsecond"
    assert cluster.audit(method="RenameFile")[0]["detail"] == "deep/er/note; to new/home/note"


def test_any_size_is_copied_each_way_slowly_through_little_memory(cluster):
    cluster.create("a", resources={"memory": "48MiB"})
    block = random.Random(1).randbytes(1 << 20)
    for size in 0, 1, (256 << 10) + 1, 256 << 20:
        sent, received = hashlib.sha256(), hashlib.sha256()
        writer = cluster.spawn("cp", "-", "a:file")
        for at in range(0, size, len(block)):
            part = (b"%09d" % at + block[9:])[:size - at]
            sent.update(part)
            writer.stdin.write(part)
            time.sleep(0.002)
        writer.stdin.close()
        writer.stdin = None
        assert writer.wait() == 0
        reader = cluster.spawn("cp", "a:file", "-")
        while part := reader.stdout.read(1 << 20):
            received.update(part)
            time.sleep(0.0002)
        assert reader.wait() == 0 and sent.digest() == received.digest()


def test_an_upload_that_breaks_off_or_finds_no_room_leaves_the_old_file(cluster, folder, api, pb):
    node = cluster.create("a", resources={"disk": "32MiB"})["node"]
    cluster.sh("a", "echo old >file")
    for cut in lambda: writer.kill(), lambda: cluster.restart(node), lambda: cluster.ok("hibernate", "a"):
        writer = cluster.spawn("file", "write", "a:file")
        writer.stdin.write(bytes(1 << 20))
        until(lambda: "torpor-files" in cluster.sh("a", "cat /proc/[0-9]*/comm 2>&- || true"))
        cut()
        assert cluster.sh("a", "ls -A; cat file") == "file\nold"
    (folder / "big").write_bytes(bytes(64 << 20))
    assert "No space left" in cluster.refused("cp", folder / "big", "a:file")
    request = pb.WriteFileRequest(name="a", path=b"file", parts=[pb.FilePart(data=b"new")])
    with pytest.raises(grpc.RpcError, match="before one with `end`"):
        api.WriteFile(iter([request]))
    assert cluster.sh("a", "ls -A; cat file") == "file\nold"
    api.WriteFile(iter([request, pb.WriteFileRequest(end=True)]))
    assert cluster.sh("a", "cat file") == "new"


def test_a_download_follows_no_link_that_an_earlier_one_has_left(cluster, folder):
    (folder / "outside").mkdir()
    (folder / "outside/precious").write_text("kept")
    cluster.create("a")
    cluster.sh("a", f"mkdir d; ln -s {folder}/outside d/folder; ln -s {folder}/outside/precious d/file")
    cluster.ok("cp", "a:d", folder)
    cluster.sh("a", "rm d/*; echo new >d/file")
    cluster.ok("cp", "a:d", folder)
    cluster.sh("a", "mkdir d/folder; echo new >d/folder/precious")
    for source, destination in ("a:d", folder), ("a:d/folder", folder / "d"):
        assert "a link, which is not followed" in cluster.refused("cp", source, destination)
    assert (folder / "d/file").read_text() == "new\n" and (folder / "outside/precious").read_text() == "kept"
