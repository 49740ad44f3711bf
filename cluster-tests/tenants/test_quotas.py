"""What a zero in a tenant's quota means, and that a quota is exact while many start at once."""
import pytest
import yaml

from harness import until
from harness.clients import stubs
from harness.measuring.crowd import each
from harness.servers.etcd import Etcd


@pytest.mark.cluster(nodes=1)
def test_zero_allows_nothing(cluster):
    acme = cluster.tenant("acme")
    for quota, cause in [({"runners": 0}, "quota of 0 runners"),
                         ({"calls_per_second": 0}, "0 calls a second"),
                         *(({"awake": {kind: 0}}, f"quota of {kind}")
                           for kind in ("runners", "cpu", "memory", "disk"))]:
        cluster.tenant("acme", quota=quota)
        assert cause in acme.refused("create", "a")
        shown = cluster.ok("tenant", "show", "acme")
        cluster.ok("tenant", "apply", "-", stdin=shown.encode())
        assert cause in acme.refused("create", "a"), shown
    cluster.tenant("acme", quota={"runners": 1, "awake": {"runners": 1}})
    acme.create("a")
    assert cluster.rows("tenant", "show", "acme")[0]["quota"] == {
        "runners": 1, "calls_per_second": None,
        "awake": {"runners": 1, "cpu": None, "memory_bytes": None, "disk_bytes": None}}
    for settings, cause in [({"name": "acme", "regions": []}, "regions is empty"),
                            ({"name": "default", "quota": {"calls_per_second": 0}}, "cannot be zero")]:
        assert cause in cluster.refused("tenant", "apply", "-", stdin=yaml.safe_dump(settings).encode())


@pytest.mark.cluster(nodes=1)
def test_a_zero_that_the_first_release_has_stored_is_no_limit(cluster):
    acme = cluster.tenant("acme", quota={"runners": 0})
    # As that release stores `quota: {runners: 0, awake: {runners: 0}}`: it leaves a zero out.
    Etcd(cluster).put("torpor/access/tenants/acme", b"\x08\x01\x12\x0a\x0a\x04acme\x12\x02\x12\x00")
    until(lambda: acme.run("create", "a").returncode == 0)


@pytest.mark.cluster(nodes=1, schedulers=2)
def test_an_awake_quota_is_exact_for_runners_of_several_sizes(cluster, pb, generated):
    acme = cluster.tenant("acme", quota={"awake": {"memory": "1GiB"}})
    sizes = {"small": 64, "large": 192}
    for name, mib in sizes.items():
        acme.apply(name=name, resources={"memory": f"{mib}MiB", "disk": "32MiB"})
    apis = [generated[1].TorporStub(stubs.open_channel(cluster, i, acme.token)) for i in range(2)]

    def create(number):
        template = "small" if number % 5 else "large"
        request = pb.CreateRunnerInstanceRequest(name=f"r{number}", template=template)
        return apis[number % 2].CreateRunnerInstance.future(request).code().name

    assert set(each(create, range(40), 40)) == {"OK", "RESOURCE_EXHAUSTED"}
    assert sum(sizes[runner["template"]] for runner in acme.rows("list")) == 1024
