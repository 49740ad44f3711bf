"""No tenant can fill etcd, and Torpor brings a full etcd back by itself."""
import itertools
import os

import grpc
import pytest

from harness import until
from harness.clients import stubs
from harness.measuring.crowd import each
from harness.servers.etcd import Etcd
from harness.faults.etcd_quota import (
    MIB, fill_with_history, fill_with_keys, has_alarm, remove_foreign_keys, set_quota)

QUOTA_MIB = 8
pytestmark = pytest.mark.cluster(nodes=1)


def api_of(client, generated):
    return generated[1].TorporStub(stubs.open_channel(client, token=client.token))


def assert_never_full(cluster):
    assert not has_alarm(Etcd(cluster))
    assert "etcd is at its quota" not in cluster.logs()["scheduler-1"]


def stuck_runners(client, count):
    """Their names. Each is busy with its first input, so all that follow stay in its inbox."""
    client.puppet("stuck", idle={"freeze": "never"})
    names = ["stuck"] + [client.create(f"r{i}", "--template", "stuck")["name"] for i in range(1, count)]
    for name in names:
        client.ok("send", name, "wait_for('never')")
    return names


def until_refused(call):
    """Calls with 0, 1, 2 and so on, from several threads, and returns the refusal."""
    numbers = itertools.count()

    def keep_calling(_):
        while (number := next(numbers)) < 20000:
            try:
                call(number)
            except grpc.RpcError as error:
                assert error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED, error
                return error.details()
        raise AssertionError("nothing was refused")

    return each(keep_calling, range(8))[0]


def test_a_tenant_that_queues_inputs_is_refused_and_others_go_on(cluster, pb, generated):
    set_quota(cluster, QUOTA_MIB)
    greedy = cluster.tenant("greedy")
    api, names = api_of(greedy, generated), stuck_runners(greedy, 4)
    keyed = pb.SendRequest(name="stuck", data=b"first", idempotency_key="once")
    api.Send(keyed)
    # The large ones soon go to the store. The small ones cannot.
    refusal = until_refused(lambda number: api.Send(pb.SendRequest(
        name=names[number % len(names)], data=os.urandom(32000 if number < 100 else 2000))))
    assert "tenant greedy has its share of the region's etcd" in refusal

    cluster.puppet("modest")
    assert cluster.ask("modest", "reply('served')") == "served"
    assert api.Send(keyed).duplicate
    assert_never_full(cluster)
    for name in names[1:]:
        greedy.ok("delete", name)
    until(lambda: greedy.run("create", "again").returncode == 0, "the tenant to have room again")


def test_a_tenant_that_stores_secrets_is_refused_whatever_it_adds(cluster, pb, generated):
    set_quota(cluster, QUOTA_MIB)
    greedy = cluster.tenant("greedy")
    api = api_of(greedy, generated)
    greedy.puppet("a")
    assert "its share" in until_refused(
        lambda number: api.SetSecret(pb.SetSecretRequest(name=f"s{number}", value="x" * 16000)))
    for words in (["create", "b"], ["send", "a", "pass"], ["snapshot", "create", "a"], ["fork", "a", "b"]):
        assert "its share" in greedy.refused(*words), words
    with pytest.raises(grpc.RpcError, match="its share"):
        api.CreateTimer(pb.CreateTimerRequest(name="a", data=b"pass", after_ms=1000))
    greedy.ok("secret", "delete", "s0")
    cluster.secret("modest", "value")
    cluster.create("modest")
    assert_never_full(cluster)


def test_runners_that_commit_flat_out_do_not_fill_etcd_with_history(cluster):
    set_quota(cluster, QUOTA_MIB)
    greedy = cluster.tenant("greedy")
    greedy.puppet("r0", idle={"freeze": "never"})
    cluster.puppet("modest")
    names = ["r0"] + [greedy.create(f"r{i}", "--template", "r0")["name"] for i in range(1, 6)]
    for name, size in zip(names, itertools.cycle([30000, 2000])):
        greedy.ok("send", name,
                  f"while True: emit('checkpoint', 'x' * {size}); commit(); hear('committed')")
    etcd = Etcd(cluster)

    def has_compacted_often():
        assert cluster.ask("modest", "reply('served')") == "served"
        assert etcd.file_mib() < QUOTA_MIB
        return cluster.metric("scheduler-1", "torpor_etcd_compactions_total") >= 6

    until(has_compacted_often, "compactions")
    assert cluster.metric("scheduler-1", "torpor_etcd_throttled_seconds_total") > 0
    assert_never_full(cluster)
    for name in names:
        assert greedy.system_events(name) == [] and greedy.data(name, "checkpoint")


@pytest.mark.cluster(nodes=1, etcd=3)
def test_the_alarm_is_cleared_and_every_member_is_defragmented(cluster):
    set_quota(cluster, QUOTA_MIB)
    cluster.puppet("a")
    members = [Etcd(cluster, member) for member in range(3)]
    with cluster.stalled("scheduler-1"):
        fill_with_history(members[0])
        assert has_alarm(members[0])
    until(lambda: not has_alarm(members[0]), "the alarm to be cleared")
    assert max(member.file_mib() for member in members) < QUOTA_MIB * 7 / 8
    assert cluster.ask("a", "reply('served')") == "served"
    assert cluster.system_events("a") == []


def test_reads_work_while_other_keys_fill_etcd_and_writes_return_once_those_are_gone(cluster):
    set_quota(cluster, QUOTA_MIB)
    cluster.puppet("a")
    fill_with_keys(Etcd(cluster))
    set_quota(cluster, QUOTA_MIB / 2)
    until(lambda: "records alone fill its quota" in cluster.logs()["scheduler-1"])
    assert cluster.metric("scheduler-1", "torpor_etcd_full") == 1
    assert cluster.get("a")["state"] in ("running", "frozen")
    assert "not Torpor's" in cluster.refused("delete", "a")
    remove_foreign_keys(Etcd(cluster))
    until(lambda: cluster.metric("scheduler-1", "torpor_etcd_full") == 0, "etcd to have room")
    assert cluster.ask("a", "reply('served')") == "served"
    assert cluster.system_events("a") == []


def test_a_runner_can_be_deleted_while_its_inputs_fill_etcd(cluster, api, pb):
    stuck_runners(cluster, 1)
    each(lambda _: api.Send(pb.SendRequest(name="stuck", data=os.urandom(32000))), range(6 * MIB // 32000))
    set_quota(cluster, 4)
    until(lambda: "records alone fill its quota" in cluster.logs()["scheduler-1"])
    cluster.ok("delete", "stuck")
    assert not has_alarm(Etcd(cluster))
    cluster.create("next")
