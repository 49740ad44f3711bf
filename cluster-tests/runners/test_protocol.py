"""The runner protocol, and what becomes of a process that crashes or breaks it."""
import json

import pytest

from harness import until

pytestmark = pytest.mark.cluster(nodes=1)
ONCE = "if not os.path.exists('once'):\n    open('once', 'w')\n    "


def test_replay_is_the_last_checkpoint_and_the_deltas_after_it(cluster):
    cluster.puppet("a")
    assert cluster.evaluate("a", "[replayed, live]") == [
        [], {"type": "live", "reason": "created", "seq": 0, "disk_seq": 0}]
    cluster.ask("a", "emit('delta', '1'); emit('checkpoint', 'old'); emit('delta', '2')")
    cluster.ask("a",
                "emit('checkpoint', 'new'); emit('delta', '3'); reply('not replayed'); emit('delta', '4')")
    cluster.ok("hibernate", "a")
    seq = cluster.get("a")["log_seq"]
    assert cluster.evaluate("a", "[replayed, live]") == [
        [["checkpoint", "new"], ["delta", "3"], ["delta", "4"]],
        {"type": "live", "reason": "woke", "seq": seq, "disk_seq": seq}]


def test_a_long_replay_arrives_whole(cluster):
    cluster.puppet("a")
    cluster.ask("a", "for i in range(5000):\n emit('delta', str(i).ljust(400000 if i % 100 == 0 else 0))\n"
                     " if i % 100 == 0: commit()")
    cluster.ok("hibernate", "a")
    assert cluster.evaluate("a", "[int(data) for _, data in replayed]") == list(range(5000))


def test_each_commit_is_answered_in_order(cluster):
    cluster.puppet("a")
    cluster.ask("a", "for i in range(300): announce(i)")
    assert cluster.evaluate("a", "committed") == list(range(2, 303))


def test_a_crash_takes_back_all_but_what_was_committed(cluster):
    cluster.puppet("a")
    script = ONCE + ("emit('delta', 'kept'); commit(); emit('delta', 'lost'); print('bye', flush=True); "
                     "torpor.sendall(b'{\"type\": \"comm'); os._exit(3)\nreply([live['reason'], replayed])")
    assert cluster.ask("a", script) == "['restarted', [['delta', 'kept']]]"
    assert cluster.system_events("a") == [
        {"event": "restart", "cause": "it exited with status 3", "output": "bye\n"},
        {"event": "interrupted", "input": 1, "from_seq": 3, "reason": "restarted"}]
    assert len(cluster.data("a", "input")) == 1


def test_an_input_that_crashes_the_process_five_times_is_set_aside(cluster):
    cluster.puppet("a")
    message = cluster.refused("send", "a", "open('tries', 'a').write(f'{time.monotonic()} '); 1 / 0",
                              "--wait")
    assert "set aside" in message and "ZeroDivisionError" in message
    assert [event["event"] for event in cluster.system_events("a")] == [
        *["restart", "interrupted"] * 4, "restart", "set_aside"]
    assert cluster.data("a", "done") == ['{"status":"set_aside"}']
    assert cluster.ask("a", "reply('next')") == "next"

    tries = [float(word) for word in cluster.sh("a", "cat tries").split()]
    pauses = [later - earlier for earlier, later in zip(tries, tries[1:])]
    assert len(tries) == 5 and all(pause >= 0.1 * 2 ** i for i, pause in enumerate(pauses))


def test_a_process_that_never_starts_says_why_and_blames_no_input(cluster):
    cluster.create("a", command=["/workspace/program"])
    waiter = cluster.spawn("send", "a", "x", "--wait")
    assert b"status 127" in waiter.stderr.readline()
    [event] = cluster.system_events("a")
    assert "command not found" in event["output"]
    assert "127" in cluster.get("a")["problem"] and cluster.get("a")["pending_inputs"] == 1


def test_closing_the_socket_counts_as_a_crash(cluster):
    cluster.puppet("a")
    assert cluster.ask("a", ONCE + "torpor.shutdown(2); time.sleep(600)\nreply('again')") == "again"
    assert cluster.system_events("a")[0]["cause"] == "it closed its socket"


def test_only_one_connection_is_accepted(cluster):
    cluster.puppet("a")
    assert cluster.evaluate("a", "socket.socket(socket.AF_UNIX).connect_ex(os.environ['TORPOR_SOCKET'])") != 0


def sending(line):
    return f"torpor.sendall({line!r} + b'\\n')"


@pytest.mark.parametrize("action, cause", [
    (sending(b"not json"), "JSON"),
    (sending(b'{"type": "commit", "events": [{"kind": "output", "data": "\xff"}]}'), "JSON"),
    (sending(b"[" * 5000), "JSON"),
    (sending(b'{"type": "commit", "ack": 9}'), "not the current one"),
    (sending(b'{"type": "commit", "events": [{"kind": "system", "data": "forged"}]}'), "kind"),
    (sending(b'{"type": "commit", "events": [{"kind": "output", "data_b64": "!"}]}'), "base64"),
    ("announce('x' * (512 * 1024 + 1))", "512 KiB"),
    ("[reply('') for _ in range(1025)]; commit()", "1024"),
    ("[torpor.sendall(b'x' * 65536) for _ in range(100000)]", "2 MiB"),
], ids=["garbage", "not-utf8", "deep", "wrong-ack", "forged-kind", "bad-base64", "large", "many", "endless"])
def test_a_refused_line_lands_nothing_from_there_on(cluster, action, cause):
    cluster.puppet("a")
    script = ONCE + f"announce('before'); {action}; announce('after'); time.sleep(600)\nreply('again')"
    assert cluster.ask("a", script) == "before\nagain"
    restart, interruption = cluster.system_events("a")
    assert cause in restart["cause"] and interruption["event"] == "interrupted"


def test_the_process_hears_why_a_line_was_refused(cluster):
    cluster.puppet("a", env={"AT_START": ONCE + "announce('too early')"})
    assert cluster.ask("a", "reply('in time')") == "in time"
    assert cluster.data("a", "output") == ["in time"]
    assert 'before "ready"' in cluster.sh("a", "cat errors")


def test_a_process_that_never_reads_is_restarted(cluster):
    cluster.puppet("a")
    cluster.ok("send", "a", "for i in range(1, 40): commit(ack=i); wait_for(f'sent-{i + 1}')")
    for number in range(2, 30):
        cluster.ok("send", "a", stdin=b"#" * (512 * 1024))
        if cluster.system_events("a"):
            break
        until(lambda: cluster.get("a")["pending_inputs"] <= 1)
        cluster.sh("a", f"touch sent-{number}")
    assert "unread" in json.dumps(cluster.system_events("a"))
