import io
import json

import pytest

from harness import until
from harness.servers.etcd import Etcd


def seqs(events):
    return [event["seq"] for event in events]


def test_readers_choose_a_position_a_tail_and_kinds(cluster):
    cluster.example("echo")
    for text in "abc":
        cluster.ask("echo", text)
    assert seqs(cluster.log("echo")) == list(range(1, 13)) and cluster.get("echo")["log_seq"] == 12
    assert seqs(cluster.log("echo", "--from", 11)) == [11, 12]
    assert seqs(cluster.log("echo", "--from", 99)) == seqs(cluster.log("echo", "--tail", 0)) == []
    assert seqs(cluster.log("echo", "--tail", 3)) == [10, 11, 12]
    assert seqs(cluster.log("echo", "--tail", 2, "--kind", "output")) == [6, 10]
    assert seqs(cluster.log("echo", "--kind", "input", "--kind", "done")) == [1, 4, 5, 8, 9, 12]
    assert "outptu" in cluster.refused("log", "echo", "--kind", "outptu")
    assert "--from" in cluster.refused("log", "echo", "--from", "-1")


def test_a_sealed_log_reads_the_same_and_leaves_etcd(cluster):
    cluster.restart("scheduler-1", seal_size="8KiB")
    runner = cluster.puppet("a")
    expected = [f"line {i} " + "z" * (50000 if i % 100 == 0 else 100) for i in range(600)]
    cluster.ask("a", "for i in range(600): announce(f'line {i} ' + 'z' * (50000 if i % 100 == 0 else 100))")
    etcd = Etcd(cluster)
    until(lambda: etcd.read("torpor/segments/"), "a segment")
    whole = cluster.log("a")
    assert seqs(whole) == list(range(1, 603)) and [event["data"] for event in whole[1:-1]] == expected

    cluster.ok("hibernate", "a")
    until(lambda: not etcd.read("torpor/batches/"), "the tail to be sealed")
    assert cluster.log("a") == whole
    assert cluster.log("a", "--from", 300) == whole[299:] and cluster.log("a", "--tail", 500) == whole[-500:]
    assert cluster.get("a")["state"] == "hibernated"
    stored = [path.read_bytes() for path in (cluster.store / "default/logs" / runner["id"]).rglob("*")
              if path.is_file()]
    assert 0 < sum(map(len, stored)) < sum(map(len, expected)) / 5
    assert not any(b"line 1" in data for data in stored)


def test_an_old_tail_is_sealed(cluster):
    cluster.restart("scheduler-1", seal_age="1s")
    cluster.example("echo")
    cluster.ask("echo", "x")
    etcd = Etcd(cluster)
    until(lambda: not etcd.read("torpor/batches/"), "the tail to be sealed")
    assert cluster.data("echo", "output") == ["x"]


def test_a_damaged_segment_is_an_error_and_not_a_gap(cluster):
    cluster.example("echo")
    cluster.ask("echo", "x")
    cluster.ok("hibernate", "echo")
    etcd = Etcd(cluster)
    until(lambda: not etcd.read("torpor/batches/"), "the tail to be sealed")
    [segment] = [path for path in (cluster.store / "default/logs").rglob("*") if path.is_file()]
    sound = segment.read_bytes()
    segment.write_bytes(sound[:-1] + bytes([sound[-1] ^ 1]))
    message = cluster.refused("log", "echo")
    assert "damaged" in message and segment.name in message

    cluster.ok("send", "echo", "y")
    until(lambda: "damaged" in cluster.get("echo")["problem"], "the problem to show")
    segment.write_bytes(sound)
    cluster.await_idle("echo")
    assert cluster.data("echo", "checkpoint") == ["1", "2"]


def test_a_follower_misses_nothing_when_its_scheduler_dies(cluster):
    cluster.example("echo")
    follower = cluster.spawn("log", "echo", "--follow", "--json")
    seen = []
    for text in "abc":
        cluster.ask("echo", text)
        seen += [json.loads(follower.stdout.readline()) for _ in range(4)]
        cluster.restart("scheduler-1")
    assert seen == cluster.log("echo")

    cluster.ok("delete", "echo")
    rest, complaint = follower.communicate()
    assert (follower.returncode, rest) == (1, b"") and b'"echo"' in complaint


def test_a_reader_that_stalls_holds_no_one_up(cluster):
    cluster.puppet("a")
    follower = cluster.spawn("log", "a", "--follow", "--json", "--kind", "output")
    cluster.ask("a", "for i in range(60): announce(f'{i} ' + 'x' * 400000)")
    lines = io.BufferedReader(follower.stdout)
    assert [json.loads(lines.readline())["data"].split()[0] for _ in range(60)] == [str(i) for i in range(60)]
    lines.detach()


@pytest.mark.cluster(nodes=1)
def test_a_log_that_trickles_leaves_few_segments_and_its_forks_read_it_whole(cluster, api, pb):
    cluster.example("echo")
    etcd = Etcd(cluster)
    for number in range(1, 33):
        api.Send(pb.SendRequest(name="echo", data=b"%d" % number))
        until(lambda: not api.GetRunner(pb.GetRunnerRequest(name="echo")).pending_inputs)
        api.HibernateRunner(pb.HibernateRunnerRequest(name="echo"))
        until(lambda: not etcd.read("torpor/batches/"), "the sealing")
        if number == 5:
            cluster.ok("fork", "echo", "twin")
            cluster.ok("hibernate", "twin")
    assert len(etcd.read("torpor/segments/")) <= 8
    until(lambda: len(cluster.stored("logs")) == len(etcd.read("torpor/segments/")), "the merged ones to go")
    assert cluster.data("echo", "output") == [str(number) for number in range(1, 33)]
    cluster.ok("delete", "echo")
    cluster.ok("store", "gc")
    assert cluster.data("twin", "output") == list("12345")
