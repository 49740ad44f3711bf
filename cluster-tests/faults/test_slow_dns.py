"""A name that is slow to resolve holds up only the requests that need it."""
import json

import pytest
import yaml

from harness import until
from harness.faults.slow_dns import SlowDns, assert_no_stall
from harness.servers.internet import WEB
from harness.servers.s3 import BUCKET, PROXY_PORT

PLAIN_ETCD_PORT = 2379


@pytest.fixture
def dns(folder):
    with SlowDns(folder) as dns:
        yield dns


@pytest.mark.cluster(nodes=1, node_lease="3s")
def test_a_slow_name_of_the_store_fails_only_requests_to_the_store(dns, s3, cluster):
    cluster.puppet("a")
    for name in "b", "c":
        cluster.create(name, "--template", "a")
    cluster.sh("a", "echo kept >file")
    cluster.env.update(s3.env)
    dns.delay("s3.test", 20, fails=True)
    store = f"s3://{BUCKET}/some/prefix?endpoint=http://s3.test:{PROXY_PORT}"
    for member in "scheduler-1", "node-1":
        cluster.restart(member, store=store)
    # The node stores the snapshot, and the scheduler stores the large input.
    waiting = [cluster.spawn("snapshot", "create", "a"), cluster.spawn("send", "b", "#" * 40000)]
    until(lambda: dns.queries.count("s3.test") >= 4, "both daemons to ask for both kinds of address")
    dns.delay("s3.test", 5)

    def have_ended():
        assert cluster.ask("c", "reply('alive')") == "alive"
        return None not in [process.poll() for process in waiting]

    until(have_ended, "the first lookups to time out, and the next to succeed")
    assert [process.returncode for process in waiting] == [0, 0]
    assert_no_stall(cluster, "scheduler-1", "node-1")
    assert cluster.sh("a", "cat file") == "kept"
    assert not {"node_lost", "recovered"} & set(cluster.happenings())
    dns.heal()


def test_a_slow_name_of_a_token_server_fails_only_that_secret(cluster, internet, folder):
    def set_token_url(host):
        settings = {"token_url": f"https://{host}/token", "refresh_token": "refresh", "client_id": "app"}
        cluster.secret("key", json.dumps(settings), "--oauth2")

    internet.routes["token"] = lambda request: request.reply(json.dumps({"access_token": "fresh"}))
    set_token_url("dead.api.test")
    cluster.create("a", credentials=[{"secret": "key", "host": "llm.api.test"}])
    with SlowDns(folder) as dns:
        dns.addresses = dict.fromkeys(["slow.api.test", "llm.api.test"], WEB)
        dns.delay("dead.api.test", 20, fails=True)
        dns.delay("slow.api.test", 5)
        assert cluster.curl("a", "https://llm.api.test")[0] == 502
        assert "Resolving timed out" in until(lambda: cluster.rows("secret", "list")[0]["problem"])
        set_token_url("slow.api.test")
        assert cluster.curl("a", "https://llm.api.test")[0] == 200
    assert internet.sent_to("llm.api.test", "authorization") == ["Bearer fresh"]
    assert_no_stall(cluster, "scheduler-1", "node-1")


@pytest.mark.cluster(nodes=1)
def test_daemons_reach_each_other_by_names_that_are_slower_than_their_calls(dns, cluster):
    def config_of(member):
        return yaml.safe_load((cluster.folder / member / "config.yaml").read_text())

    # etcd's certificate does not have the name, so it gets a second port with no TLS.
    urls = config_of("etcd-1")["listen-client-urls"]
    cluster.restart("etcd-1", **{"listen-client-urls": f"{urls},http://127.0.0.1:{PLAIN_ETCD_PORT}"})
    for name in "etcd.test", "scheduler.test":
        dns.delay(name, 5.2)
    cluster.restart("scheduler-1", etcd={"endpoints": [f"http://etcd.test:{PLAIN_ETCD_PORT}"]})
    uplink = config_of("node-1")["schedulers"][0]
    cluster.restart("node-1", schedulers=[uplink.replace("127.0.0.1", "scheduler.test")])
    until(lambda: cluster.run("create", "a").returncode == 0)
    assert {"etcd.test", "scheduler.test"} <= set(dns.queries)
    assert_no_stall(cluster, "scheduler-1", "node-1")
    dns.heal()
