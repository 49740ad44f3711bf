"""Secrets: who gets them, where they go, and where they never are."""
import base64
import json
import os
import signal
import time
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jwt
import pytest

from harness import PATIENCE_S, machine, until
from harness.servers.etcd import Etcd
from harness.servers.internet import CLOSED, OTHER, WEB

SECRET = "sk-live-7f3a9c1e5b"
HOST = "llm.api.test"
KEY = {"secret": "key", "host": HOST}
OWN_TOKEN = '-H "X-Run-Token: $(cat $TORPOR_TOKEN_FILE)"'
CLIENTS = ["curl -sS URL",
           "python3 -c 'import urllib.request as u; print(u.urlopen(\"URL\").read().decode())'",
           "node -e 'fetch(\"URL\").then(r => r.text()).then(console.log)'", "env -i curl -sS URL"]


def received(cluster, internet, name, words=f"https://{HOST}"):
    """The Authorization that the server gets with a request, or else the status."""
    status, _ = cluster.curl(name, words)
    return internet.requests[-1].headers["authorization"] if status == 200 else status


def test_real_clients_verify_an_injected_host_and_an_untouched_one(cluster, internet):
    internet.make_repository()
    cluster.secret("key", SECRET)
    cluster.create("a", egress=["plain.web.test"], credentials=[KEY])
    for host in HOST, "plain.web.test":
        for client in CLIENTS:
            assert cluster.sh("a", client.replace("URL", f"https://{host}/")) == "hello"
        assert "refs/heads/main" in cluster.sh("a", f"git ls-remote https://{host}/git/repo.git")
    assert set(internet.sent_to(HOST, "authorization")) == {f"Bearer {SECRET}"}
    assert set(internet.sent_to("plain.web.test", "authorization")) == {None}
    assert cluster.curl("a", f"-v https://{HOST} 2>&1")[1].count("issuer: CN=Torpor") == 1
    assert cluster.curl("a", "-v https://plain.web.test 2>&1")[1].count("issuer: CN=ca") == 1


def test_git_clones_and_pushes_with_basic_authentication(cluster, internet):
    repository = internet.make_repository()
    cluster.secret("github", SECRET)
    cluster.create("a",
                   credentials=[{"secret": "github", "host": "git.api.test", "basic_user": "x-access-token"}])
    head = cluster.sh("a", """
        git clone -q https://git.api.test/git/repo.git; cd repo; head -c 5M /dev/urandom >big; git add big
        git -c user.name=t -c user.email=t@t.test commit -qm big; git push -q
        git clone -q https://git.api.test/git/repo.git ../again; cd ../again; git fsck --strict
        cmp big ../repo/big; git rev-parse HEAD""")
    assert (repository / "refs/heads/main").read_text().strip() == head
    assert set(internet.sent_to("git.api.test", "authorization")) == {
        "Basic " + base64.b64encode(f"x-access-token:{SECRET}".encode()).decode()}


def test_a_secret_goes_only_to_its_host_over_verified_tls(cluster, internet):
    internet.routes["away"] = lambda request: request.reply("", 302, location=f"https://{request.path[6:]}/")
    cluster.secret("key", SECRET)
    cluster.create("a", egress=["plain.web.test", f"{HOST}:8443"],
                   credentials=[KEY, {**KEY, "host": "uncertified.test"}])
    assert received(cluster, internet, "a", f"-H 'Authorization: mine' https://{HOST}") == f"Bearer {SECRET}"
    assert internet.requests.pop().headers.get_all("authorization") == [f"Bearer {SECRET}"]
    assert received(cluster, internet, "a", f"http://{HOST}") is None
    assert received(cluster, internet, "a", f"https://{HOST}:8443") is None
    assert received(cluster, internet, "a", f"-H 'Host: {HOST}' https://plain.web.test") is None
    assert received(cluster, internet, "a", f"-H 'Host: plain.web.test' https://{HOST}") == 403
    assert received(cluster, internet, "a", f"-L https://{HOST}/away/plain.web.test") is None
    assert cluster.curl("a", f"-L https://{HOST}/away/unlisted.web.test")[0] < 0
    assert cluster.audit(verdict="deny", target="unlisted.web.test")
    status, body = cluster.curl("a", "https://uncertified.test")
    assert status == 502 and "hostname mismatch" in body
    assert [request.path for request in internet.requests if request.headers["authorization"]] == [
        "/away/plain.web.test", "/away/unlisted.web.test"]

    cluster.env = {}  # Nothing vouches for the mock any more.
    cluster.restart("node-1")
    assert "verify" in until(lambda: (answer := cluster.curl("a", f"https://{HOST}"))[0] == 502 and answer[1])


def test_a_credential_can_be_narrowed(cluster, internet):
    cluster.secret("key", SECRET)
    cluster.secret("reader", "only-reads")
    cluster.create("a", credentials=[{**KEY, "methods": ["post"], "paths": ["/repos/mine"]},
                                     {**KEY, "secret": "reader", "methods": ["GET"], "paths": ["/repos/"]}])
    assert received(cluster, internet, "a", f"-d x https://{HOST}/repos/mine/issues") == f"Bearer {SECRET}"
    assert received(cluster, internet, "a", f"https://{HOST}/repos/mine") == "Bearer only-reads"
    for words in (f"-d x https://{HOST}/repos/mine2", f"-X DELETE https://{HOST}/repos/mine",
                  f"-d x --path-as-is https://{HOST}/repos/mine/../theirs",
                  f"-d x -H 'X-HTTP-Method-Override: DELETE' https://{HOST}/repos/mine",
                  f"{OWN_TOKEN} http://bridge.torpor/key/repos/mine"):
        assert received(cluster, internet, "a", words) == 403
    assert len(internet.requests) == 2
    cluster.ok("egress", "a", "--allow", HOST)
    assert received(cluster, internet, "a", f"https://{HOST}/public") is None


def test_each_header_gets_its_own_credential(cluster, internet):
    internet.routes["echo"] = lambda request: request.reply(str(request.headers))
    cluster.secret("key", SECRET)
    cluster.secret("app", "app-key-1234")
    cluster.create("a", credentials=[{**KEY, "prefix": "token"}, {**KEY, "secret": "app"},
                                     {**KEY, "secret": "app", "header": "x-app-key"}])
    status, echo = cluster.curl("a", f"--http1.0 https://{HOST}/echo")
    assert [internet.requests[0].headers[name] for name in ("authorization", "x-app-key")] == [
        f"token {SECRET}", "app-key-1234"]
    assert status == 200 and SECRET not in echo and "x-app-key: ************" in echo
    assert [event["secret"] for event in cluster.audit(kind="bridge")] == ["key,app"]


def test_a_request_that_no_credential_covers_ends_with_its_rule(cluster, internet):
    internet.routes["endless"] = lambda request: request.stream("x\n" for _ in range(10 ** 8))
    cluster.create("a", egress=[HOST], credentials=[{**KEY, "paths": ["/mine"]}])
    client = cluster.spawn("exec", "a", "--", "curl", "-so", "/dev/null", f"https://{HOST}/endless")
    until(lambda: internet.requests)
    cluster.ok("egress", "a", "--remove", HOST)
    assert client.wait(PATIENCE_S) != 0
    assert ["cut" in event["reason"] for event in cluster.audit(kind="bridge", verdict="deny")] == [True]


def test_an_owners_secret_is_that_owners_alone(cluster, internet):
    cluster.secret("key", "the-tenants")
    cluster.secret("key", "of-one", "--owner", "one/é")
    cluster.create("a", "--owner", "one/é", credentials=[{**KEY, "scope": "owner"}])
    cluster.ok("create", "b", "--template", "a", "--owner", "two")
    assert received(cluster, internet, "a") == "Bearer of-one"
    status, body = cluster.curl("b", f"https://{HOST}")
    assert status == 403 and 'owner \\"two\\" has no secret' in body
    assert "needs an owner" in cluster.refused("create", "c", "--template", "a")


def test_rotation_and_deletion_reach_a_running_runner(cluster, internet):
    cluster.secret("key", "first")
    cluster.create("a", credentials=[KEY])
    assert received(cluster, internet, "a") == "Bearer first"
    cluster.secret("key", "\ufeffsecond\r\n")
    until(lambda: received(cluster, internet, "a") == "Bearer second")
    cluster.ok("secret", "delete", "key")
    until(lambda: received(cluster, internet, "a") == 403)
    assert cluster.rows("secret", "list") == [] and "no secret" in cluster.refused("secret", "delete", "key")


@pytest.mark.cluster(nodes=2)
def test_the_first_call_after_a_restart_of_the_bridge_or_a_move_has_the_secret(cluster, internet):
    cluster.secret("key", SECRET)
    cluster.puppet("a", "--node", "node-1", credentials=[KEY],
                   env={"AT_START": "import ssl, urllib.request; roots = ssl.create_default_context()"})
    call = f"urllib.request.urlopen('https://{HOST}', context=roots).status"
    assert cluster.evaluate("a", call) == 200
    os.kill(cluster.bridge(), signal.SIGKILL)
    until(lambda: cluster.run("exec", "a", "--", "getent", "hosts", "bridge.torpor").returncode == 0)
    assert cluster.evaluate("a", call) == 200
    cluster.ok("hibernate", "a")
    cluster.ok("wake", "a", "--node", "node-2")
    assert cluster.evaluate("a", call) == 200
    assert internet.sent_to(HOST, "authorization") == [f"Bearer {SECRET}"] * 3


@pytest.mark.cluster(nodes=2, node_lease="2s")
def test_a_node_that_comes_back_late_uses_no_credential(cluster, internet):
    cluster.secret("key", SECRET)
    cluster.puppet("a", "--node", "node-1", credentials=[{"secret": "key", "host": HOST}])
    cluster.ok("send", "a", f"url = 'https://{HOST}/' + live['reason']\n"
                            "for _ in range(600): os.system(f'curl -sm 1 {url}'); time.sleep(0.1)")

    def callers():
        return [request.path for request in internet.requests if request.headers["authorization"]]

    until(lambda: "/created" in callers())
    with cluster.stalled("node-1"):  # Its sandbox and its bridge go on.
        until(lambda: "/recovered" in callers())
    until(lambda: len(cluster.sandboxes()) == 1, "the old instance to end")
    assert "/created" not in callers()[callers().index("/recovered"):]


def test_the_bridges_own_name_needs_this_instances_valid_token(cluster, internet):
    def call(token):
        return cluster.curl("a", f"-H 'X-Run-Token: {token}' 'http://bridge.torpor/mcp/tools?q=1'")

    def refusal(token):
        status, body = call(token)
        assert status == 401
        return json.loads(body)["error"]["message"]

    def token_of(name):
        return cluster.sh(name, "cat $TORPOR_TOKEN_FILE")

    cluster.secret("mcp", SECRET)
    cluster.secret("unbound", "another")
    cluster.create("a", credentials=[{"secret": "mcp", "host": "mcp.api.test:8443", "header": "X-Key"},
                                     {"secret": "by-address", "host": WEB}])
    cluster.ok("create", "b", "--template", "a")
    old = token_of("a")
    assert call(old) == (200, "hello")
    sent = internet.requests.pop()
    assert (sent.path, sent.headers["host"], sent.headers["x-key"], sent.headers["x-run-token"]) == (
        "/tools?q=1", "mcp.api.test:8443", SECRET, None)
    assert cluster.curl("a", f"{OWN_TOKEN} http://bridge.torpor/unbound/")[0] == 403
    assert "TORPOR_TOKEN_FILE" in refusal("")
    assert "another runner" in refusal(token_of("b"))
    header, _, signature = old.split(".")
    for forged in "x", f"{header}.{token_of('b').split('.')[1]}.{signature}", jwt.encode({"sub": "a"}, None,
                                                                                         "none"):
        assert "signed" in refusal(forged)
    cluster.ok("hibernate", "a")
    assert "epoch" in refusal(old)
    assert internet.requests == []
    cluster.secret("by-address", "plain")
    for url in f"{OWN_TOKEN} http://bridge.torpor/by-address", f"https://{WEB}":
        assert received(cluster, internet, "a", url) == "Bearer plain"

    cluster.restart("scheduler-1", run_token_ttl="2s")
    cluster.ok("hibernate", "a")
    short = token_of("a")
    until(lambda: call(short)[0] == 401)
    assert "expired" in refusal(short)
    until(lambda: call(token_of("a"))[0] == 200)


def test_an_identity_token_tells_a_gateway_who_is_calling(cluster, internet):
    cluster.ok("secret", "set", "key", "--audience", "https://gateway.test")
    runner = cluster.create("a", "--owner", "one", credentials=[KEY])
    token = received(cluster, internet, "a").removeprefix("Bearer ")
    cluster.restart("scheduler-1")
    key = jwt.PyJWKSet.from_json(cluster.ok("secret", "keys"))[jwt.get_unverified_header(token)["kid"]].key
    claims = jwt.decode(token, key, ["ES256"], audience="https://gateway.test", issuer="torpor")
    assert [claims[name] for name in ("sub", "runner", "owner", "template", "epoch")] == [runner["id"], "a",
                                                                                          "one", "a", 1]
    # What the sandbox holds opens no gateway, and what a gateway gets does not open the bridge.
    with pytest.raises(jwt.InvalidAudienceError):
        jwt.decode(cluster.sh("a", "cat $TORPOR_TOKEN_FILE"), key, ["ES256"], audience="https://gateway.test")
    until(lambda: cluster.curl("a", f"-H 'X-Run-Token: {token}' http://bridge.torpor/key")[0] == 401)


def set_oauth2(cluster, refresh_token, host="auth.api.test"):
    settings = {"token_url": f"https://{host}/token", "refresh_token": refresh_token, "client_id": "app",
                "client_secret": "p&ss word"}
    cluster.secret("key", json.dumps(settings), "--oauth2")


class TokenServer:
    """Takes each refresh token once."""

    def __init__(self):
        self.issued = self.reused = 0
        self.life = 3600

    def __call__(self, request):
        form = dict(urllib.parse.parse_qsl(request.body.decode()))
        if form != {"grant_type": "refresh_token", "refresh_token": f"refresh+{self.issued}",
                    "client_id": "app",
                    "client_secret": "p&ss word"}:
            self.reused += 1
            return request.reply({"error": "invalid_grant", "error_description": str(form)}, 400)
        self.issued += 1
        time.sleep(0.2)  # For other callers to arrive.
        request.reply({"access_token": f"access-{self.issued}", "refresh_token": f"refresh+{self.issued}",
                       "expires_in": self.life})


@pytest.mark.cluster(nodes=2, schedulers=2)
def test_oauth2_tokens_are_renewed_outside_and_one_at_a_time(cluster, internet):
    server = internet.routes["token"] = TokenServer()
    server.life = 2
    set_oauth2(cluster, "refresh+0")
    cluster.apply(name="t", credentials=[KEY])
    names = [cluster.create(f"r{i}", "--template", "t")["name"] for i in range(4)]
    with ThreadPoolExecutor(4) as pool:
        until(lambda: all(status == 200 for status,
                          _ in pool.map(lambda name: cluster.curl(name, f"https://{HOST}"), names))
              and server.issued >= 3)
    assert server.reused == 0 and len(internet.sent_to(HOST, "authorization")) > server.issued
    assert {"Bearer access-1", "Bearer access-3"} <= set(internet.sent_to(HOST, "authorization"))

    set_oauth2(cluster, "revoked")
    body = until(lambda: (answer := cluster.curl("r0", f"https://{HOST}"))[0] == 502 and answer[1])
    assert "invalid_grant" in body and "revoked" not in body
    assert "invalid_grant" in cluster.rows("secret", "list")[0]["problem"]

    internet.names["closed.api.test"] = [CLOSED]
    set_oauth2(cluster, "refresh+0", "closed.api.test")
    assert "allow_private" in cluster.curl("r0", f"https://{HOST}")[1]
    assert internet.sent_to("closed.api.test", "host") == []


def test_a_new_refresh_token_is_kept_though_the_record_was_written_meanwhile(cluster, internet):
    def slow_server(request):
        [(key, record)] = Etcd(cluster).read("torpor/secrets/").items()
        Etcd(cluster).put(key, record)
        server(request)

    server, internet.routes["token"] = TokenServer(), slow_server
    set_oauth2(cluster, "refresh+0")
    cluster.create("a", credentials=[KEY])
    assert (received(cluster, internet, "a"), server.reused) == ("Bearer access-1", 0)


def test_a_secret_is_nowhere_but_in_the_request(cluster, internet):
    internet.routes["echo"] = lambda request: request.reply(str(request.headers),
                                                            x_echo=request.headers["x-api-key"])
    cluster.secret("key", SECRET)
    cluster.create("a", credentials=[{**KEY, "header": "x-api-key", "env": "LLM_KEY"}])
    cluster.sh("a",
               f'curl -sSi -H "x-api-key: $LLM_KEY" https://{HOST}/echo >echoed; sleep 60 >/dev/null 2>&1 &')
    assert internet.sent_to(HOST, "x-api-key") == [SECRET]
    assert cluster.sh("a", f"grep -c '\\*\\{{{len(SECRET)}\\}}' echoed") == "2"
    assert cluster.sh("a", "echo $LLM_KEY") == "torpor-placeholder"
    seen = cluster.run("exec", "a", "--", "sh", "-c", "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; "
                       "tar -c /run /etc /workspace /tmp /root /var /dev/shm").stdout
    assert b"torpor-placeholder" in seen and SECRET.encode() not in seen and b"PRIVATE KEY" not in seen

    # After the wake, the disk has nothing but what the snapshot had.
    cluster.ok("hibernate", "a")
    cluster.destroy("node-1")
    cluster.start("node-1")
    assert received(cluster, internet, "a") is None
    disk = b"".join(machine.allocated(next(cluster.folder.glob("node-1/state/runners/*/disk.img"))))
    assert b"x-echo: ***" in disk
    files = [path for path in cluster.folder.rglob("*") if path.is_file() and not path.is_symlink()
             and not {"bpf", "images"} & set(path.parts)]
    places = {str(path): b"".join(machine.allocated(path)) for path in files} | Etcd(cluster).read("torpor/")
    for words in ["secret", "list"], ["audit"], ["template", "show", "a"], ["get", "a"]:
        places[str(words)] = cluster.ok("--json", *words).encode()
    assert any("torpor/secrets/" in name for name in places)
    assert [name for name, content in places.items() if SECRET.encode() in content] == []


def test_the_bridge_has_no_privileges(cluster, internet):
    status = dict(line.split(":", 1)
                  for line in Path(f"/proc/{cluster.bridge()}/status").read_text().splitlines())
    assert "0" not in (status["Uid"] + status["Gid"] + status["Groups"]).split()
    assert [int(status[key], 16) for key in ("CapEff", "CapPrm", "NoNewPrivs", "Seccomp")] == [0, 0, 1, 2]


def test_bad_secrets_and_credentials_are_refused_with_the_cause(cluster, internet):
    for value, cause in [(b"", "empty"), (b"one\r\nX-Two: lines", "one line"),
                         ("abc".encode("utf-16"), "UTF-8"),
                         (b"x" * 20000, "16 KiB")]:
        message = cluster.refused("secret", "set", "key", stdin=value)
        assert cause in message and "X-Two" not in message
    assert "name" in cluster.refused("secret", "set", "../key", stdin=b"x")
    assert "https" in cluster.refused("secret", "set", "key", "--oauth2",
                                      stdin=f"{{token_url: 'http://{OTHER}', refresh_token: x}}".encode())
    for key, value, cause in [
        ("host", "*.api.test", "wildcard"), ("host", "", "host"), ("host", "a.test:80", "TLS"),
        ("header", "Host", "header"), ("header", "a b", "header"), ("prefix", "x\r\n", "control"),
        ("scope", "user", "scope"), ("paths", ["v1/*"], "prefix"), ("methods", ["GTE"], "method"),
        ("env", "TORPOR_X", "taken"), ("budget", {"per": "1h"}, "tokens"), ("hots", "x", "hots"),
    ]:
        template = json.dumps({"name": "t", "credentials": [{**KEY, key: value}]})
        assert cause in cluster.refused("template", "apply", "-", stdin=template.encode())
    cluster.apply(name="t", egress=["*.a.test"],
                  credentials=[{**KEY, "budget": {"tokens": 5000000, "per": "24h"}}])
    before = cluster.rows("template", "show", "t")
    assert cluster.ok("--json", "template", "apply", "-", stdin=cluster.ok("template", "show", "t").encode())
    assert cluster.rows("template", "show", "t") == before
    assert before[0]["credentials"][0]["budget"] == {"tokens": 5000000, "per_ms": 86400000}
