"""A failed call says why in the trailer "torpor-reason", so that no program has to read the message."""
import grpc
import pytest
import yaml

from harness.clients import stubs


def failure_of(call, request):
    """Returns the code, the reason and the message of the call's error, or None if the call succeeds."""
    try:
        call(request)
    except grpc.RpcError as error:
        return error.code().name, dict(error.trailing_metadata()).get("torpor-reason"), error.details()
    return None


@pytest.mark.cluster(nodes=1)
def test_a_replaced_runner_has_a_reason_and_a_missing_one_has_none(cluster, api, pb):
    def get(name):
        return failure_of(api.GetRunner, pb.GetRunnerRequest(name=name))

    old = cluster.create("a")
    assert get(f"a#{old['id']}") is None
    cluster.ok("delete", "a")
    assert get(f"a#{old['id']}")[:2] == ("NOT_FOUND", None)
    cluster.create("a")
    code, reason, message = get(f"a#{old['id']}")
    assert (code, reason) == ("NOT_FOUND", "runner_replaced")
    assert message.endswith(", and another has its name"), "the SDKs of version 0.1.0 match this"


@pytest.mark.cluster(nodes=1)
def test_a_rate_limit_has_a_reason_and_a_quota_of_runners_has_none(cluster, generated):
    pb, services = generated

    def failure_for(tenant, **quota):
        token = yaml.safe_load(cluster.tenant(tenant, quota=quota).config.read_text())["token"]
        with stubs.open_channel(cluster, token=token) as channel:
            create = services.TorporStub(channel).CreateRunnerInstance
            failure = failure_of(create, pb.CreateRunnerInstanceRequest(name="a"))
        cluster.tenant(tenant)  # Without the quota, the harness can clean up.
        return failure

    code, reason, message = failure_for("slow", calls_per_second=0)
    assert (code, reason) == ("RESOURCE_EXHAUSTED", "rate_limited")
    assert message.endswith(" calls a second"), "the SDKs of version 0.1.0 match this"
    assert failure_for("small", runners=0)[:2] == ("RESOURCE_EXHAUSTED", None)
    assert failure_for("roomy", runners=1) is None


@pytest.mark.cluster(regions="a,b", nodes=1)
def test_a_reason_is_forwarded_from_another_region(cluster, regions, generated):
    pb, services = generated
    _, far = regions
    old = far.create("far")
    far.ok("delete", "far")
    far.create("far")
    with stubs.open_channel(cluster) as channel:
        get = services.TorporStub(channel).GetRunner
        assert failure_of(get, pb.GetRunnerRequest(name="b/far")) is None
        failure = failure_of(get, pb.GetRunnerRequest(name=f"b/far#{old['id']}"))
    assert failure[:2] == ("NOT_FOUND", "runner_replaced")
