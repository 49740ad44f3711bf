import os
import shutil
import tempfile
from pathlib import Path

import pytest

# Tests start programs while gRPC has threads; none of them uses gRPC between fork and exec.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
pytest.register_assert_rewrite("harness")

from harness import IS_SANITIZED, machine, until  # noqa: E402
from harness.clients import stubs  # noqa: E402
from harness.cluster import Cluster  # noqa: E402
from harness.faults import host_disk  # noqa: E402
from harness.measuring.workload import make_archive  # noqa: E402
from harness.regions import await_link, region  # noqa: E402
from harness.releases import App  # noqa: E402
from harness.servers.images import Registry  # noqa: E402
from harness.servers.internet import NETWORK, Internet  # noqa: E402
from harness.servers.s3 import S3  # noqa: E402

collect_ignore = [] if IS_SANITIZED else ["faults/test_failpoints.py", "faults/test_handover.py"]


@pytest.fixture(scope="session", autouse=True)
def namespaces():
    machine.isolate()


@pytest.fixture(autouse=True)
def folder():
    """Where a test keeps everything. The test fails if it leaves a process, mount, cgroup or loop device."""
    path = Path(tempfile.mkdtemp(prefix="torpor-test-"))
    yield path
    left = machine.leftovers(path)
    until(lambda: machine.clear_away(path), "the leftovers to go")
    shutil.rmtree(path)
    assert not left, f"the test has left behind: {left}"


@pytest.fixture
def internet(folder):
    internet = Internet(folder / "internet")
    with internet.undo:
        internet.open()
        yield internet


@pytest.fixture
def s3(folder):
    s3 = S3(folder / "s3")
    with s3.undo:
        s3.open()
        yield s3


@pytest.fixture
def small_disk(folder):
    with host_disk.small_file_system(folder) as point:
        yield point


@pytest.fixture
def registry(folder):
    registry = Registry(folder / "registry")
    with registry.undo:
        registry.open()
        yield registry


@pytest.fixture
def cluster(request, folder):
    """In a test that has the internet, it may reach that, and has one node by default. In one that has S3,
    that is its store."""
    marker = request.node.get_closest_marker("cluster")
    options = marker.kwargs if marker else {}
    cluster = Cluster(folder / "cluster")
    if "internet" in request.fixturenames:
        cluster.env["SSL_CERT_FILE"] = str(request.getfixturevalue("internet").ca_file)
        options = {"nodes": 1, "allow_private": NETWORK, **options}
    keys = {}
    if "s3" in request.fixturenames:
        keys = request.getfixturevalue("s3").env
        options = {"store": request.getfixturevalue("s3").url, **options}
    cluster.ok("local", "up", "--dir", cluster.folder, env={**cluster.env, **keys},
               *(f"--{key.replace('_', '-')}={value}" for key, value in options.items()))
    yield cluster
    cluster.close(lambda name, log: request.node.add_report_section("teardown", name, log))


@pytest.fixture
def regions(cluster, generated):
    """A client of each region of a cluster that has several."""
    clients = [region(cluster, name) for name in (cluster.folder / "region-names").read_text().split(",")]
    await_link(*clients)
    return clients


@pytest.fixture
def app(cluster):
    return App(cluster)


@pytest.fixture(scope="session")
def generated():
    with tempfile.TemporaryDirectory(prefix="torpor-stubs-") as path:
        yield stubs.generate(path)


@pytest.fixture
def pb(generated):
    return generated[0]


@pytest.fixture
def api(cluster, generated):
    with stubs.open_channel(cluster) as channel:
        yield generated[1].TorporStub(channel)


@pytest.fixture(scope="session")
def archive():
    with make_archive() as path:
        yield path
