"""Commands that outlive their calls."""
import grpc
import pytest

from harness import until
from harness.cluster import hear


def detach(cluster, script, *options):
    return cluster.ok("exec", "a", "-d", *options, "--", "sh", "-c", script).strip()


def command(cluster, id):
    return next(row for row in cluster.rows("ps", "a") if row["id"] == id)


def test_a_detached_command_is_listed_attached_from_an_offset_and_killed(cluster):
    cluster.create("a")
    id = detach(cluster, "printf one; read line; printf $line >&2; read line; printf three; exit 7", "-i")
    assert (command(cluster, id)["state"], command(cluster, id)["command"][:2]) == ("running", ["sh", "-c"])
    first = cluster.spawn("attach", "a", id, "-i")
    first.stdin.write(b"two\n")
    assert first.stdout.read(3) + first.stderr.read(3) == b"onetwo"
    second = cluster.run("attach", "a", id, "-i", "--from", "4", stdin=b"\n")
    assert (second.returncode, second.stdout, second.stderr) == (7, b"three", b"wo")
    assert first.wait() == 125 and b"another client has attached" in first.stderr.read()
    assert {"state": "ended", "status": 7, "end_offset": 11}.items() <= command(cluster, id).items()
    assert cluster.run("attach", "a", id).stdout == b"onethree"
    assert "offsets 0 to 11 are kept" in cluster.refused("attach", "a", id, "--from", "12")
    assert "already" in cluster.refused("exec", "a", "-d", "--id", id, "--", "true")

    detach(cluster, "trap 'echo hup' HUP; setsid sleep 600 & echo ready; while :; do wait; done",
           "--id", "server")
    reader = cluster.spawn("attach", "a", "server")
    assert hear(reader) == "ready"
    cluster.ok("kill", "a", "server", "--signal", "hup")
    assert hear(reader) == "hup"
    cluster.ok("kill", "a", "server")
    assert reader.wait() == 137 and "sleep" not in cluster.sh("a", "cat /proc/[0-9]*/comm 2>&- || true")
    assert 'no command "nope"' in cluster.refused("kill", "a", "nope")

    cluster.ok("hibernate", "a")
    assert cluster.rows("ps", "a") == [] and "hibernated" in cluster.refused("attach", "a", id)
    assert f"--- command {id}, status 7 ---\nonetwothree\n--- command server" in cluster.ok("output", "a")
    assert cluster.get("a")["state"] == "hibernated"

    id = detach(cluster, "(until test -e go; do sleep 0.01; done; echo late) & echo early")
    assert cluster.ok("attach", "a", id) == "early\n" and b"had ended" in cluster.run("kill", "a", id).stderr
    cluster.sh("a", "touch go")
    until(lambda: cluster.ok("attach", "a", id) == "early\nlate\n")

    id = detach(cluster, "seq 1 3000000")
    backed_up = cluster.spawn("attach", "a", id)
    assert hear(backed_up) == "1" and cluster.ok("attach", "a", id).endswith("\n3000000\n")
    assert b"another client has attached" in backed_up.communicate()[1]


def test_attach_loses_no_output_when_the_scheduler_and_the_agent_die(cluster):
    node = cluster.create("a")["node"]
    reader = cluster.spawn("attach", "a", detach(cluster, "seq 1 3000000; exit 7"))
    output = b""
    for member in "scheduler-1", node:
        output += reader.stdout.read(1000)
        cluster.restart(member)
    assert (output + reader.stdout.read()).split() == [b"%d" % i for i in range(1, 3000001)]
    assert reader.wait() == 7


def test_output_past_the_budget_waits_for_a_reader_that_has_just_gone(cluster, api, pb):
    cluster.create("a", resources={"memory": "32MiB"})
    quiet = detach(cluster, "echo first; read line; echo second", "-i")
    reader = cluster.spawn("attach", "a", quiet)
    assert hear(reader) == "first"
    id = detach(cluster, "seq 1 3000000")
    until(lambda: command(cluster, id)["end_offset"] >= 4 << 20)
    assert (command(cluster, id)["state"], command(cluster, id)["first_offset"]) == ("running", 0)
    assert cluster.ok("attach", "a", quiet, "-i", "--from", "0", stdin=b"\n") == "first\nsecond\n"
    assert cluster.ok("attach", "a", id).split() == [str(i) for i in range(1, 3000001)]

    kept = command(cluster, id)
    assert 3 << 20 < kept["end_offset"] - kept["first_offset"] < 5 << 20
    assert b"no longer kept" in cluster.run("attach", "a", id).stderr
    with pytest.raises(grpc.RpcError) as refusal:
        list(api.Exec(iter([pb.ExecRequest(attach=pb.ExecAttach(name="a", id=id, offset=0))])))
    assert refusal.value.code() == grpc.StatusCode.FAILED_PRECONDITION


@pytest.mark.cluster(nodes=1)
def test_a_detached_command_keeps_its_runner_awake_also_for_a_new_agent(cluster):
    cluster.create("a", idle={"freeze": "200ms", "hibernate": "1s"})
    id = detach(cluster, "read line; echo $line >result", "-i")
    for step in lambda: None, lambda: cluster.restart("node-1"):
        step()
        cluster.ok("create", "witness", "--template", "a")
        cluster.await_state("witness", "hibernated")
        cluster.ok("delete", "witness")
        assert cluster.get("a")["state"] == "running"
    cluster.ok("attach", "a", id, "-i", stdin=b"done\n")
    cluster.await_state("a", "hibernated")
    assert cluster.sh("a", "cat result") == "done"


@pytest.mark.cluster(nodes=1, schedulers=2)
def test_an_id_that_is_taken_is_refused_also_when_the_first_scheduler_is_down(cluster):
    cluster.create("a")
    cluster.ok("exec", "a", "-d", "--id", "job", "--", "sleep", "600")
    cluster.kill("scheduler-1")
    assert "already" in cluster.refused("exec", "a", "-d", "--id", "job", "--", "true")
    cluster.ok("exec", "a", "-d", "--id", "other", "--", "echo", "ran")
    assert cluster.ok("attach", "a", "other") == "ran\n"
