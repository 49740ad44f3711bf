import fcntl
import os
import random
import select
import signal
import struct
import subprocess
import termios
import time

import pytest

from harness import PATIENCE_S, until
from harness.cluster import ENVIRONMENT, TORPOR, hear

pytestmark = pytest.mark.cluster(nodes=1)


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
        {"kind": "stdout", "data": "hi\n"},
        {"kind": "exit", "status": 0, "timed_out": False, "out_of_memory": False}]
    assert cluster.run("exec", "nope", "--", "true").returncode == 125
    assert cluster.run("exec", "nope").returncode == 125


def test_a_command_has_its_arguments_variables_folder_and_user_and_a_clean_state(cluster):
    cluster.create("a", env={"KEPT": "1", "REPLACED": "old"})
    words = ["", "a b", "$HOME", "--json", "--", "é;*", "--help"]
    assert cluster.ok("exec", "a", "--", "printf", "%s\n", *words).split("\n")[:-1] == words
    cluster.sh("a", "echo ann:x:1000:100::/home/ann:/bin/sh >>/etc/passwd; echo crew:x:7:ann >>/etc/group")
    cluster.sh("a", "mkdir 'a b'")
    assert cluster.ok("exec", "a", "-e", "REPLACED=a=b", "-w", "a b", "-u", "ann", "--", "sh", "-c",
                      "echo $KEPT $REPLACED $PWD $HOME $USER $(id -u) $(id -G) >/dev/stdout"
                      ) == "1 a=b /workspace/a b /home/ann ann 1000 100 7\n"
    assert cluster.ok("exec", "a", "-u", "1234:crew", "--", "sh", "-c", "id -u; id -G") == "1234\n7\n"
    status = dict(line.split(":\t")
                  for line in cluster.ok("exec", "a", "--", "cat", "/proc/self/status").splitlines())
    assert int(status["SigBlk"], 16) == int(status["SigIgn"], 16) == 0 and status["Umask"] == "0022"
    assert status["Pid"] == status["NSsid"] == status["NSpgid"]
    for options, cause in [(["-u", "bob"], "bob: there is no such user"), (["-u", "a b"], "is not USER"),
                           (["-w", "nope"], "nope: No such file"), (["-e", "A"], "is not NAME=VALUE")]:
        result = cluster.run("exec", "a", *options, "--", "true")
        assert result.returncode == 125 and cause in result.stderr.decode()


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
    for options in [], ["-t"]:
        command = cluster.spawn("exec", "a", *options, "--", "sh", "-c", "seq 1 2000000; exit 3")
        parts = []
        while part := command.stdout.read(256 << 10):
            parts.append(part)
            time.sleep(0.002)
        assert b"".join(parts).split() == [b"%d" % i for i in range(1, 2000001)] and command.wait() == 3


def test_a_background_child_outlives_its_command_and_orphans_are_reaped(cluster):
    cluster.create("a", resources={"pids": 64})
    assert cluster.sh("a", "sleep 600 & echo hi") == "hi"
    # The kill succeeds until the orphan has been reaped.
    cluster.sh("a", "for i in $(seq 500); do p=$(true & echo $!); while kill -0 $p 2>&-; do :; done; done")
    assert sorted(set(processes(cluster, "a")) - {"cat"}) == ["sh", "sleep", "torpor-init", "torpor-shepherd"]


def test_a_timeout_or_a_lost_client_ends_all_that_the_command_has_started_and_nothing_else(cluster):
    cluster.create("a")
    cluster.sh("a", "tail -f /dev/null &")
    script = "setsid sleep 600 & (setsid sh -c 'sleep 600 & sleep 600' &); echo started; wait"
    result = cluster.run("exec", "a", "--timeout", "1s", "--", "sh", "-c", script)
    assert result.returncode == 137 and b"timeout" in result.stderr
    assert "sleep" not in processes(cluster, "a")

    command = cluster.spawn("exec", "a", "--", "sh", "-c", script)
    until(lambda: processes(cluster, "a").count("sleep") == 3)
    command.kill()
    until(lambda: "sleep" not in processes(cluster, "a"))
    assert "tail" in processes(cluster, "a")


def test_input_that_breaks_off_never_looks_complete(cluster):
    node = cluster.create("a")["node"]
    for cut in lambda command: command.kill(), lambda command: cluster.restart(node):
        command = cluster.spawn("exec", "a", "-i", "--", "sh", "-c", "echo started; cat; touch complete")
        assert hear(command) == "started"
        cut(command)
        until(lambda: not cluster.rows("ps", "a"))
    assert cluster.sh("a", "ls") == ""


def test_signals_reach_the_command_even_while_its_stdin_or_stdout_is_held_up(cluster):
    cluster.create("a")
    command = cluster.spawn("exec", "a", "-i", "--", "sh", "-c",
                            "trap 'echo caught; exit 5' TERM; echo started; sleep 600 & wait")
    assert hear(command) == "started"
    os.set_blocking(command.stdin.fileno(), False)
    until(lambda: not all(command.stdin.write(bytes(1 << 16)) for _ in range(1000)))
    command.terminate()
    assert hear(command) == "caught" and command.wait() == 5

    command = cluster.spawn("exec", "a", "--", "yes")
    assert hear(command) == "y"
    command.terminate()
    until(lambda: "yes" not in processes(cluster, "a"))


@pytest.fixture
def terminal():
    ends = os.openpty()
    yield ends
    for end in ends:
        os.close(end)


def test_a_terminal_has_its_size_and_its_keys_and_is_given_back_as_it_was(cluster, terminal):
    ours, theirs = terminal
    seen = bytearray()

    def resize(rows, columns):
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type_and_await(keys, text):
        os.write(ours, keys)
        while text not in seen:
            assert select.select([ours], [], [], PATIENCE_S)[0], f"no {text} after {seen}"
            seen.extend(os.read(ours, 4096))

    cluster.create("a")
    resize(31, 97)
    modes = termios.tcgetattr(theirs)
    command = subprocess.Popen([TORPOR, "--config", cluster.config, "exec", "a", "-it", "--", "sh"],
                               stdin=theirs, stdout=theirs, stderr=theirs, env=ENVIRONMENT)
    cluster.background.append(command)
    type_and_await(b"", b"# ")
    type_and_await(b"echo $TERM $(stty size </dev/tty)\r", b"xterm-256color 31 97")
    resize(40, 120)
    command.send_signal(signal.SIGWINCH)
    type_and_await(b"until stty size | grep 120; do :; done\r", b"40 120")
    type_and_await(b"sh -c 'echo $((6 * 7)); exec sleep 600'\r", b"42")
    type_and_await(b"\x03", b"^C")
    type_and_await(b"echo status $?\r", b"status 130")
    os.write(ours, b"exit 4\r")
    assert command.wait() == 4 and termios.tcgetattr(theirs) == modes
    assert cluster.ok("exec", "a", "-it", "--", "wc", "-c", stdin=b"no newline").split()[-1].endswith("10")


def test_a_command_that_is_cut_off_never_looks_successful(cluster):
    node = cluster.create("a")["node"]
    for cut in lambda: cluster.restart(node), lambda: cluster.ok("hibernate",
                                                                 "a"), lambda: cluster.ok("delete", "a"):
        command = cluster.spawn("exec", "a", "--", "sh", "-c", "echo started; sleep 600")
        assert command.stdout.readline() == b"started\n"
        cut()
        assert command.wait() == 125 and command.stderr.read()
