"""One set of scenarios for both runner libraries. They share a cluster, and each has a runner of its own."""
import itertools
import json
import os
import random
import shutil
import socket
import subprocess

import pytest

from harness import PATIENCE_S, ROOT, until

COMMANDS = {"python": ["python3", "-S", "/opt/runner/main.py"], "node": ["node", "/opt/runner/main.mjs"]}
SCENARIOS = []
SWAPS = itertools.count()


def scenario(function):
    SCENARIOS.append(function)


class Runner:
    """Runs cluster-tests/handlers, whose inputs are lists of steps."""

    def __init__(self, cluster, name, language):
        self.cluster, self.name, self.language = cluster, name, language

    def do(self, *words):
        return self.cluster.ok(words[0], self.name, *words[1:])

    def say(self, *steps):
        return self.cluster.ask(self.name, json.dumps(steps))

    def fail(self, *steps):
        """Returns the error, on which the CLI and the log must agree."""
        result = self.cluster.run("send", self.name, json.dumps(steps), "--wait")
        done = json.loads(self.cluster.data(self.name, "done")[-1])
        assert result.returncode == 1 and done["status"] == "failed"
        assert result.stdout.decode() == f"error: {done['error']}\n"
        assert f"has failed: {done['error']}" in result.stderr.decode()
        return done["error"]

    def ask(self, *steps):
        return json.loads(self.say(*steps).split("\n")[-1])

    def items(self, *steps):
        return self.ask(*steps)["items"]

    def start(self, *steps):
        """Returns when the handler has blocked."""
        count = self.outputs().count("blocked")
        self.do("send", json.dumps(steps))
        until(lambda: self.outputs().count("blocked") > count, "the handler to block")

    def outputs(self):
        return self.cluster.data(self.name, "output")

    def restarts(self):
        return sum(event["event"] == "restart" for event in self.cluster.system_events(self.name))

    def state_events(self):
        return [event for event in self.cluster.log(self.name) if event["kind"] in ("checkpoint", "delta")]

    def become(self, command, *options, **env):
        """A swap that would change nothing starts no process."""
        self.cluster.apply(name=self.name, code="handlers", command=command,
                           env={"SWAP": str(next(SWAPS)), **env})
        self.do("swap", "handlers@1", *options)


@scenario
def state_and_reply_outlast_a_hibernation(runner):
    assert runner.ask(["add", "a"], ["about"]) == [1, False, "created"]
    assert runner.ask(["about"]) == [2, False, None]
    runner.do("hibernate")
    assert runner.ask(["about"]) == [3, False, "woke"]
    assert runner.items(["add", "é😀"]) == ["a", "é😀"]
    assert runner.cluster.ask(runner.name, "a\u2028b\r") == "a\u2028b\r"
    assert runner.cluster.run("send", runner.name, "--wait", stdin=b"\0\xff").stdout == b"\0\xff\n"
    assert runner.say(["output", "a", 1], ["output", "b", 1], ["reply", "c", 1]) == "a\nb\nc"


@scenario
def an_input_that_comes_again_finds_what_was_committed(runner):
    assert runner.items(["add", "a"], ["crash-once", "1"]) == ["a"]
    assert runner.items(["add-unless-resumed", "b"], ["save"], ["add", "c"], ["crash-once", "2"]) == [*"abc"]
    assert runner.items(["add-unless-resumed", "d"]) == [*"abcd"]
    assert runner.restarts() == 2


@scenario
def an_exception_fails_the_input_and_undoes_what_is_not_saved(runner):
    assert runner.fail(["add", "lost"], ["throw", "at once"]).endswith("Error: at once")
    assert runner.fail(["add", "saved"], ["save"], ["add", "lost"], ["throw", "no luck"]).endswith("no luck")
    assert "no luck" in runner.do("output") and "main." in runner.do("output")
    assert "TypeError: the state is not JSON" in runner.fail(["add-a-set"], ["about"])
    assert "the turn of input 3 is over" in runner.fail(["output-in-last-turn"])
    for verb in "output", "reply":
        assert "524289 bytes, and the limit is 512 KiB" in runner.fail(["add", "lost"], [verb, "x", 524289])
    assert runner.fail(["throw", "a\0b\udc80😀"]).endswith("a\ufffdb\ufffd😀")
    assert runner.say(["reply", "error: Error: only a reply", 1]) == "error: Error: only a reply"
    assert runner.items() == ["saved"] and runner.restarts() == 0


@scenario
def a_cancel_stops_a_busy_handler(runner):
    runner.start(["add", "saved"], ["save"], ["add", "lost"], ["block-once", "1"])
    runner.do("cancel")
    runner.start(["add", "kept"], ["block-and-return"])
    runner.do("cancel")
    assert runner.items() == ["saved", "kept"] and runner.restarts() == 0
    assert runner.outputs()[:-1] == ["blocked", "stopped by cancel"] * 2 + ["wound up"]
    assert [json.loads(done)["status"] for done in runner.cluster.data(runner.name, "done")] == [
        "cancelled", "cancelled", "handled"]


@scenario
def a_suspend_stops_a_busy_handler_and_its_turn_resumes(runner):
    runner.start(["add-unless-resumed", "a"], ["save"], ["add", "b"], ["block-once", "1"])
    runner.do("fork", "twin")
    runner.become(COMMANDS[runner.language], "--force")
    runner.cluster.await_idle(runner.name)
    *before, reply = runner.outputs()
    assert before == ["blocked", "stopped by suspend"] and json.loads(reply) == {"items": ["a", "b"]}
    assert Runner(runner.cluster, "twin", runner.language).items(["add-unless-resumed", "c"]) == ["a", "c"]
    runner.cluster.ok("delete", "twin")


@scenario
def a_state_may_be_larger_than_a_payload_and_a_line(runner):
    assert len(runner.say(["add", "é", 490_000], ["reply", "x", 512 * 1024])) == 512 * 1024
    assert [event["kind"] for event in runner.state_events()] == ["checkpoint", "delta"]
    runner.ask(["add", "b", 2_200_000], ["about"])
    runner.do("hibernate")
    assert runner.ask(["sizes"]) == [["é", 490_000], ["b", 2_200_000]]


@scenario
def a_record_that_is_cut_short_does_not_count_and_a_foreign_one_is_refused(runner):
    def commit(data):
        """As a process of another kind."""
        runner.become(["python3", "-Sc", f"""if True:
            import json, os, socket
            torpor = socket.socket(socket.AF_UNIX)
            torpor.connect(os.environ["TORPOR_SOCKET"])
            commit = dict(type="commit", events=[dict(kind="delta", data={data!r})])
            lines = torpor.makefile()
            next(line for line in lines if '"live"' in line)
            torpor.sendall(b'{{"type":"ready"}}\\n%s\\n' % json.dumps(commit).encode())
            next(line for line in lines if '"suspend"' in line)"""])
        until(lambda: runner.state_events()[-1]["data"] == data)

    runner.items(["add", "a"])
    commit('1/3 {"torpor_runner":1,"turn":null,"changes":[["set",[],"')
    runner.become(COMMANDS[runner.language])
    runner.ask(["add", "b", 1_100_000], ["about"])
    runner.do("hibernate")
    assert runner.ask(["sizes"]) == [["a", 1], ["b", 1_100_000]]
    runner.ask(["become", {}])
    commit('{"notes": 3}')
    runner.cluster.apply(name=runner.name, code="handlers", command=COMMANDS[runner.language])
    assert "this runner library did not write" in runner.cluster.refused("swap", runner.name, "handlers@1")


@scenario
def the_log_grows_as_the_conversation_does(runner):
    runner.ask(*[["add", "x", 1000], ["save"]] * 100, ["about"])
    events = runner.state_events()
    sizes = [len(event["data"]) for event in events]
    assert 100_000 < sum(sizes) < 400_000
    assert 2 < sum(event["kind"] == "checkpoint" for event in events) < 10


def mutate(value, dice):
    if isinstance(value, dict) and dice.random() < 0.9:
        pairs = [(key, mutate(item, dice)) for key, item in value.items() if dice.random() < 0.9]
        pairs.append((dice.choice(["a", "b", "c", "", "__proto__", "constructor"]), mutate(None, dice)))
        return dict(pairs[::dice.choice([1, 1, 1, -1])])
    if isinstance(value, list) and dice.random() < 0.9:
        items = [mutate(item, dice) if dice.random() < 0.3 else item for item in value]
        start = dice.randint(0, len(items))
        items[start:start + dice.randint(0, 2)] = [mutate(None, dice) for _ in range(dice.randint(0, 3))]
        return items
    if isinstance(value, str) and dice.random() < 0.7:
        return value + dice.choice(["", "😀", "\0", "\udc80"])
    return dice.choice([None, 0, 1, True, False, 1.5, "", [], [1], [True], {}])


@scenario
def any_change_is_replayed_exactly_and_by_the_other_library_too(runner):
    dice = random.Random(1)
    state, steps = {"ballast": "x" * 60_000}, []  # It puts off the next checkpoint.
    runner.ask(["become", state], ["about"])
    for number in range(60):
        value = dice.choice([{"a": [1, "x"], "b": {"c": 1}}, [[0], {"a": "y"}, 1]])
        state = {**state, f"k{number}": value}
    for _ in range(4):
        steps += [["become", state], ["save"]]
        state = {key: value if key == "ballast" else mutate(value, dice) for key, value in state.items()}
    runner.ask(*steps, ["become", state], ["about"])
    assert [event["kind"] for event in runner.state_events()] == ["checkpoint"] + ["delta"] * 5
    for command in COMMANDS.values():
        runner.become(command)
        assert json.dumps(runner.ask()) == json.dumps(state)


@scenario
def sync_disk_commits_the_disk_with_the_state(runner):
    runner.items(["add", "a"])
    assert runner.cluster.snapshots(runner.name) == []
    runner.become(COMMANDS[runner.language], SYNC_DISK="1")
    runner.items(["add", "b"], ["crash-once", "mark"])
    assert runner.cluster.snapshots(runner.name)[-1]["log_seq"] == runner.cluster.log(runner.name)[-1]["seq"]


@pytest.mark.cluster(nodes=1)
@pytest.mark.parametrize("language", COMMANDS)
def test_a_runner_library_keeps_the_protocols_promises(cluster, folder, language):
    for source in "cluster-tests/handlers", "sdk/runner":
        shutil.copytree(ROOT / source, folder / "code", dirs_exist_ok=True)
    cluster.ok("code", "push", "handlers", folder / "code")
    for number, play in enumerate(SCENARIOS):
        cluster.create(f"r{number}", code="handlers", command=COMMANDS[language], snapshot_every="never")
        play(Runner(cluster, f"r{number}", language))

    *program, path = COMMANDS[language]
    outside = subprocess.run([*program, path.replace("/opt/runner", ".")], cwd=folder / "code",
                             capture_output=True, text=True)
    assert outside.returncode == 1 and "TORPOR_SOCKET is not set" in outside.stderr


@pytest.mark.parametrize("language", COMMANDS)
def test_a_library_reports_a_failure_only_to_a_node_that_takes_one(folder, language):
    for source in "cluster-tests/handlers", "sdk/runner":
        shutil.copytree(ROOT / source, folder / "code", dirs_exist_ok=True)
    *program, path = COMMANDS[language]
    with socket.create_server(str(folder / "socket"), family=socket.AF_UNIX) as listener:
        listener.settimeout(PATIENCE_S)
        process = subprocess.Popen([*program, path.replace("/opt/runner", ".")], cwd=folder / "code", env={
            **os.environ, "TORPOR_SOCKET": str(folder / "socket"), "TORPOR_RUNNER": "r"})
        try:
            with listener.accept()[0] as connection, connection.makefile("rw") as node:
                def answer_to(**line):
                    print(json.dumps(line), file=node, flush=True)
                    return json.loads(node.readline())

                connection.settimeout(PATIENCE_S)
                assert answer_to(type="live", reason="created") == {"type": "ready"}
                throw = json.dumps([["throw", "no luck"]])
                assert set(answer_to(type="input", input=1, data=throw)) == {
                    "type", "ack", "events", "sync_disk"}
                commit = answer_to(type="input", input=2, data=throw, can_fail=True)
                assert commit["error"].endswith("no luck")
        finally:
            process.kill()
            process.wait()
