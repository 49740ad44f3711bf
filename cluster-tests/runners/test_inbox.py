import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from harness import until
from harness.clients import stubs
from harness.servers.etcd import Etcd

pytestmark = pytest.mark.cluster(nodes=1)
KIB = 1024


def endings(cluster, name):
    return [(event["input"], json.loads(event["data"])["status"])
            for event in cluster.log(name, "--kind", "done")]


def test_the_log_alone_tells_the_conversation(cluster):
    cluster.puppet("a")
    script = "announce('thinking'); emit('delta', 'd'); reply('done')"
    assert cluster.ok("send", "a", script) == "1\n"
    assert cluster.ask("a", "reply(1); reply(2)") == "1\n2"
    assert [(event["seq"], event["kind"], event["input"], event["data"])
            for event in cluster.log("a")][:5] == [
        (1, "input", 1, script), (2, "output", 1, "thinking"), (3, "delta", 1, "d"), (4, "output", 1, "done"),
        (5, "done", 1, '{"status":"handled"}')]


@pytest.mark.cluster(schedulers=2)
def test_inputs_through_two_schedulers_are_handled_once_and_in_order(cluster, generated, pb):
    cluster.example("echo")

    def send_many(sender):
        with stubs.open_channel(cluster, sender % 2) as channel:
            api = generated[1].TorporStub(channel)
            return [(api.Send(pb.SendRequest(name="echo", data=text.encode())).input, text)
                    for text in (f"{sender}/{i}" for i in range(25))]

    with ThreadPoolExecutor(6) as pool:
        sent = sorted(pair for pairs in pool.map(send_many, range(6)) for pair in pairs)
    cluster.await_idle("echo")
    assert [number for number, _ in sent] == list(range(1, 151))
    assert [(event["input"], event["data"]) for event in cluster.log("echo", "--kind", "output")] == sent


def test_a_key_makes_a_send_repeatable(cluster):
    cluster.example("echo")
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: cluster.ok("send", "echo", "x", "--key", "k/../é"),
                            range(4))) == {"1\n"}
    cluster.await_idle("echo")
    cluster.ok("hibernate", "echo")
    cluster.restart("scheduler-1")
    assert cluster.ask("echo", "x", "--key", "k/../é") == "x"
    assert cluster.get("echo")["state"] == "hibernated"
    assert "other data" in cluster.refused("send", "echo", "y", "--key", "k/../é")
    assert cluster.ok("send", "echo", "x", "--key", "another") == "2\n"


def test_keys_work_again_after_etcd_has_lost_their_lease(cluster):
    cluster.example("echo")
    assert cluster.ok("send", "echo", "x", "--key", "first") == "1\n"
    etcd = Etcd(cluster)
    receipt, = etcd.pairs("torpor/receipts/")
    etcd.ask("lease/revoke", ID=receipt["lease"])
    until(lambda: cluster.run("send", "echo", "y", "--key", "second").stdout == b"2\n", "a new lease")


def test_a_payload_may_have_up_to_512_kib(cluster, api, pb, folder):
    cluster.example("echo")
    for payload in b"", b"\x01" * 512 * KIB, bytes(range(256)) * 2 * KIB:
        (folder / "payload").write_bytes(payload)
        assert cluster.run("send", "echo", "--file", folder / "payload", "--wait").stdout == payload + b"\n"

    assert "512" in cluster.refused("send", "echo", stdin=bytes(512 * KIB + 1))
    assert "512" in cluster.refused("send", "echo", "--file", "/dev/zero")
    with pytest.raises(grpc.RpcError) as refusal:
        api.Send(pb.SendRequest(name="echo", data=bytes(512 * KIB + 1)))
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT and "512 KiB" in refusal.value.details()
    assert cluster.ok("send", "echo", "next") == "4\n"


@pytest.mark.parametrize("size, room", [(0, 999), (512 * KIB, 127)])
def test_a_full_inbox_refuses_and_loses_nothing(cluster, api, pb, size, room):
    cluster.puppet("a")
    cluster.ok("send", "a", "wait_for('go')")
    for _ in range(room):
        api.Send(pb.SendRequest(name="a", data=b"#" * size))
    with pytest.raises(grpc.RpcError) as refusal:
        api.Send(pb.SendRequest(name="a", data=b"#" * size))
    assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert "inbox" in refusal.value.details() and "full" in refusal.value.details()

    cluster.sh("a", "touch go")
    cluster.await_idle("a")
    assert cluster.ask("a", "reply(number)") == str(room + 2)
    assert endings(cluster, "a") == [(number, "handled") for number in range(1, room + 3)]


def test_a_plain_sandbox_takes_no_inputs(cluster):
    cluster.create("a")
    assert "no command" in cluster.refused("send", "a", "x")


def test_cancel_reaches_the_input_in_hand(cluster):
    cluster.puppet("a")
    waiter = cluster.spawn("send", "a", "announce('working'); reply(hear('cancel')['input'])", "--wait")
    assert waiter.stdout.readline() == b"working\n"
    assert cluster.rows("cancel", "a") == [{"input": 1, "status": "cancelled"}]
    output, complaint = waiter.communicate()
    assert (waiter.returncode, output) == (1, b"1\n") and b"cancelled" in complaint
    assert cluster.system_events("a") == []


def test_cancel_drops_a_waiting_input(cluster):
    cluster.puppet("a")
    for script in "wait_for('go')", "reply('dropped')", "reply('kept')":
        cluster.ok("send", "a", script)
    cluster.ok("cancel", "a", "--input", "2")
    assert "ended" in cluster.refused("cancel", "a", "--input", "2")
    assert "no input 4" in cluster.refused("cancel", "a", "--input", "4")
    cluster.sh("a", "touch go")
    cluster.await_idle("a")
    assert endings(cluster, "a") == [(2, "cancelled"), (1, "handled"), (3, "handled")]
    assert cluster.data("a", "output") == ["kept"]
    assert "no input" in cluster.refused("cancel", "a")


@pytest.mark.cluster(grace="300ms")
def test_a_process_that_ignores_cancel_is_restarted(cluster):
    cluster.puppet("a")
    cluster.ok("send", "a", "announce('working'); time.sleep(600)")
    cluster.await_output("a", "working")
    cluster.ok("cancel", "a")
    assert cluster.evaluate("a", "live['reason']") == "restarted"
    assert endings(cluster, "a") == [(1, "cancelled"), (2, "handled")]


def test_an_input_can_be_cancelled_while_no_process_gets_ready(cluster):
    cluster.create("a", command=["false"])
    cluster.ok("send", "a", "x")
    assert cluster.rows("cancel", "a") == [{"input": 1, "status": "cancelled"}]


def test_a_key_that_the_cli_makes_up_is_kept_for_minutes_and_a_given_one_for_a_day(cluster):
    cluster.example("echo")
    etcd = Etcd(cluster)
    cluster.ask("echo", "1")
    assert [600 <= seconds <= 660 for seconds in etcd.lives("torpor/receipts/")] == [True]
    cluster.ask("echo", "2", "--key", "k")
    assert max(etcd.lives("torpor/receipts/")) >= 24 * 3600
