"""The S3 store, on a real server."""
import datetime
import itertools
import json
import random
import subprocess
import time
import urllib.parse

import pytest

from harness import BUILD, PATIENCE_S, machine, until
from harness.cluster import ENVIRONMENT, Cluster, run_cli
from harness.servers.s3 import BUCKET, ENDPOINT, PASSWORD, PROXY_PORT, REGION, USER

SOURCE_PORT = 9002
SOURCE = f"http://127.0.0.1:{SOURCE_PORT}"


def conform(url, env, *only):
    """Runs the suite that the folder store passes too."""
    result = subprocess.run([BUILD / "tests/test_store", *only], capture_output=True, text=True,
                            env={**ENVIRONMENT, **env, "TORPOR_TEST_STORE": url}, timeout=2 * PATIENCE_S)
    assert result.returncode == 0 and "[       OK ]" in result.stdout, result.stdout + result.stderr


def test_the_store_conforms_through_503s_stalls_and_cut_bodies(s3):
    chance, first_tries = random.Random(1), {}

    def fault(request):
        """Each kind of request meets each fault, and then some of the many do."""
        kind = request.command, "?" in request.path, "range" in request.headers, len(request.body) > 1 << 20
        waiting = first_tries.setdefault(kind, ["cut", (503, "SlowDown"), "lost", (500, "InternalError")]
                                         + ["stall"] * (kind == ("GET", False, True, False)))
        return waiting.pop() if waiting else (503, "SlowDown") if chance.random() < 0.03 else None

    s3.fault = fault
    conform(f"{s3.url}?stall=1s", s3.env)
    assert len(first_tries) == 6 and not any(first_tries.values())
    assert all(request.path.startswith(f"/{BUCKET}/") for request in s3.requests)
    assert all(key.startswith("some/prefix/") for key in s3.keys())


def test_a_refusal_that_can_pass_is_tried_again(s3):
    waiting = [(409, "OperationAborted"), (400, "TokenRefreshRequired"), (502, "A long page. " * 50_000)]
    s3.fault = lambda request: waiting.pop() if waiting else None
    conform(s3.url, s3.env, "*_a_prefix_*")
    assert not waiting


def test_virtual_hosts_and_each_source_of_credentials(s3, folder):
    key, secret, token = s3.temporary_keys()
    asked = []

    def answer(request):
        asked.append(request.path)
        form = urllib.parse.parse_qs(request.body.decode())
        if request.path == "/latest/api/token" and request.command == "PUT":
            request.reply(200, b"session")
        elif form.get("WebIdentityToken") == ["a+proof"] and form["RoleArn"] == ["arn:role/a b"]:
            request.reply(200, f"<R><C><AccessKeyId>{key}</AccessKeyId><SecretAccessKey>{secret}"
                               f"</SecretAccessKey><SessionToken>{token}</SessionToken></C></R>".encode())
        elif "session" == request.headers["x-aws-ec2-metadata-token"] and request.path.endswith("s/"):
            request.reply(200, b"the-role\n")
        elif request.headers["authorization"] == "a+proof" or request.path.endswith("credentials/the-role"):
            keys = {"AccessKeyId": key, "SecretAccessKey": secret, "Token": token}
            request.reply(200, json.dumps(keys).encode())
        else:
            request.refuse(403, "AccessDenied")

    s3.serve(SOURCE_PORT, answer)
    (folder / "proof").write_text("a+proof\n")
    (folder / "credentials").write_text(f"\ufeff[default]\r\n\r\n[work]\r\naws_access_key_id = {USER}\r\n"
                                        f"aws_secret_access_key={PASSWORD} \r\n")
    for source in [
        {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret, "AWS_SESSION_TOKEN": token},
        {"AWS_SHARED_CREDENTIALS_FILE": str(folder / "credentials"), "AWS_PROFILE": "work"},
        {"AWS_WEB_IDENTITY_TOKEN_FILE": str(folder / "proof"), "AWS_ROLE_ARN": "arn:role/a b",
         "AWS_ENDPOINT_URL_STS": SOURCE},
        {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{SOURCE}/keys",
         "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": str(folder / "proof")},
        {"AWS_EC2_METADATA_SERVICE_ENDPOINT": SOURCE},
    ]:
        conform(f"s3://{BUCKET}?style=virtual&endpoint={ENDPOINT}&region={REGION}", source, "*_a_prefix_*")
    assert {request.headers["host"] for request in s3.requests} == {f"{BUCKET}.localhost:{PROXY_PORT}"}
    assert len(asked) == 5


def test_a_wrong_store_is_named_before_anything_starts(s3, folder):
    for number, (url, env, words) in enumerate([
        (s3.url, {"AWS_SECRET_ACCESS_KEY": "wrong"}, "SignatureDoesNotMatch"),
        (s3.url, {"AWS_SECRET_ACCESS_KEY": PASSWORD + "\r"}, "line end"),
        (s3.url, {"AWS_ACCESS_KEY_ID": ""}, "needs credentials"),
        ("s3://nowhere", {}, "NoSuchBucket"),
        (f"s3://{USER}:{PASSWORD}@{BUCKET}", {}, "s3://BUCKET"),
        (f"s3://{BUCKET}/a%20b", {}, "its prefix"),
        (f"{s3.url}?colour=red", {}, "its options"),
        (f"{s3.url}?endpoint=ftp://localhost", {}, "its endpoint"),
    ]):
        result = run_cli("local", "up", "--dir", folder / str(number), "--store", url, env={**s3.env, **env})
        message = result.stderr.decode()
        assert result.returncode and words in message and PASSWORD not in message


def test_runners_live_on_s3_and_a_stale_copy_fetches_only_the_difference(s3, cluster):
    def wake_on(node):
        cluster.ok("hibernate", "a")
        start = len(s3.requests)
        cluster.ok("wake", "a", "--node", node)
        return sum(request.answered_bytes for request in s3.requests[start:] if "/disks/" in request.path)

    chance = random.Random(2)
    s3.fault = lambda request: chance.choice([None] * 12 + [(503, "SlowDown"), "cut"])
    cluster.puppet("a", "--node", "node-1")
    digest = cluster.sh("a", "head -c 24M /dev/urandom >random; sha256sum random")
    cluster.ask("a", "emit('delta', 'x' * 100000)")
    assert wake_on("node-1") == 0
    assert wake_on("node-2") > 24 << 20
    s3.fault = lambda request: None
    cluster.sh("a", "head -c 1M /dev/urandom >more")
    cluster.restart("node-1")
    assert 1 << 20 < wake_on("node-1") < 4 << 20
    assert cluster.sh("a", "sha256sum random; wc -c <more") == f"{digest}\n{1 << 20}"
    assert cluster.evaluate("a", "len(replayed[0][1])") == 100000
    assert cluster.rows("store", "check")[0]["chunks"] > 24 * 16

    assert PASSWORD not in cluster.sh("a", "cat /proc/[0-9]*/environ 2>&1 || true")
    assert PASSWORD not in machine.read(f"/proc/{cluster.bridge()}/environ")
    cluster.ok("delete", "a")
    until(lambda: not any("/disks/" in key or "/logs/" in key for key in s3.keys()), "the collector")


@pytest.mark.cluster(nodes=1)
def test_with_503s_throughout_the_runner_goes_on_whole_and_a_retry_works(s3, cluster):
    cluster.puppet("a", skip_turn_snapshots=True)
    cluster.ask("a", "emit('delta', 'state'); open('file', 'w').write('disk')")
    s3.fault = lambda request: (503, "SlowDown")
    message = cluster.refused("hibernate", "a")
    assert "did not hibernate" in message and "503 SlowDown" in message and "10 attempts" in message
    assert cluster.get("a")["state"] == "running" and cluster.sh("a", "echo ! >>file; cat file") == "disk!"
    s3.fault = lambda request: None
    cluster.ok("hibernate", "a")
    assert cluster.evaluate("a", "[replayed, open('file').read()]") == [[["delta", "state"]], "disk!\n"]


def test_temporary_credentials_are_renewed_before_they_end_and_when_they_are_refused(s3, folder):
    pool, ends = itertools.cycle([s3.temporary_keys() for _ in range(40)]), {}
    lifetime_s = 3

    def issue(request):
        key, secret, token = next(pool)
        ends[token] = int(time.time()) + lifetime_s
        end = datetime.datetime.fromtimestamp(ends[token], datetime.timezone.utc).isoformat()
        request.reply(200, json.dumps(dict(AccessKeyId=key, SecretAccessKey=secret, Token=token,
                                           Expiration=end)).encode())

    def refusals():
        return sum(request.fault is not None for request in s3.requests)

    s3.serve(SOURCE_PORT, issue)
    s3.fault = lambda request: (400, "ExpiredToken") if time.time() > ends.get(
        request.headers["x-amz-security-token"], -1) + 1 else None
    cluster = Cluster(folder / "cluster")
    cluster.env |= {**s3.env, "AWS_ACCESS_KEY_ID": "", "AWS_CONTAINER_CREDENTIALS_FULL_URI": SOURCE}
    cluster.local("up", "--nodes", 1, "--store", s3.url)
    try:
        cluster.create("a")
        cluster.snapshot("a")
        lifetime_s, last_end = 3600, max(ends.values())
        until(lambda: time.time() > last_end + 1)
        cluster.sh("a", "touch later")
        cluster.snapshot("a")
        assert refusals() == 0
        ends.clear()
        cluster.sh("a", "touch revoked")
        cluster.snapshot("a")
        assert refusals() > 0
    finally:
        cluster.close()
