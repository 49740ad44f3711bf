"""What an upgrade must keep. Each scenario is a generator: the part before its `yield` runs on the released
cluster, and the part after it once every daemon is new. `s.old` is the released CLI, and `s.new` today's."""
import json
import random
import shutil
import subprocess
import sys

from harness import PATIENCE_S, ROOT, until
from harness.cluster import ENVIRONMENT
from harness.servers.images import entry, import_root
from harness.servers.web import INPUT_TOKENS, OUTPUT_TOKENS
from harness.upgrade import MATERIAL, NODES, TODAY, Sandbox

STAYS_AWAKE = {"idle": {"freeze": "never", "hibernate": "never"}}
PUPPET = ["python3", "-S", "/opt/runner/main.py"]
NOTES = {"python": PUPPET, "node": ["node", "/opt/runner/main.mjs"]}
SERVER = ["python3", "-S", "-m", "http.server", "--bind", "127.0.0.1", "8000"]
SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function


def other_node(node):
    return NODES[1 - NODES.index(node)]


def notes_code(s, name, libraries):
    """A folder with the notes runner and the given runner libraries."""
    for source in MATERIAL / "notes", libraries:
        shutil.copytree(source, s.folder / name, dirs_exist_ok=True)
    return s.folder / name


@scenario
def awake_sandboxes_are_adopted_and_do_all_their_work(s):
    s.old.ok("code", "push", "puppet", ROOT / "cluster-tests/puppet")
    s.old.apply(name="awake", code="puppet", command=PUPPET, services=[SERVER], **STAYS_AWAKE)
    first, before = "memory = os.urandom(8).hex(); emit('checkpoint', 'c'); emit('delta', 'd')", {}
    for node in NODES:
        name = f"awake-{node}"
        s.old.create(name, "--template", "awake", "--node", node, "--label", "team=red")
        s.old.ask(name, first, "--key=k")
        s.old.sh(name, "echo before >file")
        s.old.ok("exec", name, "-d", "--id", "job", "--", "sh", "-c",
                 "echo before; until [ -e go ]; do sleep 0.5; done; echo after; exit 7")
        until(lambda: s.old.curl(name, "http://127.0.0.1:8000/file") == (200, "before\n"), "the service")
        before[name] = s.old.evaluate(name, "[memory, os.getpid()]"), s.old.rows("ps", name)[0]["started"]
        s.watch(name)
        assert s.has_unsealed_log(name)
    yield
    for node in NODES:
        name = f"awake-{node}"
        now = s.old.evaluate(name, "[memory, os.getpid()]"), s.old.rows("ps", name)[0]["started"]
        assert now == before[name], f"the process or the service of {name} has been started again"
        assert s.old.system_events(name) == []
        assert s.old.ok("send", name, "--key=k", stdin=first.encode()) == "1\n", "the key has been forgotten"
        for client in s.old, s.new:
            assert client.curl(name, "http://127.0.0.1:8000/file") == (200, "before\n")
            assert client.ok("exec", name, "-i", "--", "cat", "file", "-", stdin=b"in") == "before\nin"
            assert client.ok("exec", name, "-t", "--", "tty").startswith("/dev/pts/")
            client.ok("file", "write", f"{name}:copy", stdin=b"copied")
            assert client.ok("file", "read", f"{name}:copy") == "copied"
        s.new.sh(name, "touch go")
        job = s.old.run("attach", name, "job")
        assert (job.returncode, job.stdout) == (7, b"before\nafter\n")

        s.new.ok("fork", name, f"fork-of-{name}", "--node", other_node(node))
        assert s.new.sh(f"fork-of-{name}", "cat file copy") == "before\ncopied"
        assert s.new.evaluate(f"fork-of-{name}", "replayed") == [["checkpoint", "c"], ["delta", "d"]]
        s.new.sh(name, "echo last >>file")
        s.stop_watching(name)
        s.new.ok("hibernate", name)
        s.new.ok("wake", name, "--node", other_node(node))
        Sandbox(s.new, name).check_runs_init_of(TODAY)
        assert s.new.evaluate(name, "replayed") == [["checkpoint", "c"], ["delta", "d"]]
        until(lambda: s.new.curl(name, "http://127.0.0.1:8000/file") == (200, "before\nlast\n"), "a service")


@scenario
def a_frozen_runner_stays_frozen_and_then_thaws(s):
    s.old.puppet("frozen", idle={"freeze": "200ms", "hibernate": "never"})
    s.old.ask("frozen", "memory = 'kept'")
    s.watch("frozen")
    s.old.await_state("frozen", "frozen")
    yield
    assert s.new.get("frozen")["state"] == "frozen"
    assert s.new.evaluate("frozen", "memory") == "kept"
    s.new.await_state("frozen", "frozen")
    s.stop_watching("frozen")
    s.new.ok("hibernate", "frozen")
    assert s.new.evaluate("frozen", "live['reason']") == "woke"


@scenario
def the_input_in_hand_and_those_behind_it_are_handled_once(s):
    s.old.puppet("busy", **STAYS_AWAKE)
    s.old.ok("send", "busy", "announce('begun')\nwhile not os.path.exists('go'): time.sleep(0.2)\nreply(1)")
    s.old.ok("send", "busy", "reply(2)")
    s.old.ok("send", "busy", stdin=b"reply(3)" + b" " * 200_000)  # So large that it is in the store.
    s.old.await_output("busy", "begun")
    s.watch("busy")
    yield
    assert s.new.get("busy")["pending_inputs"] == 3
    s.new.sh("busy", "touch go")
    s.new.await_idle("busy")
    assert s.new.data("busy", "output") == ["begun", "1", "2", "3"]


@scenario
def hibernated_runners_forks_and_snapshots_open_whole(s):
    data = random.Random(1).randbytes(3 << 20)
    s.old.puppet("parent", "--node", "node-1", "--owner", "ada")
    s.old.ok("file", "write", "parent:data", stdin=data)
    s.old.ask("parent", "emit('checkpoint', 'x' * 100000); open('age', 'w').write('young')")
    young = s.old.snapshot("parent")
    s.old.ask("parent", "emit('delta', 'grown'); open('age', 'w').write('old')")
    s.old.sh("parent", "echo changed >/etc/changed")
    s.old.ok("fork", "parent", "middle")
    s.old.ok("fork", "middle", "orphan", "--node", "node-1")
    s.old.ok("delete", "middle")
    s.old.ok("fork", "parent", "elder", "--snapshot", young, "--node", "node-1")
    for name in "parent", "orphan", "elder":
        s.old.ok("hibernate", name)
    until(lambda: not s.has_unsealed_log("parent"), "the log to be sealed")
    yield

    def check(name, age):
        assert s.new.run("file", "read", f"{name}:data").stdout == data, f"the disk of {name} has changed"
        states = [["checkpoint", 100000]] + [["delta", len("grown")]] * (age == "old")
        assert s.new.evaluate(name, "[[kind, len(data)] for kind, data in replayed]") == states
        assert s.new.sh(name, "cat age") == age

    # The first node has the disks in its cache, and the second must fetch them.
    for name, node, age in [("parent", "node-1", "old"), ("orphan", "node-2", "old"),
                            ("elder", "node-2", "young")]:
        assert s.new.get(name)["state"] == "hibernated"
        s.new.ok("wake", name, "--node", node)
        check(name, age)
    assert s.new.sh("orphan", "cat /etc/changed") == "changed"
    s.old.ok("fork", "parent", "late", "--snapshot", young)
    check("late", "young")
    s.old.ok("rewind", "parent", young)
    check("parent", "young")


@scenario
def timers_go_on(s):
    s.old.puppet("clock")
    s.old.ok("send", "clock", "reply('never')", "--after", "30d")
    s.old.ok("send", "clock", "reply(number)", "--every", "1s")
    distant = s.old.rows("timer", "list", "clock")[0]
    s.old.await_output("clock", "1")
    yield
    assert s.old.rows("timer", "list", "clock")[0] == distant
    s.new.await_output("clock", str(len(s.new.data("clock", "output")) + 1))
    s.new.ok("timer", "delete", "clock", 2)
    ticks = s.new.data("clock", "output")
    assert ticks == [str(number + 1) for number in range(len(ticks))]


@scenario
def secrets_rules_and_budgets_hold(s):
    ask_model = "-d {} https://model.api.test/v1/messages"
    s.old.secret("model", "the-tenants-key")
    s.old.secret("personal", "the-owners-key", "--owner", "ada")
    s.old.apply(name="caller", egress=["open.web.test"], **STAYS_AWAKE, credentials=[
        {"secret": "model", "host": "model.api.test", "header": "x-api-key",
         "budget": {"tokens": 2 * (INPUT_TOKENS + OUTPUT_TOKENS)}},
        {"secret": "personal", "scope": "owner", "host": "own.api.test", "methods": ["GET"],
         "paths": ["/a"]}])
    s.old.create("caller", "--template", "caller", "--owner", "ada")
    s.old.ok("egress", "caller", "--allow", "added.web.test")
    assert s.old.curl("caller", ask_model)[0] == 200
    s.watch("caller")
    yield

    def check_access(name):
        s.internet.requests.clear()
        assert s.new.curl(name, "https://own.api.test/a") == (200, "hello")
        assert s.internet.sent_to("own.api.test", "authorization") == ["Bearer the-owners-key"]
        assert s.new.curl(name, "https://own.api.test/b")[0] == 403
        assert s.new.curl(name, "-X PUT https://own.api.test/a")[0] == 403
        assert s.new.curl(name, "https://open.web.test")[0] == 200
        assert s.new.curl(name, "https://closed.web.test")[0] < 0

    check_access("caller")
    assert s.new.curl("caller", "https://added.web.test")[0] == 200
    assert s.new.curl("caller", ask_model)[0] == 200
    assert s.internet.sent_to("model.api.test", "x-api-key") == ["the-tenants-key"]
    assert s.new.curl("caller", ask_model)[0] == 429, "the budget has forgotten what was spent"
    s.new.create("new-caller", "--template", "caller", "--owner", "ada")
    check_access("new-caller")


@scenario
def images_and_prepared_templates_start_runners(s):
    import_root(s.old, "small", entry("version", b"1\n"))
    s.old.create("seed", "--node", "node-1", image="small")
    s.old.sh("seed", "echo prepared >note")
    s.old.apply(name="prepared", snapshot=f"seed@{s.old.snapshot('seed')}")
    s.old.ok("hibernate", "seed")
    yield
    assert s.new.sh("seed", "cat /version note") == "1\nprepared"
    s.old.create("of-prepared", "--template", "prepared", "--node", "node-2")
    assert s.old.sh("of-prepared", "cat /version note") == "1\nprepared"
    import_root(s.old, "second", entry("version", b"2\n"))
    s.old.ok("rebase", "of-prepared", "second")
    assert s.old.sh("of-prepared", "cat /version note") == "2\nprepared"


@scenario
def per_input_and_ephemeral_runners_go_on(s):
    s.old.create("shell", mode="per_input", command=["sh"], **STAYS_AWAKE)
    s.old.ask("shell", "echo one >file")
    s.old.puppet("private", ephemeral=True, ttl="30d")
    s.old.ask("private", "memory = 'private'")
    s.watch("shell")
    s.watch("private")
    yield
    result = s.old.run("send", "shell", "--wait", "cat file; exit 5")
    assert (result.returncode, result.stdout) == (5, b"one\n")
    assert s.new.evaluate("private", "memory") == "private"


@scenario
def tokens_keep_their_rights(s):
    bound, auditor, revoked = s.old.user("app", "--owner", "bob"), s.old.user("auditor"), s.old.user("admin")
    bound.create("of-bob")
    bound.ok("hibernate", "of-bob")
    s.old.ok("token", "revoke", revoked.token)
    yield
    assert [runner["name"] for runner in bound.rows("list")] == ["of-bob"]
    assert bound.sh("of-bob", "echo awake") == "awake"
    assert auditor.audit(method="RevokeToken") and "cannot call" in auditor.refused("create", "x")
    assert "token" in revoked.refused("list")


@scenario
def tenants_keep_their_quotas_and_their_waiting_inputs(s):
    limited = s.old.tenant("limited", quota={"runners": 2, "awake": {"runners": 1}})
    limited.puppet("waiting")
    limited.ok("hibernate", "waiting")
    limited.create("holder", **STAYS_AWAKE)
    for number in 1, 2:
        limited.ok("send", "waiting", f"reply({number})")
    # In the first release, a zero meant that no quota was set.
    unlimited = [s.old.tenant("plain"), s.old.tenant("zero", quota={"runners": 0, "calls_per_second": 0})]
    s.tenants.append(limited)
    yield
    waiting = limited.get("waiting")
    assert (waiting["node"], waiting["pending_inputs"]) == ("", 2)
    limited.ok("hibernate", "holder")
    limited.await_idle("waiting")
    assert limited.data("waiting", "output") == ["1", "2"]
    limited.ok("hibernate", "waiting")
    assert "quota" in limited.refused("create", "third")
    for tenant in unlimited:
        assert tenant.create("first")["state"] == "running"


@scenario
def the_released_runner_libraries_work_and_hand_their_state_to_todays(s):
    released = s.old.ok("code", "push", "notes", notes_code(s, "notes", s.release.folder / "runner")).strip()
    for language, command in NOTES.items():
        s.old.create(language, code=released, command=command, **STAYS_AWAKE)
        assert s.old.ask(language, "a") == "a"
        s.watch(language)
    yield
    current = s.new.ok("code", "push", "notes", notes_code(s, "new-notes", ROOT / "sdk/runner")).strip()
    for language in NOTES:
        # The first runner has the released init, and the second has today's.
        s.old.create(f"new-{language}", "--template", language)
        assert s.old.ask(f"new-{language}", "a") == "a"
        for name in language, f"new-{language}":
            assert s.old.ask(name, "b") == "a b"
            assert "no luck" in s.old.ask(name, "throw")
            s.old.ok("send", name, "block")
            s.old.await_output(name, "blocked")
            s.old.ok("cancel", name)
            assert s.old.ask(name, "c") == "a b c"
            assert s.old.system_events(name) == []
        s.old.ok("hibernate", f"new-{language}")
        assert s.old.ask(f"new-{language}", "d") == "a b c d"
        s.old.ok("delete", f"new-{language}")

        s.old.ok(*(["swap", language] if language == "python" else ["rollout", language]), current)
        assert s.new.get(language)["code"] == current
        assert s.new.ask(language, "d") == "a b c d"
        s.stop_watching(language)
        s.new.ok("hibernate", language)
        assert s.new.ask(language, "e") == "a b c d e"
        assert s.new.sh(language, "cat notes").split() == [*"abcde"]


@scenario
def the_released_sdks_work(s):
    code = notes_code(s, "sdk-notes", s.release.folder / "runner")
    s.old.apply(name="known", code=s.old.ok("code", "push", "known", code).strip(), command=PUPPET)
    project = s.folder / "project"
    shutil.copytree(MATERIAL / "applications", project)
    (project / "node_modules").symlink_to(s.release.folder / "typescript/node_modules")
    commands = {"python": [sys.executable, project / "main.py"], "typescript": ["node", project / "main.mjs"]}
    for language in commands:
        s.old.create(f"known-to-{language}", "--template", "known")
        s.old.ask(f"known-to-{language}", "earlier")
        s.old.ok("hibernate", f"known-to-{language}")
    yield
    env = {**ENVIRONMENT, "TORPOR_CONFIG": str(s.new.config), "PYTHONPATH": str(s.release.folder / "python")}
    for language, command in commands.items():
        result = subprocess.run([*command, code, f"known-to-{language}"], env=env, capture_output=True,
                                text=True, timeout=2 * PATIENCE_S)
        assert result.returncode == 0, f"the released {language} SDK has failed: {result.stderr}"
        assert json.loads(result.stdout) == {
            "existing": "earlier later", "listed": True, "repeated": "one", "woken": "one two three",
            "command": [3, "kept too"], "fork": ["one two three four", "kept"], "rewound": "one five",
            "log": ["one", "two", "three", "five"], "timers": 1, "egress": ["one.web.test"], "deleted": True,
            "failed": 4}, f"with the released {language} SDK"
