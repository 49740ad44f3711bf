"""Code bundles and templates."""
import io
import os
import tarfile

import grpc
import pytest

pytestmark = pytest.mark.cluster(nodes=1)
TEMPLATE = "name: t\ncommand: [sleep, 600]\nenv: {A: 1, B: no}\nresources:\n  memory: 4GiB\n  cpu: 0.5\n"


@pytest.fixture
def code(folder):
    (folder / "code/lib").mkdir(parents=True)
    (folder / "code/lib/naïve name").write_text("one")
    (folder / "code/run").write_text("#!/bin/sh\ncat /opt/runner/link\n")
    (folder / "code/run").chmod(0o700)
    (folder / "code/link").symlink_to("lib/naïve name")
    return folder / "code"


def test_versions_follow_the_content(cluster, code):
    assert cluster.ok("code", "push", "c", code) == "c@1\n"
    os.utime(code / "run", (1, 1))
    assert cluster.ok("code", "push", "c", code) == "c@1\n"
    (code / "link").write_text("two")
    assert cluster.ok("code", "push", "c", code) == "c@2\n"
    assert [(row["name"], row["version"]) for row in cluster.rows("code", "list")] == [("c", 1), ("c", 2)]

    assert cluster.create("old", code="c@1")["code"] == "c@1"
    assert cluster.create("new", code="c")["code"] == "c@2"
    assert [cluster.sh(name, "/opt/runner/run") for name in ("old", "new")] == ["one", "two"]
    assert cluster.ok("code", "push", "same", code) == "same@1\n" and len(cluster.stored("code")) == 2


def test_a_bundle_of_many_messages_arrives_whole(cluster, code):
    blob = os.urandom(9 << 20)
    (code / "blob").write_bytes(blob)
    cluster.ok("code", "push", "c", code)
    cluster.create("a", code="c")
    assert cluster.run("exec", "a", "--", "cat", "/opt/runner/blob").stdout == blob


def test_a_folder_that_is_no_bundle_is_refused(cluster, code):
    assert "nope" in cluster.refused("code", "push", "c", code / "nope")
    (code / "out").symlink_to("../../etc/passwd")
    assert "out" in cluster.refused("code", "push", "c", code)
    assert cluster.rows("code", "list") == []


def archive_of(*names):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name in names:
            tar.addfile(tarfile.TarInfo(name))
    return archive.getvalue()


def test_the_scheduler_refuses_an_archive_that_escapes(api, pb):
    with pytest.raises(grpc.RpcError) as refusal:
        api.PushCode(iter([pb.PushCodeRequest(name="c", data=archive_of("../evil"))]))
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT and "../evil" in refusal.value.details()
    assert api.PushCode(iter([pb.PushCodeRequest(name="c", data=archive_of("good"))])).version == 1


def test_a_push_that_breaks_off_stores_nothing(api, pb):
    def parts():
        yield pb.PushCodeRequest(name="c", data=archive_of("half")[:512])
        api.ListCode(pb.ListCodeRequest())  # The part has left by the time that this returns.
        raise OSError("the client's disk fails")

    for _ in range(200):
        with pytest.raises(grpc.RpcError):
            api.PushCode(parts())
    assert api.PushCode(iter([pb.PushCodeRequest(name="c", data=archive_of("whole"))])).version == 1
    assert len(api.ListCode(pb.ListCodeRequest()).code) == 1


def apply(cluster, folder, data):
    (folder / "t.yaml").write_bytes(data)
    return cluster.run("template", "apply", folder / "t.yaml")


def test_a_template_reads_the_same_however_it_is_saved(cluster, folder):
    variants = [TEMPLATE.encode(), TEMPLATE.replace("\n", "\r\n").encode("utf-8-sig"),
                TEMPLATE.encode("utf-16"), ("---\n# Comment\n" + TEMPLATE.replace("4GiB", "4G")).encode()]
    for data in variants:
        assert apply(cluster, folder, data).stdout == b"t\n"
        [shown] = cluster.rows("template", "show", "t")
        assert (shown["command"], shown["env"]) == (["sleep", "600"], {"A": "1", "B": "no"})
        assert shown["resources"] == {"cpu": 0.5, "memory_bytes": 4 << 30, "disk_bytes": 10 << 30,
                                      "pids": 4096}
        cluster.ok("template", "delete", "t")


def test_a_shown_template_can_be_applied_again(cluster, folder):
    apply(cluster, folder, TEMPLATE.encode())
    shown = cluster.ok("template", "show", "t")
    assert apply(cluster, folder, shown.replace("name: t", "name: u").encode()).returncode == 0
    assert cluster.ok("template", "show", "u") == shown.replace("name: t", "name: u")
    assert [row["name"] for row in cluster.rows("template", "list")] == ["default", "t", "u"]


def test_a_bad_template_names_the_cause_and_changes_nothing(cluster, folder):
    apply(cluster, folder, TEMPLATE.encode())
    before = cluster.rows("template", "list")
    for text, causes in {
        "name: t\n\ncomand: [x]\n": ["t.yaml, line 3", "comand"],
        "name: t\nresources:\n  memroy: 1G\n": ["t.yaml, line 3", "memroy"],
        "name: t\nresources: {memory: lots}\n": ["t.yaml, line 2", "lots"],
        "name: t\nresources: {memory: 1KiB}\n": ["memory", "16MiB"],
        "name: t\nname: u\n": ["t.yaml, line 2", "name"],
        "name: t\ncommand: python3 main.py\n": ["t.yaml, line 2", "list"],
        "name: t\ncode: nope\n": ["nope"],
        "name: t\nimage: ubuntu\n": ["ubuntu"],
        "name: t\nenv: {TORPOR_SOCKET: x}\n": ["TORPOR_"],
        "name: t\npurge: [.cache]\n": ["purge", "absolute"],
        "name: t\npurge: [//workspace/cache/..]\n": ["all of /workspace"],
        "name: t\npurge: [/]\n": ["all of /workspace"],
        "name: t\npurge: [/opt]\n": ["/opt/runner"],
        "name: t\ncheck: ['']\n": ["check", "empty"],
        "name: t\nswap_timeout: never\n": ["swap_timeout", "10m"],
        "name: default\n": ["built"],
        "image: host\n": ["name"],
        "": ["t.yaml"],
    }.items():
        result = apply(cluster, folder, text.encode())
        assert result.returncode == 1 and all(cause in result.stderr.decode() for cause in causes), result
    assert cluster.rows("template", "list") == before
