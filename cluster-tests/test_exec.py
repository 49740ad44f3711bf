import random
import time

from harness import until


def processes(cluster, name):
    return cluster.sh(name, "cat /proc/[0-9]*/comm 2>/dev/null || true").split()


def test_output_and_status_are_the_commands(cluster):
    cluster.create("a")
    result = cluster.run("exec", "a", "--", "sh", "-c", r"printf '\0\377%s' $PWD; echo oops >&2; exit 7")
    assert (result.returncode, result.stdout, result.stderr) == (7, b"\0\xff/workspace", b"oops\n")
    assert cluster.run("exec", "a", "--", "sh", "-c", "kill -TERM $$").returncode == 143
    missing = cluster.run("exec", "a", "--", "nope")
    assert missing.returncode == 127 and b"nope: command not found" in missing.stderr
    assert cluster.run("exec", "a", "--", "/etc/passwd").returncode == 126
    assert cluster.rows("exec", "a", "--", "echo", "hi") == [
        {"kind": "stdout", "data": "hi\n"}, {"kind": "exit", "status": 0, "timed_out": False}]


def test_a_failure_of_torpor_is_125(cluster):
    assert cluster.run("exec", "nope", "--", "true").returncode == 125
    assert cluster.run("exec", "nope").returncode == 125


def test_arguments_stay_as_they_are(cluster):
    cluster.create("a")
    words = ["", "a b", "$HOME", "--json", "--", "é;*", "--help"]
    assert cluster.ok("exec", "a", "--", "printf", "%s\n", *words).split("\n")[:-1] == words


def test_stdin_passes_through_exactly(cluster):
    cluster.create("a")
    for data in b"", random.Random(1).randbytes(32 << 20):
        result = cluster.run("exec", "a", "-i", "--", "cat", stdin=data)
        assert result.returncode == 0 and result.stdout == data
    assert cluster.ok("exec", "a", "--", "cat", stdin=b"not asked for") == ""
    assert cluster.ok("exec", "a", "-i", "--", "head", "-c3", stdin=b"x" * (16 << 20)) == "xxx"


def test_a_command_can_end_while_stdin_is_open(cluster):
    cluster.create("a")
    command = cluster.spawn("exec", "a", "-i", "--", "head", "-n1")
    command.stdin.write(b"line\n")
    command.stdin.flush()
    assert command.stdout.read() == b"line\n" and command.wait() == 0


def test_a_slow_reader_gets_every_line_and_then_the_status(cluster):
    cluster.create("a")
    command = cluster.spawn("exec", "a", "--", "sh", "-c", "seq 1 2000000; exit 3")
    parts = []
    while part := command.stdout.read(256 << 10):
        parts.append(part)
        time.sleep(0.02)
    assert b"".join(parts).split() == [b"%d" % i for i in range(1, 2000001)] and command.wait() == 3


def test_a_background_child_outlives_its_command(cluster):
    cluster.create("a")
    assert cluster.sh("a", "sleep 600 & echo hi") == "hi"
    until(lambda: "sleep" in processes(cluster, "a"))


def test_a_timeout_or_a_lost_client_ends_the_command(cluster):
    cluster.create("a")
    result = cluster.run("exec", "a", "--timeout", "200ms", "--", "sh", "-c", "sleep 600 & wait")
    assert result.returncode == 137 and b"timeout" in result.stderr
    until(lambda: "sleep" not in processes(cluster, "a"))

    command = cluster.spawn("exec", "a", "--", "sh", "-c", "sleep 600 & wait")
    until(lambda: "sleep" in processes(cluster, "a"))
    command.kill()
    until(lambda: "sleep" not in processes(cluster, "a"))


def test_orphans_are_reaped(cluster):
    cluster.create("a", resources={"pids": 64})
    # The kill succeeds until the orphan has been reaped.
    cluster.sh("a", "for i in $(seq 500); do p=$(true & echo $!); while kill -0 $p 2>&-; do :; done; done")
    until(lambda: len(processes(cluster, "a")) <= 3)


def test_a_command_that_is_cut_off_never_looks_successful(cluster):
    node = cluster.create("a")["node"]
    for cut in lambda: cluster.restart(node), lambda: cluster.ok("hibernate",
                                                                 "a"), lambda: cluster.ok("delete", "a"):
        command = cluster.spawn("exec", "a", "--", "sh", "-c", "echo started; sleep 600")
        assert command.stdout.readline() == b"started\n"
        cut()
        assert command.wait() == 125 and command.stderr.read()
