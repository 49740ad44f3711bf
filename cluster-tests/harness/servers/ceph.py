"""The tests' S3 server: Debian's Ceph, with one monitor, one storage daemon in memory, and the gateway."""
import contextlib
import json
import os
import subprocess
import uuid

from harness import PATIENCE_S

# The gateway takes any other host name in a request for the name of a bucket.
HOST_NAMES = ["localhost", "s3.test"]
ROLE = "everything"
ROLE_ARN = f"arn:aws:iam:::role/{ROLE}"

# Each test has a network namespace of its own, so the ports are free, and the daemons need not authenticate
# each other. The gateway does check the signature of every S3 request.
CONFIG = """[global]
fsid = {cluster_id}
mon host = v2:127.0.0.1:3300
public addr = 127.0.0.1
auth cluster required = none
auth service required = none
auth client required = none
ms mon client mode = crc
run dir = {folder}
admin socket =
log file = {folder}/$name.log
mon cluster log file = {folder}/cluster.log
mon data = {folder}/mon
mon data avail crit = 0
paxos propose interval = 0.01
paxos min wait = 0.001
osd data = {folder}/osd
osd objectstore = memstore
memstore device bytes = 16G
osd pool default size = 1
osd pool default pg num = 1
osd pool default pgp num = 1
osd crush chooseleaf type = 0
rgw data = {folder}
rgw frontends = beast endpoint=127.0.0.1:{port} tcp_nodelay=1
rgw thread pool size = 32
rgw s3 auth use sts = true
# Only the first of these gets to say why a request is refused.
rgw s3 auth order = local, sts
rgw sts key = not-a-secret-key
"""


def policy(**statement):
    return json.dumps({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **statement}]})


@contextlib.contextmanager
def serving(folder, port, user, password):
    """Starts the daemons, with one user who may assume ROLE_ARN. The gateway listens a moment later."""
    (folder / "osd").mkdir(parents=True)
    (folder / "ceph.conf").write_text(CONFIG.format(cluster_id=uuid.uuid4(), folder=folder, port=port))
    env = {"PATH": os.environ["PATH"], "CEPH_CONF": str(folder / "ceph.conf")}

    def run(*words, stdin=""):
        result = subprocess.run(words, input=stdin, env=env, capture_output=True, text=True,
                                timeout=PATIENCE_S)
        assert result.returncode == 0, f"{words}: {result.stderr}"
        return result.stdout

    def start(*words):
        daemon = subprocess.Popen([*words, "-f"], env=env, stdout=subprocess.DEVNULL)
        undo.callback(daemon.wait)
        undo.callback(daemon.kill)

    with contextlib.ExitStack() as undo:
        run("ceph-mon", "--id", "a", "--mkfs")
        start("ceph-mon", "--id", "a")
        run("ceph", "osd", "create")
        run("ceph-osd", "--id", "0", "--mkfs")
        start("ceph-osd", "--id", "0")
        run("radosgw-admin", "user", "create", "--uid", user, "--display-name", user, "--access-key", user,
            "--secret", password)
        zone_group = json.loads(run("radosgw-admin", "zonegroup", "get"))
        run("radosgw-admin", "zonegroup", "set", stdin=json.dumps({**zone_group, "hostnames": HOST_NAMES}))
        start("radosgw")
        run("radosgw-admin", "role", "create", "--role-name", ROLE, "--assume-role-policy-doc",
            policy(Principal={"AWS": [f"arn:aws:iam:::user/{user}"]}, Action=["sts:AssumeRole"]))
        run("radosgw-admin", "role-policy", "put", "--role-name", ROLE, "--policy-name", ROLE, "--policy-doc",
            policy(Action=["s3:*"], Resource="arn:aws:s3:::*"))
        yield
