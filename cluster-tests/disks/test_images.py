import gzip
import json
import os
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from harness import until
from harness.servers.images import GuardedRedirectHandler, RedirectHandler
from harness.servers.images import Layout, busybox, entry, import_root, link, skopeo, tar, tool
from harness.servers.images import folder as directory

# Version 2, with CAP_NET_BIND_SERVICE.
CAPABILITY = bytes.fromhex("0100000200040000000000000000000000000000")


def run_in(cluster, image, script):
    cluster.create("probe", image=image)
    output = cluster.sh("probe", script)
    cluster.ok("delete", "probe")
    return output


def make_with_umoci(folder):
    """Two layers, of which the second deletes and replaces."""
    image, bundle = f"{folder}/layout:v1", folder / "bundle"
    root = bundle / "rootfs"
    tool("umoci", "init", "--layout", folder / "layout")
    tool("umoci", "new", "--image", image)
    tool("umoci", "unpack", "--image", image, bundle)
    base = tar(*busybox(), entry("gone/deep/file"), entry("srv/old"), entry("srv/kept"))
    (folder / "base.tar").write_bytes(base)
    tool("tar", "-xf", folder / "base.tar", "-C", root)
    tool("umoci", "repack", "--refresh-bundle", "--image", image, bundle)
    shutil.rmtree(root / "gone")
    (root / "srv/old").unlink()
    for name in "srv/new", "srv/e\u0301":
        (root / name).write_text("new")
    os.link(root / "srv/new", root / "srv/twin")
    os.chown(root / "srv/new", 1000, 50)
    os.chmod(root / "srv/new", 0o4750)
    os.setxattr(root / "srv/new", "user.note", b"a\0b")
    os.setxattr(root / "srv/new", "security.capability", CAPABILITY)
    tool("umoci", "repack", "--image", image, bundle)
    tool("umoci", "config", "--image", image, "--config.user", "ann", "--config.env", "FROM_IMAGE=a=b",
         "--config.env", "PATH=/bin", "--config.env", "SHARED=image")
    return f"oci:{image}"


@pytest.mark.cluster(nodes=1)
def test_every_form_of_an_image_gives_the_same_root_and_settings(cluster, folder, registry):
    layout = make_with_umoci(folder)
    saved = skopeo(layout, f"docker-archive:{folder}/saved.tar:app:v1")
    (folder / "saved.tar.gz").write_bytes(gzip.compress((folder / "saved.tar").read_bytes(), 1))
    sources = [[layout], [folder / "layout"], [saved], [folder / "saved.tar.gz"],
               [skopeo(layout, f"oci-archive:{folder}/oci.tar")],
               [skopeo(layout, f"oci:{folder}/zstd:v1", "--dest-compress-format", "zstd")],
               [registry.push(layout, "public/app:v1", "--format", "v2s2")],
               [registry.push(layout, "private/app"), "--username", "ann"]]
    assert any(path.read_bytes().startswith(b"\x28\xb5\x2f\xfd") for path in folder.glob("zstd/blobs/*/*"))
    results = [cluster.ok("--json", "image", "import", "app", *source, stdin=b"a password\r\n")
               for source in sources]
    assert len({json.loads(result)["digest"] for result in results}) == 1
    assert {row["name"]: row["user"] for row in cluster.rows("image", "list")} == {"host": "", "app": "ann"}

    cluster.create("a", image="app", env={"SHARED": "template"})
    assert cluster.sh("a", "echo $FROM_IMAGE $SHARED $PATH $HOME; id -u; touch mine /tmp/mine").split() == [
        "a=b", "template", "/bin", "/home/ann", "1000"]
    assert cluster.sh("a", "test ! -e /gone; cd /srv; echo *; stat -c %a-%u-%g-%h twin; stat -c %Y kept"
                      ).split() == ["e\u0301", "kept", "new", "twin", "4750-1000-50-2", "1000000000"]
    [unpacked] = cluster.folder.glob("node-1/state/images/*/root/srv/new")
    assert os.getxattr(unpacked, "user.note") == b"a\0b"
    assert os.getxattr(unpacked, "security.capability") == CAPABILITY
    assert cluster.create("b", image="app", run_as="root") and cluster.sh("b", "id -u") == "0"

    tool("tar", "--xattrs", "--zstd", "-cf", folder / "root.tar.zst", "-C", folder / "bundle/rootfs", ".")
    for source in folder / "root.tar.zst", folder / "bundle/rootfs":
        cluster.ok("image", "import", "plain", source)
        assert run_in(cluster, "plain", "cd /srv; id -u; stat -c %a-%h twin; cat new") == "0\n4750-2\nnew"


def test_a_registrys_index_gives_this_platforms_image_and_its_refusals_are_named(cluster, folder, registry):
    layout = Layout(folder / "layout")
    images = [layout.image(tar(entry("which", b"other")), architecture="s390x"),
              layout.image(tar(*busybox(), entry("which", b"own")))]
    index = layout.tag("v1", layout.document("index", manifests=images))
    source = registry.push(index, "private/app:v1", "--all")

    def load(call, name, *words, password=b"a password"):
        return call("image", "import", name, *words, "--username", "ann", stdin=password)

    load(cluster.ok, "app", source)
    load(cluster.ok, "other", f"{source[:-3]}@{images[0]['digest']}", "--platform", "linux/s390x")
    assert "401" in cluster.refused("image", "import", "app", source)
    assert "token server: it answered 401" in load(cluster.refused, "app", source, password=b"wrong")
    for *words, cause in [(source + "0", "404: manifest unknown"),
                          (source, "--platform", "linux/mips", "There is: linux/s390x"),
                          ("docker://127.0.0.1:1/app", "connect"),
                          ("docker://127.0.0.1:1/App", "lower case"),
                          ("debian:12", "starts with docker://")]:
        assert cause in load(cluster.refused, "app", *words)
    blob = max(registry.folder.glob("data/**/blobs/**/data"), key=lambda path: path.stat().st_size)
    blob.write_bytes(blob.read_bytes()[:4] + b"time" + blob.read_bytes()[8:])
    assert "layer 1: its content has the digest" in load(cluster.refused, "app", source)
    assert run_in(cluster, "app", "cat /which") == "own"


@pytest.mark.cluster(nodes=1)
def test_a_password_does_not_follow_a_registrys_redirect(cluster, folder, registry):
    layout = Layout(folder / "layout")
    source = layout.tag("v1", layout.image(tar(*busybox(), entry("which", b"redirected"))))
    for name in "public/app", "private/app":
        registry.push(source, name)
    registry.logins.clear()
    for handler in RedirectHandler, GuardedRedirectHandler:
        front = f"docker://127.0.0.1:{registry.serve(handler).server_port}"
        login = {"stdin": b"a password"}
        cluster.ok("image", "import", "app", f"{front}/public/app", "--username", "ann", **login)
        assert run_in(cluster, "app", "cat /which") == "redirected"
        assert f"redirects to http://{registry.address}, which is given no password" in cluster.refused(
            "image", "import", "app", f"{front}/private/app", "--username", "ann", **login)
    assert set(registry.logins) == {None}


@pytest.mark.cluster(nodes=1)
def test_what_an_index_lists_beside_images_is_passed_over(cluster, folder):
    layout = Layout(folder / "layout")
    image = {**layout.image(tar(entry("file"))), "artifactType": "application/vnd.oci.image.config.v1+json"}
    others = [{**layout.blob("", b"<components/>"), "mediaType": "application/xml"},
              {**layout.document("manifest", config=layout.blob("", {}), layers=[layout.blob("", b"signed")]),
               "artifactType": "application/vnd.example.signature"}]
    layout.manifests += others
    layout.tag("v1", layout.document("index", manifests=[*others, image]))
    assert cluster.rows("image", "import", "app", layout.path)[0]["entries"] == 1


@pytest.mark.cluster(nodes=1)
def test_layers_apply_in_order_and_a_hostile_one_is_refused(cluster, folder, api, pb):
    layout, outside = Layout(folder / "layout"), folder / "outside"
    outside.mkdir()
    base = tar(*busybox(), entry("d/opaque/old"), entry("d/opaque/sub/old"), entry("d/folder/file"),
               entry("d/first", b"old"), link("d/second", "d/first", tarfile.LNKTYPE),
               entry("d/was-a-folder/sh"), link("up", "../../.."), link("out", outside),
               link("etc/hosts", outside / "hosts"), link("etc/ssl", outside))
    top = tar(entry("d/opaque/sub/new"), entry("d/opaque/.wh..wh..opq"), entry("d/same"), entry("d/.wh.same"),
              entry("d/first", b"new"), entry("d/folder", b"a file"), entry("bin/added", uid=70000),
              link("d/was-a-folder", "/usr/bin"), entry("d/was-a-folder/.wh.sh"),
              entry("d/disk", type=tarfile.BLKTYPE),
              directory("d/hidden", pax_headers={"SCHILY.xattr.trusted.overlay.opaque": "y"}))
    cluster.ok("image", "import", "app", layout.tag("sound", layout.image(base, b"", top)))
    script = "cd /d; find . ! -type d | sort; cat first second; stat -c ' %u' /usr/bin/added"
    assert run_in(cluster, "app", script).split() == [
        "./first", "./folder", "./opaque/sub/new", "./same", "./second", "./was-a-folder", "newold", "65534"]
    [hidden] = cluster.folder.glob("node-1/state/images/*/root/d/hidden")
    assert os.listxattr(hidden) == []

    huge = entry("zeros", size=40 << 30)[0].tobuf(tarfile.PAX_FORMAT) + bytes(1 << 20)
    ballast = {"SCHILY.xattr.user.ballast": "x" * 20000}
    escapes = [tar(entry("../escaped")), tar(link("own", outside), entry("own/escaped")),
               tar(link("hard", f"../../..{outside}", tarfile.LNKTYPE))]
    for i, (layer, cause) in enumerate([*((layer, "may escape the root") for layer in escapes),
                                        (tar(entry("up/escaped")), "may escape the root"),
                                        (tar(entry("out/escaped")), "may escape the root"),
                                        (huge, "expands past the limit of 32 GiB"),
                                        (tar(entry("a/" * 300 + "b")), "limit of 256 names"),
                                        (tar(entry("etc")), "/etc must be a folder"),
                                        (tar(entry("f", pax_headers=ballast)), "limit of 4000 bytes"),
                                        (tar(entry("cut", bytes(9999)))[:2000], "damaged"),
                                        (b"no archive" * 100, "no tar archive")], 1):
        source = layout.tag(f"t{i}", layout.image(base, layer))
        assert cause in cluster.refused("image", "import", "bad", source)
    assert "should have sha256:000" in cluster.refused(
        "image", "import", "bad", layout.tag("forged", layout.image(base, diff_ids=["sha256:" + "0" * 64])))
    assert "There is: sound, t1" in cluster.refused("image", "import", "bad", layout.path)
    assert "cut short" in cluster.refused("image", "import", "bad", "-", stdin=base[:1024])
    # The scheduler does not count on the CLI.
    for data, end in *((layer, True) for layer in [*escapes, huge]), (base, False):
        with pytest.raises(grpc.RpcError) as refusal:
            api.ImportImage(iter([pb.ImportImageRequest(name="bad", data=data, end=end)]))
        assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert [row["name"] for row in cluster.rows("image", "list")] == ["host", "app"]
    assert not any(outside.iterdir())


def test_a_node_fetches_an_image_once_and_it_is_kept_as_long_as_anything_needs_it(cluster):
    cluster.restart("node-2", image_retention="200ms")
    import_root(cluster, "app", entry("version", b"1"), entry("ballast", os.urandom(20 << 20)))
    cluster.apply(name="app", image="app")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: cluster.create(name, "--template", "app", "--node", "node-1"), "abcd"))
    assert cluster.logs()["node-1"].count("fetching image") == 1
    for name in "bcd":
        cluster.ok("delete", name)

    import_root(cluster, "app", entry("version", b"2"))
    assert run_in(cluster, "app", "cat /version") == "2"
    assert 'template "app" has this image' in cluster.refused("image", "delete", "app")
    for name in "app", "probe":
        cluster.ok("template", "delete", name)
    cluster.ok("image", "delete", "app")
    assert 'no image "app"' in cluster.refused("template", "apply", "-", stdin=b"{name: b, image: app}")
    assert "built in" in cluster.refused("image", "delete", "host")
    cluster.ok("hibernate", "a")
    cluster.ok("store", "gc")
    assert len({path.parent for path in cluster.stored("images")}) == 1

    part = next(path for path in cluster.stored("images") if path.name == "1")
    sound = part.read_bytes()
    part.write_bytes(sound[:-1])
    assert "fetch image app" in cluster.refused("wake", "a", "--node", "node-2")
    part.write_bytes(sound)
    cluster.ok("wake", "a", "--node", "node-2")
    assert cluster.sh("a", "cat /version") == "1"
    cluster.ok("delete", "a")
    cluster.ok("store", "gc")
    assert not cluster.stored("images")
    until(lambda: not any(cluster.folder.glob("node-2/state/images/*.*")))
