"""One stream of what runners and callers have done."""
import contextlib
import datetime
import json
import os
import signal
import subprocess

import grpc
import pytest

from harness import until
from harness.clients import stubs
from harness.cluster import hear
from harness.servers.etcd import Etcd
from harness.servers.internet import OTHER, WEB

STREAMED = "Exec", "PushCode", "WriteFile", "Forward", "ImportImage"


def now():
    return datetime.datetime.now(datetime.timezone.utc).isoformat()


def test_the_stream_tells_who_did_what(cluster, internet):
    cluster.secret("key", "sk-live-1234")
    runner = cluster.create("a", "--owner", "one", egress=["a.web.test"],
                            credentials=[{"secret": "key", "host": "llm.api.test"}])
    cluster.create("b")
    cluster.sh("b", "true")
    pid = int(cluster.sh("a", "echo $$; exec curl -s https://a.web.test -o /dev/null"))
    cluster.curl("a", "-d x 'https://llm.api.test/things?private=1'")
    cluster.curl("a", f"http://{OTHER}:81")
    cluster.curl("a", "http://no.web.test")
    events = cluster.audit("--runner", "a")
    assert events == cluster.audit("--runner", runner["id"]) == cluster.audit("--owner", "one")
    assert {(event["runner"], event["runner_id"], event["owner"])
            for event in events} == {("a", runner["id"], "one")}
    command = "curl -s https://a.web.test -o /dev/null"
    for wanted in [
        dict(kind="api", verdict="allow", method="CreateRunnerInstance", caller="admin", target="a"),
        dict(kind="api", method="Exec", detail=f"sh -ec echo $$; exec {command}"),
        dict(kind="exec", target="/usr/bin/curl", pid=pid, command=command, node="node-1"),
        dict(kind="dns", verdict="allow", target="a.web.test", address=WEB),
        dict(kind="connect", verdict="allow", target="a.web.test", address=WEB, port=443, pid=pid,
             command=command),
        dict(kind="bridge", verdict="allow", target="a.web.test", protocol="tls"),
        dict(kind="bridge", verdict="allow", target="llm.api.test", method="POST", path="/things", status=200,
             secret="key"),
        dict(kind="connect", verdict="deny", target=OTHER, port=81, protocol="tcp"),
    ]:
        assert len([event for event in events if wanted.items() <= event.items()]) == 1, wanted
    assert {event["target"] for event in cluster.audit("--kind", "dns", verdict="deny")} == {"no.web.test"}
    assert {event["runner"] for event in cluster.audit("--kind", "exec")} == {"a", "b"}


def test_what_a_sandbox_names_cannot_act_on_a_terminal(cluster, internet):
    cluster.create("a")
    cluster.python("a", r"""
        import shutil, socket, subprocess
        shutil.copy("/bin/true", b"\x1b[2J\n\xff")
        subprocess.run([b"./\x1b[2J\n\xff", "\x9b" * 9999])
        peer = socket.socket(type=socket.SOCK_DGRAM)
        peer.sendto(b"\0\1\1\0\0\1\0\0\0\0\0\0\3\x1b\n\xff\0\0\1\0\1",
                    (open("/etc/resolv.conf").read().split()[1], 53))
        peer.recv(512)
    """)
    table = cluster.ok("audit")
    assert r"./\x1b[2J\n\xff" in table and r"\027\010\255" in table
    assert table.replace("\n", "").isprintable()


def test_a_name_that_is_not_text_is_refused_and_disturbs_nothing(cluster, internet):
    cluster.create("a", egress=["a.web.test"])
    bridge = cluster.bridge()
    assert cluster.curl("a", "-H \"$(printf 'Host: \\377')\" http://a.web.test")[0] == 400
    [event] = cluster.audit(kind="bridge")
    assert (event["target"], event["verdict"], cluster.bridge()) == ("a.web.test", "deny", bridge)


def test_a_daemon_that_dies_leaves_a_mark_and_one_that_is_stopped_loses_nothing(cluster, internet):
    def marks():
        return [event["reason"].split(" has died")[0]
                for event in cluster.audit("--runner", "a", kind="dropped")]

    internet.routes["mute"] = lambda request: request.rfile.peek(1)
    cluster.secret("key", "sk-live-1234")
    cluster.create("a", credentials=[{"secret": "key", "host": "llm.api.test"}])
    cluster.spawn("exec", "a", "--", "curl", "https://llm.api.test/mute")
    until(lambda: internet.requests)
    os.kill(cluster.bridge(), signal.SIGTERM)
    until(lambda: marks() == ["the bridge"])
    assert cluster.audit(secret="key", path="/mute")
    cluster.stop("node-1")
    cluster.start("node-1")
    assert marks() == ["the bridge"]
    cluster.kill("node-1")
    cluster.start("node-1")
    assert marks() == ["the bridge", "the node's agent"]


def test_every_call_that_changes_something_or_reads_a_runners_data_is_recorded(cluster, api, pb):
    methods = pb.DESCRIPTOR.services_by_name["Torpor"].methods
    for method in methods:
        request = getattr(pb, method.input_type.name)()
        with contextlib.suppress(grpc.RpcError):
            response = getattr(api, method.name)(iter([request])
                                                 if method.name in STREAMED else request)
            list(response) if hasattr(response, "cancel") else None
    assert {method.name for method in methods} - {event["method"]
                                                  for event in cluster.audit(caller="admin")} == {
        "GetRunner", "GetTemplate", "GetEgress", "GetSigningKeys", "ListRunners", "ListCode", "ListTemplates",
        "ListNodes", "ListSecrets", "ListSnapshots", "GetRollout", "ListImages", "GetNode", "ReadLifecycle",
        "GetOverview", "ListRegions", "ListTokens", "ListTenants", "ListSetAsideDisks", "JoinNode"}
    with stubs.open_channel(cluster, token="wrong") as channel, pytest.raises(grpc.RpcError):
        channel.unary_unary("/torpor.v1.Torpor/ListRunners")(b"")
    [refused] = cluster.audit(verdict="deny")
    assert refused["method"] == "ListRunners" and "127.0.0.1" in refused["address"]


def test_history_moves_to_the_store_outlives_its_runner_and_expires(cluster, internet):
    cluster.restart("scheduler-1", seal_age="1s")
    cluster.create("a", egress=["*.web.test"])
    times = []
    for day in "monday", "tuesday", "wednesday":
        times.append(now())
        cluster.curl("a", f"https://{day}.web.test")
    cluster.ok("delete", "a")
    before = cluster.audit("--runner", "a")
    until(lambda: not Etcd(cluster).read("torpor/audit/tail/"))
    segments = list(cluster.store.glob("default/audit/*"))
    assert segments and not any(b"tuesday" in path.read_bytes() for path in segments)
    assert cluster.audit("--runner", "a") == before
    tuesday = cluster.audit("--runner", "a", "--since", times[1], "--until", times[2], "--kind", "connect")
    assert {event["target"] for event in tuesday} == {"tuesday.web.test"}
    assert "not a time" in cluster.refused("audit", "--since", "last tuesday")

    cluster.restart("scheduler-1", audit_retention="1s")
    until(lambda: not any(path.exists() for path in segments))
    assert cluster.audit("--runner", "a") == []


@pytest.mark.cluster(schedulers=2, node_lease="30s")
def test_a_follower_misses_nothing_while_daemons_and_the_store_fail(cluster, internet):
    for scheduler in "scheduler-1", "scheduler-2":
        cluster.restart(scheduler, seal_age="1s")
    cluster.create("a", egress=["*.web.test"])
    follower = cluster.spawn("audit", "--json", "--follow", "--kind", "dns")
    seen = []

    def look_up():
        until(lambda: cluster.run("exec", "a", "--", "true").returncode == 0)
        cluster.python("a", f"import socket; socket.gethostbyname('n{len(seen)}.web.test')")
        seen.append(json.loads(hear(follower))["target"])

    for member in "scheduler-1", "scheduler-2", "node-1", "etcd-1":
        look_up()
        cluster.restart(member)
    with cluster.store_away():
        look_up()
        until(lambda: any("archive audit events" in log for log in cluster.logs().values()))
    look_up()
    assert seen == [f"n{i}.web.test" for i in range(6)] == [event["target"]
                                                            for event in cluster.audit("--kind", "dns")]


def test_a_batch_that_is_sent_again_after_its_sealing_is_stored_once(cluster, pb):
    from torpor.stored.v1.records_pb2 import AuditBatch
    cluster.restart("scheduler-1", seal_age="1s")
    runner = cluster.create("a", "--node", "node-1")
    with stubs.open_uplink(cluster) as channel:
        for number in 1, 1, 2:
            event = pb.AuditEvent(time_us=1, kind=pb.AUDIT_KIND_DNS, target=f"n{number}", runner="a",
                                  runner_id=runner["id"])
            batch = AuditBatch(tenant="default", id=f"abc-{number}", events=[event])
            channel.unary_unary("/torpor.cluster.v1.Uplink/AppendAudit")(batch.SerializeToString())
            until(lambda: not Etcd(cluster).read("torpor/audit/tail/"))
    assert [event["target"] for event in cluster.audit(kind="dns")] == ["n1", "n2"]
    assert len(Etcd(cluster).read("torpor/audit/receipts/default/abc")) == 1


def test_a_flood_is_counted_and_hides_no_first_contact(cluster, internet):
    cluster.create("a", egress=["*.web.test"])
    cluster.python("a", f"""
        import socket
        def attempt(action, *arguments):
            try:
                action(*arguments)
            except OSError:
                pass
        peer = socket.socket()
        for i in range(20000):
            attempt(peer.connect, ("{OTHER}", 81))
            if i % 5 == 0:
                attempt(socket.gethostbyname, "flood.test")
            if i % 1000 == 999:
                attempt(peer.connect, (f"10.200.9.{{i // 1000}}", 81))
                attempt(socket.gethostbyname, f"n{{i // 1000}}.test")
    """)
    events = cluster.audit("--runner", "a")
    kept = [event["target"] for event in events if event["verdict"] == "deny"]
    assert len(kept) < 12000
    assert len(kept) + sum(event["count"] for event in events if event["kind"] == "dropped") == 24000 + 40
    assert set(kept) == {OTHER, "flood.test", *(f"10.200.9.{i}" for i in range(20)),
                         *(f"n{i}.test" for i in range(20))}


def test_bpftool_reads_the_pinned_maps(cluster, internet):
    def dump(name):
        path = cluster.folder / "node-1/state/bpf/v1" / name
        return json.loads(subprocess.run(["bpftool", "map", "dump", "pinned", path], check=True,
                                         capture_output=True).stdout)

    runner = cluster.create("a", egress=["a.web.test:8443"])
    cluster.curl("a", "https://a.web.test:8443")
    [sandbox], [entry] = dump("runners"), dump("allowed")
    assert sandbox["value"]["id"] == runner["id"]
    assert (entry["key"]["cgroup"], entry["key"]["port"], entry["value"]["name"]) == (sandbox["key"], 8443,
                                                                                      "a.web.test")
    cluster.ok("hibernate", "a")
    assert dump("runners") == dump("allowed") == []
