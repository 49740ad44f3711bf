"""The API through stock grpcio, and who may call what."""
import concurrent.futures
import socket
import ssl

import grpc
import pytest
import yaml
from google.protobuf import descriptor_pb2

from harness import ROOT, until
from harness.clients import manual, stubs

HEALTH = "/grpc.health.v1.Health/Check"
SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"
Code = grpc.StatusCode


def code_of(call, *arguments):
    try:
        call(*arguments, timeout=30)
    except grpc.RpcError as error:
        return error.code()
    return Code.OK


def test_the_main_job_with_stock_grpcio(cluster, api, pb):
    cluster.example("echo")
    runner = api.CreateRunnerInstance(pb.CreateRunnerInstanceRequest(name="a", template="echo",
                                                                     node="node-1"))
    assert runner.state == pb.RUNNER_STATE_RUNNING

    def run(script, stdin=b""):
        start = pb.ExecStart(name="a", command=["sh", "-c", script])
        responses = list(api.Exec(iter([pb.ExecRequest(start=start), pb.ExecRequest(stdin=stdin)])))
        assert responses[0].started and responses[-1].HasField("exit") and responses[-1].exit.status == 0
        return b"".join(response.stdout for response in responses)

    run("cat >file", b"\0disk")
    log = api.ReadLog(pb.ReadLogRequest(name="a", follow=True, kinds=[pb.EVENT_KIND_CHECKPOINT]))
    states = (event.data for response in log for event in response.events)
    assert api.Send(pb.SendRequest(name="a", data=b"\xff")).input == 1 and next(states) == b"1"
    api.HibernateRunner(pb.HibernateRunnerRequest(name="a"))
    assert api.WakeRunner(pb.WakeRunnerRequest(name="a", node="node-2")).epoch == 2
    assert api.Send(pb.SendRequest(name="a")).input == 2 and next(states) == b"2"
    assert run("cat file") == b"\0disk"

    for _ in range(2):
        api.DeleteRunnerInstance(pb.DeleteRunnerInstanceRequest(name="a", id=runner.id))
    assert code_of(api.GetRunner, pb.GetRunnerRequest(name="a")) == Code.NOT_FOUND
    with pytest.raises(grpc.RpcError):
        next(states)
    assert log.code() == Code.NOT_FOUND


def test_lists_come_in_pages(cluster, api, pb):
    for i in range(5):
        api.CreateRunnerInstance(pb.CreateRunnerInstanceRequest(name=f"r{i}", labels={"odd": str(i % 2)}))
        api.ApplyTemplate(pb.ApplyTemplateRequest(template=pb.Template(name=f"a{i}")))

    def walk(call, request, field):
        names = []
        while True:
            page = call(request)
            assert len(getattr(page, field)) <= request.page_size
            names += [item.name for item in getattr(page, field)]
            request.page_token = page.next_page_token
            if not request.page_token:
                return names

    assert walk(api.ListRunners, pb.ListRunnersRequest(page_size=2), "runners") == [f"r{i}" for i in range(5)]
    assert walk(api.ListRunners, pb.ListRunnersRequest(page_size=1, labels={"odd": "1"}), "runners") == [
        "r1", "r3"]
    assert walk(api.ListTemplates, pb.ListTemplatesRequest(page_size=1), "templates") == [
        "default", *(f"a{i}" for i in range(5))]
    assert walk(api.ListNodes, pb.ListNodesRequest(page_size=1), "nodes") == ["node-1", "node-2"]


def first_response(channel, path, request=b""):
    return lambda timeout: next(channel.stream_stream(path)(iter([request]), timeout=timeout), None)


def paths_of(pb):
    return [f"/torpor.v1.Torpor/{method.name}" for method in pb.DESCRIPTOR.services_by_name["Torpor"].methods]


@pytest.mark.parametrize("token", ["", "wrong"])
def test_every_call_needs_the_token(cluster, pb, token):
    with stubs.open_channel(cluster, token=token) as channel:
        for path in [*paths_of(pb), HEALTH, "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"]:
            expected = Code.INVALID_ARGUMENT if path.endswith("/JoinNode") else Code.UNAUTHENTICATED
            assert code_of(first_response(channel, path)) == expected, path


def test_empty_and_malformed_requests_crash_nothing(cluster, pb):
    with stubs.open_channel(cluster) as channel:
        for path in paths_of(pb):
            needs_nothing = path.endswith(
                ("ListRunners", "ListCode", "ListTemplates", "ListImages", "ListNodes", "ListSecrets",
                 "GetSigningKeys", "ReadAudit", "GetUsage", "CheckStore", "CollectGarbage", "ReadLifecycle",
                 "GetOverview", "ListRegions", "ListTokens", "ListTenants", "RotateMasterKey",
                 "ListSetAsideDisks"))
            expected = Code.OK if needs_nothing else Code.INVALID_ARGUMENT
            assert code_of(first_response(channel, path)) == expected, path
            assert code_of(first_response(channel, path, b"\x0a\xff\xff")) == Code.INVALID_ARGUMENT
        assert code_of(first_response(channel, "/torpor.v1.Torpor/Nope")) == Code.UNIMPLEMENTED
        assert code_of(first_response(channel, "/torpor.cluster.v1.Uplink/Heartbeat")) == Code.UNIMPLEMENTED


def test_health_follows_etcd(cluster):
    with stubs.open_channel(cluster) as channel:
        check = channel.unary_unary(HEALTH)
        assert check(b"") == SERVING
        cluster.kill("etcd-1")
        until(lambda: check(b"") == NOT_SERVING)
        cluster.start("etcd-1")
        until(lambda: check(b"") == SERVING)


def test_reflection_describes_the_api(cluster, pb):
    with stubs.open_channel(cluster) as channel:
        reflect = channel.stream_stream("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo")
        services, found = reflect(iter([b"\x3a\x01*", b"\x22\x10torpor.v1.Torpor"]))
    assert b"torpor.v1.Torpor" in services and b"grpc.health.v1.Health" in services
    # In field 4, the response has a list of files in field 1, as a FileDescriptorSet does.
    [files] = [field.data for field in descriptor_pb2.FileOptions.FromString(found).UnknownFields()
               if field.field_number == 4]
    [service] = descriptor_pb2.FileDescriptorSet.FromString(files).file[0].service
    assert [f"/torpor.v1.Torpor/{method.name}" for method in service.method] == paths_of(pb)


IDENTITIES = {"node": "node-2/node-2.node.torpor", "scheduler": "scheduler-1/scheduler.torpor",
              "etcd-client": "scheduler-1/etcd-client"}


def identity_files(cluster, who):
    return [cluster.folder / f"{IDENTITIES[who]}.{suffix}" for suffix in ("key", "crt")] if who else []


@pytest.mark.parametrize("member, port_offset, admitted",
                         [("node-1", 0, "scheduler"), ("scheduler-1", 1, "node")])
def test_internal_services_admit_only_the_other_role(cluster, member, port_offset, admitted):
    port = int(cluster.members()[member]["address"].split(":")[1]) + port_offset
    for who in [None, *IDENTITIES]:
        credentials = grpc.ssl_channel_credentials((cluster.folder / "ca.crt").read_bytes(),
                                                   *(path.read_bytes()
                                                     for path in identity_files(cluster, who)))
        with grpc.secure_channel(f"127.0.0.1:{port}", credentials,
                                 [("grpc.enable_http_proxy", 0)]) as channel:
            assert (code_of(first_response(channel, HEALTH)) == Code.OK) == (who == admitted), who


def test_etcd_admits_only_schedulers(cluster):
    host, port = cluster.members()["etcd-1"]["address"].split(":")
    for who in [None, *IDENTITIES]:
        context = ssl.create_default_context(cafile=cluster.folder / "keys/etcd-ca.crt")
        if who:
            context.load_cert_chain(*reversed(identity_files(cluster, who)))
        try:
            with context.wrap_socket(socket.create_connection((host, port)), server_hostname=host) as tls:
                tls.sendall(b"GET /version HTTP/1.0\r\n\r\n")
                answered = b"200" in tls.recv(100)
        except OSError:
            answered = False
        assert answered == (who == "etcd-client"), who


def test_no_call_is_answered_without_tls(cluster):
    listening = [line.split()[1] for line in open("/proc/thread-self/net/tcp") if line.split()[3] == "0A"]
    listening += [line.split()[1] for line in open("/proc/thread-self/net/tcp6") if line.split()[3] == "0A"]
    # Two of etcd, two of the scheduler and one of each node, and their three for metrics.
    assert len(listening) == 9 and all("0100007F:" in address for address in listening)
    for address in listening:
        target = f"127.0.0.1:{int(address.split(':')[1], 16)}"
        with grpc.insecure_channel(target, [("grpc.enable_http_proxy", 0)]) as channel:
            assert code_of(first_response(channel, HEALTH)) == Code.UNAVAILABLE


@pytest.mark.cluster(nodes=1)
def test_the_manuals_example_waits_for_its_own_input(cluster, generated):
    cluster.puppet("scribe")
    cluster.ok("send", "scribe", "wait_for('go'); reply('earlier')")
    [(_, example)] = manual.blocks(ROOT / "docs/api.md", "python")
    config, printed = yaml.safe_load(cluster.config.read_text()), []
    names = {"grpc": grpc, "api_pb2": generated[0], "api_pb2_grpc": generated[1], "print": printed.append,
             "ca_pem": (cluster.folder / "ca.crt").read_bytes(), "token": config["token"],
             "endpoint": config["endpoints"][0]}
    with concurrent.futures.ThreadPoolExecutor() as pool:
        running = pool.submit(exec, example.replace('b"hello"', "b'time.sleep(0.3); reply(2)'"), names)
        until(lambda: running.done() or cluster.get("scribe")["pending_inputs"] == 2, "the second input")
        cluster.sh("scribe", "touch go")
        running.result()
    assert printed == [b"2"]
