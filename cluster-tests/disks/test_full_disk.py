"""A runner that has used up its own disk wakes, and its files can be removed."""
import pytest

from harness import ROOT
from harness.servers.images import entry, import_root

SMALL = {"disk": "32MiB"}
# Each takes all that it can in the working folder. `true` is there because a failed `:` would end the shell.
FILL = {
    "blocks": "cat /dev/zero >>fill-big || true; sync -f .; while echo x >fill-$$-$((n += 1)); do true; done",
    "inodes": "while true >fill-$$-$((n += 1)); do true; done",
    "folders": "mkdir $(seq -f fill-$$-%g 4200) || true",
}
FILL["all"] = f"{FILL['inodes']}; cat /dev/zero >>fill-big || true"
FILL_ATTRIBUTES = """
import contextlib, glob, os
for path in ["/", "/usr", "/workspace", *glob.glob("/workspace/fill-*")]:
    for size in 4000, 1:
        with contextlib.suppress(OSError):
            for n in range(1000):
                os.setxattr(path, f"user.{size}-{n}", os.urandom(size))
"""


def fill(cluster, how, where="/workspace"):
    cluster.run("exec", "a", "--", "sh", "-c", f"cd {where}; {FILL[how]}")
    assert_full(cluster)


def assert_full(cluster):
    result = cluster.run("exec", "a", "--", "mkdir", *(f"more-{n}" for n in range(20)))
    assert b"No space left" in result.stderr


def wake_on(cluster, node):
    cluster.ok("hibernate", "a")
    cluster.ok("wake", "a", "--node", node)


def assert_writable(cluster, *folders):
    for path in folders:
        assert cluster.ok("exec", "--user", "root", "a", "--", "sh", "-ec",
                          f"echo room >{path}/new; cat {path}/new") == "room\n"


@pytest.mark.parametrize("how, where", [("blocks", "/tmp"), ("inodes", "/usr"), ("folders", "/"),
                                        ("all", "/workspace")])
def test_a_full_disk_wakes_and_even_the_images_files_can_be_removed(cluster, how, where):
    cluster.create("a", "--node", "node-1", resources=SMALL)
    fill(cluster, how, where)
    wake_on(cluster, "node-2")
    cluster.sh("a", "rm /etc/ssl/openssl.cnf /usr/bin/yes; [ ! -e /usr/bin/yes ]")
    cluster.sh("a", f"rm -r {where}/fill-*")
    assert_writable(cluster, "/etc", "/usr", "/workspace")


@pytest.mark.cluster(nodes=1)
def test_a_disk_that_is_filled_again_in_every_life_always_wakes(cluster):
    cluster.puppet("a", resources=SMALL, run_as="1000", purge=["/workspace/cache"],
                   services=[["sleep", "600"]])
    for life in range(7):
        fill(cluster, "all")
        wake_on(cluster, "node-1")
    cluster.ok("code", "push", "other", ROOT / "cluster-tests/puppet")
    cluster.ok("swap", "a", "other")
    assert cluster.evaluate("a", "1 + 1") == 2 and cluster.rows("ps", "a")[0]["state"] == "running"
    cluster.sh("a", "rm fill-*")
    assert_writable(cluster, "/etc", "/usr", "/workspace")


@pytest.mark.cluster(nodes=1)
def test_a_disk_that_is_full_of_attributes_wakes(cluster):
    cluster.create("a", resources=SMALL)
    fill(cluster, "inodes")
    cluster.sh("a", "rm $(ls | head -50); head -c 20M /dev/zero >big")
    cluster.python("a", FILL_ATTRIBUTES)
    assert_full(cluster)
    wake_on(cluster, "node-1")
    cluster.sh("a", "rm big fill-*")
    assert_writable(cluster, "/", "/usr", "/workspace")


@pytest.mark.cluster(nodes=1)
def test_a_disk_with_no_spare_inode_wakes_and_is_rebased(cluster):
    """Five lives use up the spare files, which leaves the disk as the first release has left a full one."""
    import_root(cluster, "one", entry("etc/motd", b"one"))
    import_root(cluster, "two", entry("etc/motd", b"two"))
    cluster.create("a", resources=SMALL)
    cluster.sh("a", "rm /usr/bin/yes")
    for life in range(6):
        fill(cluster, "all")
        wake_on(cluster, "node-1")
    for image in "one", "two", "host":
        fill(cluster, "all")
        cluster.ok("rebase", "a", image)
        assert cluster.sh("a", "cat /etc/motd 2>&- || echo host") == image
    cluster.sh("a", "rm fill-* /usr/bin/yes")
    assert_writable(cluster, "/etc", "/usr", "/workspace")
