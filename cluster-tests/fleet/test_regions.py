"""Several regions: forwarding, what they share, and what each does alone."""
import base64
import importlib
import os
from pathlib import Path

import grpc
import pytest
import yaml

from harness import ROOT, until
from harness.clients.stubs import open_channel
from harness.cluster import hear, tell
from harness.regions import await_link, etcd_of, link_cut, record
from harness.servers.images import entry, import_root

pytestmark = pytest.mark.cluster(regions="a,b", nodes=1)


def addresses(rows):
    return [f"{row['region']}/{row['name']}" for row in rows]


def test_any_scheduler_forwards_any_call(cluster, regions, folder):
    a, b = regions
    assert a.puppet("far", "--region", "b")["node"] == "b-node-1"
    assert a.ask("far", "reply(6 * 7)") == "42" and a.data("b/far", "output") == ["42"]
    data = os.urandom(5 << 20)
    assert a.run("exec", "-i", "far", "--", "cat", stdin=data).stdout == data
    talk = a.converse("b/far", "print('up')\nwhile True: print(input()[::-1])")
    assert hear(talk) == "up" and tell(talk, "abc") == "cba"
    (folder / "file").write_bytes(data)
    a.ok("cp", folder / "file", "b/far:")
    a.ok("cp", "far:file", folder / "back")
    assert (folder / "back").read_bytes() == data
    assert a.run("exec", "far", "--", "sh", "-c", "exit 7").returncode == 7
    assert a.rows("fork", "far", "twin")[0]["region"] == "b"

    # The bare name is the nearer runner's from the moment that there is one.
    a.create("far")
    assert [client.get("far")["region"] for client in regions] == ["a", "b"]
    assert addresses(b.rows("list")) == ["a/far", "b/far", "b/twin"]
    assert addresses(a.rows("list", "--region", "b")) == ["b/far", "b/twin"]
    a.ok("delete", "b/far")
    assert b.get("far")["region"] == "a" and "no runner" in a.refused("get", "b/far")
    assert "no runner" in a.refused("get", "nobody")
    for words in ["get", "mars/far"], ["create", "x", "--region",
                                       "mars"], ["move", "far", "--region", "mars"]:
        assert 'no region "mars"; this one is "a", and the others are b' in a.refused(*words)

    assert addresses(a.rows("node", "list")) == ["a/a-node-1", "b/b-node-1"]
    assert a.rows("node", "drain", "b-node-1", "--region", "b")[0]["hibernated"] == 1
    assert "node_drained" in a.happenings("--region", "b") and "node_drained" not in a.happenings()
    assert [(event["region"], event["caller"]) for event in a.audit(method="Send")] == [("b", "admin")]


def test_filters_take_a_runners_address(cluster, regions):
    a, b = regions
    far = a.create("far", "--region", "b")
    a.create("other", "--region", "b")
    a.sh("far", "true")
    a.ok("hibernate", "far")
    until(lambda: a.rows("usage", "--runner", "far"), "its usage")
    for command, field in ("audit", "kind"), ("usage", "runner"), ("events", "kind"):
        def read(runner):
            rows = a.rows(command, "--runner", runner)
            assert {row["runner_id"] for row in rows} <= {far["id"], ""}
            return [row[field] for row in rows if row["runner_id"]]

        assert [] != read("far") == read("b/far") == read(f"b/far#{far['id']}"), command
        assert 'no region "mars"' in a.refused(command, "--runner", "mars/far")
        assert "not a valid runner name" in a.refused(command, "--runner", "b/far/x")


def test_a_create_that_is_repeated_in_another_region_makes_no_second_runner(cluster, regions, pb, generated):
    a, b = regions
    endpoints = [yaml.safe_load(client.config.read_text())["endpoints"][0] for client in regions]
    assert yaml.safe_load(cluster.config.read_text())["endpoints"] == endpoints
    a.ok("node", "drain", "a-node-1")
    creating = cluster.spawn("create", "dup")
    until(lambda: record(a, "dup"), "the first attempt")
    a.kill("a-scheduler-1")
    assert creating.wait(60) == 1
    refusal = creating.stderr.read().decode()  # It is that of whichever endpoint was tried last.
    assert "region a" in refusal or endpoints[0] in refusal
    assert not record(b, "dup")
    assert cluster.create("later")["region"] == "b"

    # A client that names no region, as the first release's do.
    a.start("a-scheduler-1")
    await_link(a, b)
    a.ok("node", "uncordon", "a-node-1")
    request = pb.CreateRunnerInstanceRequest(name="twice", idempotency_key="k")
    with open_channel(cluster, 0) as to_a, open_channel(cluster, 1) as to_b:
        first, second = (generated[1].TorporStub(channel) for channel in (to_a, to_b))
        assert first.CreateRunnerInstance(request).id == second.CreateRunnerInstance(request).id
        request.idempotency_key = "another"
        assert second.CreateRunnerInstance(request).region == "b"


@pytest.mark.cluster(regions="a,b,c", nodes=1)
def test_a_name_is_followed_through_three_regions(cluster, regions):
    a, b, c = regions
    first = a.create("r")
    a.ok("move", "r", "--region", "b")
    a.ok("move", "r", "--region", "c")
    assert {client.get("a/r")["id"] for client in regions} == {first["id"]}
    assert b.get("r")["region"] == "c"
    b.create("twice")
    c.create("twice")
    assert "b/twice" in a.refused("get", "twice")
    assert {event["region"] for event in b.audit("--runner", first["id"])} == {"a", "b", "c"}


def test_what_is_set_once_works_in_every_region_alone(cluster, regions, internet):
    a, b = regions
    import_root(a, "app", entry("version", b"1"))
    a.create("seed", image="app", resources={"disk": "64MiB"})
    a.sh("seed", "echo prepared >note")
    a.apply(name="ready", snapshot=f"seed@{a.snapshot('seed')}")
    a.ok("code", "push", "puppet", ROOT / "cluster-tests/puppet")
    a.apply(name="caller", code="puppet", command=["python3", "-S", "/opt/runner/main.py"],
            credentials=[{"secret": "key", "host": "llm.api.test"}])
    a.secret("key", "first")
    app = b.with_token(a.user("app").token)
    until(lambda: len(b.rows("template", "list")) == 4)
    a.kill("a-scheduler-1")
    a.kill("a-etcd-1")

    app.ok("create", "x", "--template", "ready")
    assert app.sh("x", "cat note /version") == "prepared\n1"
    app.ok("create", "y", "--template", "caller")
    assert app.ask("y", "reply('alone')") == "alone"
    assert app.curl("y", "https://llm.api.test")[0] == 200
    assert internet.sent_to("llm.api.test", "authorization") == ["Bearer first"]
    for words in ["list"], ["node", "list"], ["usage"], ["audit"], ["events", "--runner", "x"]:
        whole, partial = b.run("--json", *words), b.run("--json", *words, "--partial")
        assert (whole.returncode, whole.stdout, partial.returncode) == (1, b"", 0), words
        assert b"region a has not answered" in whole.stderr and b"region a has not answered" in partial.stderr
        assert partial.stdout and b.rows(*words, "--region", "b")
    assert len(app.rows("list", "--partial")) == 2
    b.ok("store", "gc")
    b.ok("store", "check")


def test_both_sides_of_a_cut_link_go_on_and_then_agree(cluster, regions, folder):
    a, b = regions
    token = a.user("app").token
    for client in regions:
        client.puppet(f"in-{client.name}")
    a.apply(name="doomed")
    talk = a.converse("in-b", "print('up')\ninput()")
    hear(talk)
    with link_cut(cluster):
        for client in regions:
            assert client.ask(f"in-{client.name}", "reply('here')") == "here"
            (folder / "code").mkdir(exist_ok=True)
            (folder / "code/who").write_text(client.name)
            assert client.ok("code", "push", "app", folder / "code") == "app@1\n"
            client.apply(name=f"of-{client.name}", code="app")
            client.apply(name="contested", env={"WHO": client.name})
        b.ok("template", "delete", "doomed")
        assert talk.wait(60) == 125
        assert "region b has not answered" in a.refused("token", "revoke", token)
        assert "token" in a.with_token(token).refused("get", "in-a")
        assert "region b" in a.refused("get", "in-b")
        assert [row["state"] for row in a.rows("region", "list")] == ["local", "unreachable"]
    await_link(a, b)
    until(lambda: b.with_token(token).run("get", "in-b").returncode != 0, "the revocation")

    def templates(client):
        return {row["name"]: row["env"] for row in client.rows("template", "list")}

    until(lambda: templates(a) == templates(b) and "of-a" in templates(a) and "of-b" in templates(a))
    assert "doomed" not in templates(a) and templates(a)["contested"] == {"WHO": "b"}
    for client, other in (a, b), (b, a):
        assert client.rows("create", f"of-{other.name}", "--template",
                           f"of-{other.name}")[0]["code"] == "app@2"
        assert client.sh(f"of-{other.name}", "cat /opt/runner/who") == other.name


def test_a_confined_tenant_leaves_nothing_in_other_regions(cluster, regions):
    a, b = regions
    acme = a.tenant("acme", regions=["b"])
    acme.secret("key", "hush")
    import_root(acme, "app")
    assert acme.puppet("r")["region"] == "b" and acme.ask("r", "reply('kept')") == "kept"
    for words in ["create", "s", "--region", "a"], ["move", "r", "--region", "a"]:
        assert "confined" in acme.refused(*words)
    a.apply(name="marker")
    b.apply(name="marker")
    held = {key.split("/")[1] for key in etcd_of(a).read("torpor/") if "acme" in key}
    assert held <= {"access", "stamps", "keys", "audit"}
    assert {path.name for path in (a.store / "acme").glob("*")} <= {"audit"}

    a.tenant("acme")
    until(lambda: acme.rows("secret", "list") and len(acme.rows("image", "list")) == 2)
    assert acme.rows("move", "r", "--region", "a")[0]["node"] == "a-node-1"


def test_only_another_regions_scheduler_is_heard(cluster, regions, pb):
    def config(member):
        return yaml.safe_load((cluster.folder / member / "config.yaml").read_text())

    def probe(member, token):
        tls = {**config(member)["tls"], "ca_file": config("b-scheduler-1")["tls"]["ca_file"]}
        credentials = grpc.ssl_channel_credentials(
            *(Path(tls[key]).read_bytes() for key in ("ca_file", "key_file", "cert_file")))
        with grpc.secure_channel(config("b-scheduler-1")["peer_listen"], credentials,
                                 [("grpc.enable_http_proxy", 0)]) as channel:
            return channel.unary_unary("/torpor.cluster.v1.Peer/Probe").future(
                b"", metadata=[("authorization", f"Bearer {token}")], timeout=30).code().name

    inner = importlib.import_module("torpor.cluster.v1.peer_pb2")
    from_a, from_x = (base64.b64encode(inner.Caller(region=name, to_region="b").SerializeToString()).decode()
                      for name in "ax")
    assert probe("a-scheduler-1", from_a) == "OK"
    assert probe("a-node-1", from_a) == "PERMISSION_DENIED"
    assert probe("b-scheduler-1", from_a) == "UNAVAILABLE"
    assert probe("a-scheduler-1", from_x) == "UNAVAILABLE"
