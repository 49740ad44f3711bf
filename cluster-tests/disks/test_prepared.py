"""Templates that start from a snapshot, and rebasing."""
from harness.servers.images import entry, import_root
from harness.servers.images import folder as directory


def test_a_template_starts_from_a_snapshot_and_needs_neither_that_nor_its_runner(cluster):
    import_root(cluster, "app", entry("version", b"1"))
    cluster.create("seed", image="app", resources={"disk": "256MiB"})
    cluster.sh("seed", "head -c 30000000 /dev/urandom >/usr/bin/tool; echo set >config")
    digest = cluster.sh("seed", "sha256sum /usr/bin/tool")
    reference = f"seed@{cluster.snapshot('seed')}"
    cluster.sh("seed", "echo later >config")
    for template, cause in [("snapshot: seed", "RUNNER@ID"), ("snapshot: seed@99", "no snapshot 99"),
                            (f"snapshot: {reference}, image: host", 'has the image "app"'),
                            (f"snapshot: {reference}, resources: {{disk: 1G}}", "a disk of 256MiB")]:
        assert cause in cluster.refused("template", "apply", "-",
                                        stdin=f"{{name: ready, {template}}}".encode())
    cluster.apply(name="ready", snapshot=reference)
    for kind in [], ["template"]:
        cluster.ok(*kind, "delete", "seed")
    cluster.ok("image", "delete", "app")
    cluster.ok("store", "gc")
    cluster.ok("template", "apply", "-", stdin=cluster.ok("template", "show", "ready").encode())

    for name in "ab":
        assert cluster.rows("create", name, "--template", "ready", "--node", "node-1")[0]["image"] == "app"
        assert cluster.sh(name, f"cat config /version; echo {name} >config") == "set\n1"
        cluster.ok("hibernate", name)
    assert cluster.stored_mib() < 2
    cluster.ok("fork", "a", "twin", "--node", "node-1")
    cluster.ok("hibernate", "twin")
    cluster.ok("template", "delete", "ready")
    for name in "ab":
        cluster.ok("delete", name)
    cluster.ok("store", "gc")
    cluster.ok("wake", "twin", "--node", "node-2")
    assert cluster.sh("twin", "cat config; sha256sum /usr/bin/tool") == f"a\n{digest}"
    cluster.ok("store", "check")
    cluster.ok("delete", "twin")
    cluster.ok("store", "gc")
    assert not cluster.stored("images")


def test_a_rebase_keeps_the_users_folders_lists_what_it_resets_and_can_be_rewound(cluster, folder):
    for version in "12":
        import_root(cluster, f"v{version}", entry("usr/lib/patched", version.encode()), entry("srv/deleted"),
                    entry("root/.profile"))
    (folder / "precious").write_text("kept")
    cluster.create("a", image="v1")
    cluster.sh("a", f"""echo own >/usr/lib/patched; rm /srv/deleted /root/.profile
        mkdir -p /home/ann /var/empty; ln -s {folder} /etc/link; touch /tmp/scratch
        for path in work /root/key /home/ann/note; do echo kept >$path; done""")
    with cluster.store_away():
        assert "did not hibernate" in cluster.refused("rebase", "a", "v2")
    cluster.ok("hibernate", "a")
    assert cluster.sh("a", "cat /usr/lib/patched") == "own"
    assert 'no image "v3"' in cluster.refused("rebase", "a", "v3")

    [result] = cluster.rows("rebase", "a", "v2")
    assert sorted((reset["path"], reset["change"]) for reset in result["resets"]) == [
        ("/etc/link", "changed"), ("/srv/deleted", "deleted"), ("/tmp/scratch", "changed"),
        ("/usr/lib/patched", "changed"), ("/var/empty", "changed")]
    assert cluster.rows("rebase", "a", "v2") == [result] and (folder / "precious").exists()
    assert cluster.system_events("a") == [
        {"event": "rebased", "from": "v1", "to": "v2", "snapshot": result["snapshot"]}]
    cluster.sh("a", "touch /srv/after")
    cluster.ok("hibernate", "a")
    assert cluster.sh("a", "cat work /root/key /home/ann/note /usr/lib/patched") == "kept\nkept\nkept\n2"
    assert cluster.sh("a", "ls -A /root /srv").split() == ["/root:", "key", "/srv:", "after", "deleted"]

    cluster.ok("template", "delete", "a")
    cluster.ok("image", "delete", "v1")
    cluster.ok("store", "gc")
    assert cluster.rows("fork", "a", "b", "--snapshot", result["snapshot"])[0]["image"] == "v1"
    assert cluster.rows("rewind", "a", result["snapshot"])[0]["image"] == "v1"
    assert [cluster.sh(name, "cat /usr/lib/patched; ls /srv") for name in "ab"] == ["own"] * 2


def test_a_rebase_keeps_a_workspace_from_the_image_and_an_unusual_home_and_lists_a_moved_folder(cluster):
    accounts = entry("etc/passwd", b"root:x:0:0::/root:/bin/sh\nci:x:7:7::/var/ci/:/bin/sh\n")
    for version in "12":
        import_root(cluster, f"v{version}", accounts, entry("app/main"), directory("var/ci", uid=7),
                    entry("workspace/repo/version", version.encode(), uid=7))
    cluster.create("a", image="v1", run_as="ci")
    assert cluster.sh("a", "echo kept >$HOME/key; echo >>repo/version; cat repo/version") == "1"
    cluster.ok("exec", "a", "-u", "root", "--", "sh", "-ec", "mv /app /root/app; touch /var/other")
    resets = cluster.rows("rebase", "a", "v2")[0]["resets"]
    assert sorted(reset["path"] for reset in resets) == ["/app", "/root/app", "/var/other"]
    assert cluster.sh("a", "cat $HOME/key repo/version") == "kept\n1"


def test_a_runner_is_rebased_from_the_host_and_back_with_its_state_and_its_inputs(cluster):
    import_root(cluster, "app")
    cluster.example("echo")
    cluster.sh("echo", "echo kept >work; touch /usr/bin/added")
    assert "changed  /usr/bin/added\n" in cluster.ok("rebase", "echo", "app")
    assert cluster.ask("echo", "hello") == "hello" and cluster.sh("echo", "cat work; ls /usr") == "kept\nbin"
    assert "Nothing was reset" in cluster.ok("rebase", "echo", "host")
    assert cluster.python("echo", "print(open('work').read(), end='')") == "kept"
