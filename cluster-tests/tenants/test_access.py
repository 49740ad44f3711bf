"""Tokens, roles, tenants and their limits."""
import importlib
import re
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from harness import ROOT, until
from harness.clients import stubs
from harness.servers.etcd import Etcd
from harness.servers.images import import_root

Code = grpc.StatusCode
ROLES = "admin", "operator", "app", "auditor"


def permissions():
    """The manual's table, by call."""
    table = {}
    for line in (ROOT / "docs/access.md").read_text().splitlines():
        calls, *cells = [cell.strip() for cell in line.strip("|").split("|")]
        if len(cells) == len(ROLES) + 1:
            table.update({
                call: dict(zip((*ROLES, "bound"), cells)) for call in re.findall(r"`(\w+)`", calls)})
    return table


def request_for(pb, method, name):
    """It names `name` wherever it can, and is complete enough to get as far as looking that up."""
    start = pb.ExecStart(name=name, command=["true"])
    wanted = {
        "name": name, "names": [name], "template": name, "start": start, "new_name": "twin", "path": b"f",
        "new_path": b"g", "port": 80, "after_ms": 1000, "code": name, "image": name, "to_region": "local",
        "owner": "ada", "id": "c", "value": "v"}
    request = getattr(pb, method.input_type.name)()
    for field in method.input_type.fields:
        try:
            request.MergeFrom(type(request)(**{field.name: wanted[field.name]}))
        except (KeyError, TypeError):
            pass
    if method.name == "DeleteRunnerInstance":
        request.id = ""
    return request


def call(channel, pb, method, name):
    """The status, and the bytes of all responses. On the wire, every kind of call is a stream."""
    responses = channel.stream_stream(f"/torpor.v1.Torpor/{method.name}")(
        iter([request_for(pb, method, name).SerializeToString()]), timeout=30)
    try:
        return Code.OK, b"".join(responses)
    except grpc.RpcError as error:
        return error.code(), error.details().encode()


def methods(pb):
    return [
        method for method in pb.DESCRIPTOR.services_by_name["Torpor"].methods if method.name != "JoinNode"]


@pytest.mark.cluster(nodes=1)
def test_every_call_with_every_role_in_two_tenants(cluster, pb):
    table = permissions()
    assert set(table) == {method.name for method in methods(pb)}
    holders = [(tenant, role, ()) for tenant in ("default", "acme") for role in ROLES]
    holders += [("acme", "app", ("--owner", "ada")), ("acme", "auditor", ("--owner", "ada")),
                ("acme", "app", ("--template", "no-such"))]
    for tenant, role, bounds in holders:
        with stubs.open_channel(cluster, token=cluster.user(role, "--tenant", tenant,
                                                            *bounds).token) as channel:
            for method in methods(pb):
                row = table[method.name]
                may = row[role] in ("yes", "cluster" * (tenant == "default"))
                may &= row["bound"] == "yes" or not bounds
                # No name is valid, so nothing is done.
                code, text = call(channel, pb, method, "-")
                assert (code == Code.PERMISSION_DENIED and b"cannot call" in text) != may, (
                    tenant, role, bounds, method.name, code, text)
    for token in "", "torpor_" + "0" * 16 + "_" + "0" * 64:
        with stubs.open_channel(cluster, token=token) as channel, ThreadPoolExecutor(32) as pool:
            codes = pool.map(lambda method: call(channel, pb, method, "-")[0], methods(pb))
            assert set(codes) == {Code.UNAUTHENTICATED}


@pytest.mark.cluster(nodes=1)
def test_no_call_reaches_another_tenant_or_another_owner(cluster, pb):
    acme = cluster.tenant("acme")
    import_root(acme, "prize")
    acme.ok("code", "push", "prize", ROOT / "cluster-tests/puppet")
    acme.secret("prize", "hush")
    runner = acme.puppet("prize", "--owner", "bob", idle={"freeze": "never"})
    acme.ask("prize", "reply('prize')")
    before = [acme.rows(*words, "list") for words in ([], ["image"], ["template"], ["secret"], ["code"])]
    named = {
        method.name for method in methods(pb) if method.name.endswith(("Runner", "File", "Files", "Timer"))}
    strangers = [cluster.user(role, "--tenant", tenant) for tenant in ("default", "other") for role in ROLES]
    neighbours = [acme.user("app", "--owner", "ada"), acme.user("auditor", "--owner", "ada"),
                  acme.user("app", "--template", "default")]
    for stranger in strangers + neighbours:
        with stubs.open_channel(cluster, token=stranger.token) as channel:
            for method in methods(pb):
                if method.name in ("CreateRunnerInstance", "SetSecret", "PushCode", "CreateJoinToken"):
                    continue  # These make something of the caller's own under that name.
                code, data = call(channel, pb, method, "prize")
                assert runner["id"].encode() not in data and b"bob" not in data, method.name
                if "name" in method.input_type.fields_by_name or method.name == "Exec":
                    assert code != Code.OK or (method.name == "GetTemplate" and stranger in neighbours)
                if method.name in named:
                    assert code in (Code.NOT_FOUND, Code.PERMISSION_DENIED), (method.name, code, data)
    assert [acme.rows(*words, "list")
            for words in ([], ["image"], ["template"], ["secret"], ["code"])] == before
    assert acme.data("prize", "output") == ["prize"] and not acme.rows("timer", "list", "prize")

    cluster.create("prize")
    assert cluster.sh("prize", "ls /opt/runner | wc -l") == "0"
    assert "alone" in acme.refused("token", "create", "--tenant", "default", "--role", "admin")
    assert "alone" in acme.refused("token", "list", "--tenant", "default")
    assert "only an admin of" in acme.refused("token", "create", "--role", "operator")
    assert "no such token" in acme.refused("token", "revoke", strangers[0].token)
    assert [row["name"] for row in acme.rows("tenant", "list")] == ["acme"]
    assert [row["name"] for row in cluster.rows("tenant", "list")] == ["acme", "default", "other"]


@pytest.mark.cluster(nodes=1)
def test_a_bound_token_has_its_owners_runners_of_its_templates(cluster):
    cluster.apply(name="shell")
    ada = cluster.user("app", "--owner", "ada", "--template", "shell")
    assert ada.rows("create", "a", "--template", "shell")[0]["owner"] == "ada"
    assert ada.sh("a", "echo hello") == "hello" and ada.rows("fork", "a", "twin")[0]["owner"] == "ada"
    assert "other templates" in ada.refused("create", "b")
    assert "another owner" in ada.refused("create", "b", "--template", "shell", "--owner", "bob")
    assert "another owner" in ada.refused("fork", "a", "b", "--owner", "bob")
    cluster.ok("create", "b", "--template", "shell", "--owner", "bob", "--key", "k")
    assert "exists already" in ada.refused("create", "b", "--template", "shell", "--key", "k")
    assert [row["name"] for row in ada.rows("list")] == ["a", "twin"]
    assert [row["name"] for row in ada.rows("template", "list")] == ["shell"]

    ada.secret("github", "hers")
    assert [row["owner"] for row in cluster.rows("secret", "list")] == ["ada"]
    assert "only an admin" in cluster.user("app").refused("secret", "set", "github", stdin=b"x")
    events = cluster.user("auditor", "--owner", "ada").audit(kind="api")
    assert {event["owner"] for event in events} == {"ada"}
    [ada_id] = (row["id"] for row in cluster.rows("token", "list") if row["templates"])
    assert {event["caller"] for event in events if event["method"] == "Exec"} == {ada_id}
    assert cluster.audit(caller=ada_id, verdict="deny", method="CreateRunnerInstance")


@pytest.mark.cluster(nodes=1)
def test_the_pages_of_a_bound_token_name_nothing_that_it_cannot_see(cluster, pb, generated):
    for owner in "secret-bob", "the-ada":
        cluster.apply(name=owner)
        cluster.ok("create", owner, "--template", owner, "--owner", owner)
    with stubs.open_channel(cluster, token=cluster.user("app", "--template", "the-ada").token) as channel:
        api = generated[1].TorporStub(channel)
        for call, request in ((api.ListRunners, pb.ListRunnersRequest),
                              (api.ListTemplates, pb.ListTemplatesRequest)):
            first = call(request(page_size=1))
            assert first.next_page_token and "secret-bob" not in str(first)
            last = call(request(page_size=1, page_token=first.next_page_token))
            assert "the-ada" in str(last) and not last.next_page_token
            with pytest.raises(grpc.RpcError, match="not one that a list returned"):
                call(request(page_token="secret"))


@pytest.mark.cluster(nodes=1, schedulers=2)
def test_a_token_is_stored_hashed_and_ends_with_its_open_calls(cluster, pb, generated):
    cluster.create("a")
    revoked, expiring = cluster.user("app"), cluster.user("app", "--ttl", "4s")
    followers = []
    for client in revoked, expiring:
        channel = stubs.open_channel(cluster, scheduler=1, token=client.token)
        followers.append(generated[1].TorporStub(channel).ReadLog(pb.ReadLogRequest(name="a", follow=True)))
        next(followers[-1])
    stored = b"".join(Etcd(cluster).read("torpor/").values())
    assert revoked.token[-64:].encode() not in stored
    assert "not valid" in cluster.with_token(revoked.token[:-1] + "x").refused("list")
    cluster.ok("token", "revoke", revoked.token)
    for follower, client, cause in zip(followers, (revoked, expiring), ("revoked", "expired")):
        with pytest.raises(grpc.RpcError):
            list(follower)
        assert follower.code() == Code.UNAUTHENTICATED and cause in follower.details()
        assert "token" in client.refused("get", "a")
    assert revoked.token[-64:] not in cluster.ok("audit")
    for words, cause in [(["--role", "king"], "must be admin"),
                         (["--role", "admin", "--owner", "x"], "only an app"),
                         (["--role", "app", "--owner", ""], "empty"),
                         (["--role", "app", "--ttl", "0"], "above zero"),
                         (["--role", "app", "--tenant", "../x"], "tenant")]:
        assert cause in cluster.refused("token", "create", *words)


@pytest.mark.cluster(nodes=1, schedulers=2)
@pytest.mark.parametrize("quota", [{"runners": 3}, {"awake": {"memory": "6GiB"}}], ids=["all", "awake"])
def test_two_schedulers_cannot_pass_a_quota_together(cluster, pb, generated, quota):
    acme = cluster.tenant("acme", quota=quota)
    apis = [generated[1].TorporStub(stubs.open_channel(cluster, i, acme.token)) for i in range(2)]
    calls = [apis[i % 2].CreateRunnerInstance.future(pb.CreateRunnerInstanceRequest(name=f"r{i}"))
             for i in range(16)]
    assert sorted(call.code().name for call in calls) == ["OK"] * 3 + ["RESOURCE_EXHAUSTED"] * 13
    first = acme.rows("list")[0]["name"]
    assert "quota" in acme.refused("fork", first, "twin")
    cluster.create("unlimited")
    acme.ok("hibernate", first)
    if "runners" in quota:
        assert "quota of 3 runners" in acme.refused("create", "more")
        return
    until(lambda: acme.run("create", "more").returncode == 0)
    waking = acme.spawn("wake", first)
    until(lambda: "quota of memory" in acme.get(first)["problem"])
    acme.ok("delete", "more")
    acme.await_state(first, "running")
    waking.wait()


@pytest.mark.cluster(nodes=1)
def test_a_rate_limit_holds_one_tenant_back(cluster, api, pb, generated):
    slow = generated[1].TorporStub(
        stubs.open_channel(cluster, token=cluster.tenant("slow", quota={"calls_per_second": 5}).token))
    start = time.monotonic()
    calls = [
        (slow.ListRunners.future(pb.ListRunnersRequest()), api.ListRunners.future(pb.ListRunnersRequest()))
        for _ in range(200)]
    limited, free = ([pair[side].code() for pair in calls] for side in range(2))
    assert set(free) == {Code.OK} and set(limited) == {Code.OK, Code.RESOURCE_EXHAUSTED}
    assert 5 <= limited.count(Code.OK) <= 5 + 5 * (time.monotonic() - start)
    until(lambda: slow.ListRunners.future(pb.ListRunnersRequest()).code() == Code.OK)
    cluster.tenant("slow")


def test_a_reserved_pool_takes_only_its_tenants_runners(cluster):
    cluster.restart("node-2", pool="vip")
    cluster.create("early", pool="vip")
    acme = cluster.tenant("acme", pools=["vip"])
    assert acme.create("a", pool="vip")["node"] == "node-2"
    assert "reserved" in cluster.refused("create", "late", "--template", "early")
    assert "pool" in cluster.refused("create", "late", "--node", "node-2")
    cluster.ok("hibernate", "early")
    cluster.spawn("wake", "early")
    until(lambda: "reserved" in cluster.get("early")["problem"])
    assert cluster.ok("tenant", "show", "acme") == "name: acme\npools: [vip]\n"
    for text, cause in [("name: acme\nquota: {cpus: 1}", "line 2"),
                        ("name: acme\nregions: [mars]", "no region"),
                        ("name: acme\npools: ['a b']", "pools")]:
        assert cause in cluster.refused("tenant", "apply", "-", stdin=text.encode())


def test_a_node_acts_only_for_its_own_runners(cluster, pb):
    cluster.secret("key", "hush")
    runner = cluster.puppet("a", "--node", "node-1", credentials=[{"secret": "key", "host": "llm.api.test"}])
    inner = importlib.import_module("torpor.cluster.v1.cluster_pb2")
    instance = inner.Instance(tenant="default", name="a", id=runner["id"], epoch=runner["epoch"])

    def ask(node, method, request):
        with stubs.open_uplink(cluster, node) as channel:
            responses = channel.unary_stream(f"/torpor.cluster.v1.Uplink/{method}")(
                request.SerializeToString())
            try:
                return next(responses)
            except grpc.RpcError as error:
                return error.code()

    grant = inner.Grant.FromString(ask("node-1", "GetGrant", instance))
    fields = {"instance": instance, "run_token": grant.run_token, "snapshot": {}}
    for method in inner.DESCRIPTOR.services_by_name["Uplink"].methods:
        names = method.input_type.fields_by_name
        if method.input_type.name == "Instance":
            assert ask("node-2", method.name, instance) == Code.ABORTED, method.name
        elif "instance" in names:
            request = getattr(inner,
                              method.input_type.name)(**{key: fields[key] for key in fields if key in names})
            assert ask("node-2", method.name, request) == Code.ABORTED, method.name
        else:
            assert method.name in ("Heartbeat", "RenewCertificate", "Charge", "AppendAudit")

    charge = inner.ChargeRequest(tenant="default", account="a" * 48, per_ms=60000, tokens=1)
    assert ask("node-2", "Charge", charge) == Code.PERMISSION_DENIED
    records = importlib.import_module("torpor.stored.v1.records_pb2")
    for node in "node-1", "node-2":
        event = pb.AuditEvent(runner="a", runner_id=runner["id"], kind=pb.AUDIT_KIND_DNS, target="told")
        assert ask(node, "AppendAudit",
                   records.AuditBatch(tenant="default", id=f"{node[-1]}-1", events=[event])) == b""
    assert [event["node"] for event in cluster.audit(target="told")] == ["node-1"]
