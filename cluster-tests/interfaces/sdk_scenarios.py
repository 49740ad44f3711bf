"""What every client library must do. The scenarios run in order on one cluster, of the regions a and b with
two schedulers each. They are written with Python's names and units."""
import os
import random
import time

from harness import ROOT
from harness.clients.sdk import callback, raises
from harness.clients.sdk_faults import LARGE_BYTES, FakeScheduler, LossyLink
from harness.regions import region

PUPPET = {"code": "puppet", "command": ["python3", "-S", "/opt/runner/main.py"]}
BINARY = bytes(range(256))
LARGE = (4 << 20) + 1  # More than one gRPC message holds.
SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function


def texts(events):
    return [event.text for event in events]


def tree(root):
    return {str(path.relative_to(root)): os.readlink(path) if path.is_symlink() else
            (path.stat().st_mode, path.is_file() and (path.read_bytes(), int(path.stat().st_mtime)))
            for path in root.rglob("*")}


@scenario
def code_templates_and_secrets(s):
    assert s.client.push_code("puppet", ROOT / "cluster-tests/puppet") == "puppet@1"
    s.client.apply_template("puppet", **PUPPET, idle={"hibernate_ms": 3_600_000}, env={"A_b": "c"})
    [template] = s.cluster.rows("template", "show", "puppet")
    assert (template["idle"]["hibernate_ms"], template["env"]) == (3_600_000, {"A_b": "c"})
    with raises("InvalidArgument", "hibernate"):
        s.client.apply_template("wrong", idle={"hibernate": "5m"})
    with raises("InvalidArgument", "egress"):
        s.client.apply_template("wrong", egress="pypi.org")
    with raises("InvalidArgument", "methods cannot be zero or empty"):
        s.client.apply_template("wrong", credentials=[{"secret": "key", "host": "a.test", "methods": []}])
    with raises("InvalidArgument", "pids cannot be zero or empty"):
        s.client.apply_template("wrong", resources={"pids": 0})

    for field in "methods", "paths":
        with raises("InvalidArgument", f"{field} cannot be zero or empty"):
            s.client.apply_template("wrong", credentials=[{"secret": "key", "host": "a.example", field: []}])

    deep = s.folder / "code" / ("é" * 100) / ("n" * 200)
    deep.parent.mkdir(parents=True)
    deep.write_text("#!/bin/sh\nexec cat\n")
    deep.chmod(0o700)
    (s.folder / "code/run").symlink_to(deep.relative_to(s.folder / "code"))
    assert s.client.push_code("cat", s.folder / "code") == "cat@1"
    os.utime(deep, (1, 1))
    assert s.client.push_code("cat", s.folder / "code") == "cat@1"
    s.client.apply_template("cat", code="cat", mode="per_input", command=["/opt/runner/run"])
    assert s.client.create("cat", template="cat").ask("purr").text() == "purr"

    s.client.set_secret("key", "hush", owner="ada")
    assert [(row["name"], row["owner"]) for row in s.cluster.rows("secret", "list")] == [("key", "ada")]


@scenario
def create_get_list_and_delete(s):
    s.agent = s.client.get_or_create("agent", template="puppet", owner="ada", labels={"team": "red"})
    info, real = s.agent.attribute("info"), s.cluster.get("agent")
    assert (info.id, info.state, info.owner, info.labels) == (real["id"], "running", "ada", {"team": "red"})
    assert abs(info.created - time.time()) < 600
    assert s.client.get_or_create("agent").attribute("id") == s.client.raw_get("agent") == info.id
    assert [runner.attribute("name") for runner in s.client.list(labels={"team": "red"})] == ["agent"]

    keyed = s.client.create("keyed", key="k")
    assert s.client.create("keyed", key="k").attribute("id") == keyed.attribute("id")
    keyed.leave()
    keyed.delete()
    unnamed = s.client.create()
    assert {row["name"] for row in s.cluster.rows("list")} == {"agent", "cat", unnamed.attribute("name")}
    unnamed.delete()
    # Its restarts take a while, so a later scenario looks at it.
    s.crashing = s.client.create("crasher", template="puppet").ask("announce('again'); 1 / 0")


@scenario
def a_block_deletes_only_what_its_own_call_has_created(s):
    def names():
        return {row["name"] for row in s.cluster.rows("list")}

    before = names()
    made = [s.client.create("made", labels={"kept": "no"}, key="m"), s.client.get_or_create("fresh")]
    made += [made[0].fork("forked", key="f"), made[0].fork("forked-too")]
    found = [s.client.get("made"), s.client.get_or_create("made"), s.client.create("made", key="m"),
             made[0].fork("forked", key="f"), *s.client.list(labels={"kept": "no"})]
    for handle in found:
        handle.leave()
    assert names() == before | {"made", "fresh", "forked", "forked-too"}
    for handle in made:
        handle.leave()
    assert names() == before


@scenario
def a_failed_input_raises(s):
    runner = s.client.create("failing", template="puppet")
    with raises("InputFailed", "has failed: no luck") as caught:
        runner.ask("announce('half'); commit(ack=number, error='no luck'); hear('input')").text()
    assert (texts(caught.value.outputs), caught.value.exit) == (["half"], None)
    runner.delete()


@scenario
def an_interrupted_turn_has_its_answer_once(s):
    runner = s.client.create("cut", template="puppet")
    turn = ("if not replayed: announce('saved'); emit('delta', 'x'); commit()\n"
            "announce('first half')\n"
            "if live['reason'] == 'created': wait_for('crash'); os._exit(1)\n"
            "reply('second half')")
    streamed = runner.ask(turn, key="k", on_interrupted=callback("cut"))
    assert [streamed.next().text for _ in range(2)] == ["saved", "first half"]
    runner.write_file("crash", "")
    assert texts(streamed) == ["first half", "second half"]
    assert [(name, texts(abandoned)) for name, abandoned in s.driver.heard] == [("cut", ["first half"])]
    s.driver.heard.clear()
    assert streamed.text() == runner.ask(turn, key="k").text() == "saved\nfirst half\nsecond half"
    runner.delete()


@scenario
def a_reply_streams_and_has_only_its_own_outputs(s):
    first = s.agent.ask("announce('early'); wait_for('go'); emit('delta', 'state'); reply('late')")
    second = s.agent.ask("reply('x'); reply('y')", key="second")
    assert first.next().text == "early"
    s.agent.write_file("go", "")
    assert second.text("+") == "x+y" and second.attribute("exit") is None
    assert texts(first) == ["late"] and first.text() == "early\nlate"
    assert texts(s.agent.ask("reply('x'); reply('y')", key="second").wait()) == ["x", "y"]
    assert s.agent.send("reply('x'); reply('y')", key="second").input == second.attribute("input") == 2


@scenario
def events_from_a_position(s):
    real = [(row["seq"], row["kind"], row.get("input", 0), row["data"]) for row in s.cluster.log("agent")]
    assert [(event.seq, event.kind, event.input, event.text) for event in s.agent.events(3)] == real[2:]
    assert texts(s.agent.events(1, kinds=["output", "delta"], tail=4)) == ["state", "late", "x", "y"]
    with s.follow(s.agent, 1) as follower:
        assert abs(follower.next().time - time.time()) < 600
    assert follower.next() is None
    with raises("InvalidArgument", "outputs"):
        s.agent.events(1, kinds=["outputs"])


@scenario
def binary_and_large_payloads(s):
    cat, data = s.client.get("cat"), random.randbytes(512 << 10).replace(b"\n", b"\0")
    reply = cat.ask(data)
    assert b"".join(output.data for output in reply) == data and reply.attribute("exit") == 0
    assert cat.events(1, kinds=["input"], tail=1).next().data == data
    with raises("InvalidArgument", "512"):
        cat.send(data + b"x")


@scenario
def cancel(s):
    running = s.agent.ask("announce('begun'); hear('cancel')")
    waiting = s.agent.ask("reply('never')")
    assert running.next().text == "begun"
    waiting.cancel()
    with raises("InputCancelled") as caught:
        waiting.wait()
    assert (caught.value.input, caught.value.outputs) == (waiting.attribute("input"), [])
    assert s.agent.cancel() == running.attribute("input")
    with raises("InputCancelled") as caught:
        running.next()
    assert texts(caught.value.outputs) == ["begun"]
    with raises("FailedPrecondition", "no input"):
        s.agent.cancel()


@scenario
def commands(s):
    result = s.agent.exec("echo $A $PWD $(id -u); echo oops >&2; exit 3", env={"A": "a"}, cwd="/tmp",
                          user="7")
    assert (result.exit, result.text, result.stderr, result.timed_out) == (3, "a /tmp 7\n", b"oops\n", False)
    data = random.randbytes(LARGE)
    assert s.agent.exec(["cat"], stdin=data).stdout == data
    assert s.agent.exec(["head", "-c1"], stdin=data).stdout == data[:1]
    s.agent.exec("printf 1; printf 2 >&2", on_stdout=callback("out"), on_stderr=callback("err"))
    assert sorted(s.driver.heard) == [["err", b"2"], ["out", b"1"]]
    assert s.agent.exec(["sleep", "600"], timeout=0.05).timed_out
    pid = s.agent.exec("sleep 600 >/dev/null 2>&1 & echo $!").text
    assert s.agent.exec(f"grep -q sleeping /proc/{int(pid)}/status && kill {pid}").exit == 0


@scenario
def files(s):
    data = random.randbytes(LARGE)
    s.agent.write_file("d/é/big", data)
    s.agent.make_folder("d/e")
    s.agent.rename("d/é/big", "d/big")
    assert s.agent.read_file("d/big") == data and s.agent.read_file("go") == b""
    assert [(file.name, file.kind) for file in s.agent.list_files("d")] == [
        ("big", "file"), ("e", "folder"), ("é", "folder")]
    file = s.agent.stat("d/big")
    assert (file.name, file.size, file.mode) == ("big", LARGE, 0o644)
    assert abs(file.modified - time.time()) < 600
    with raises("FailedPrecondition", "Permission denied"):
        s.agent.write_file("/etc/big", data, user="7")
    s.agent.remove("d", recursive=True)
    with raises("NotFound", "d/big"):
        s.agent.read_file("d/big")


@scenario
def folders_up_and_down(s):
    source, copy = s.folder / "source", s.folder / "copy"
    (source / "a/empty").mkdir(parents=True)
    for number in range(150):
        (source / f"a/{number}").write_bytes(BINARY[:number])
    (source / os.fsdecode(b"not \xff UTF-8")).write_bytes(random.randbytes(600_000))
    (source / "a/1").chmod(0o751)
    os.utime(source / "a/1", (1e9, 1e9))
    (source / "link").symlink_to("/etc")
    s.agent.upload(source, "up/tree")
    s.agent.download("up/tree", copy)
    assert tree(copy) == tree(source)

    s.agent.exec("cd up/tree; ln a/2 twin; chmod 4755 a/3; mkfifo fifo")
    s.agent.download("up/tree", copy)
    assert (copy / "twin").samefile(copy / "a/2") and (copy / "a/3").stat().st_mode & 0o7777 == 0o755
    s.agent.upload(source / "a/9", "nine")
    s.agent.download("nine", s.folder / "nine")
    assert (s.folder / "nine").read_bytes() == BINARY[:9]
    with raises("OSError", "missing"):
        s.agent.upload(s.folder / "missing", "x")
    with raises("OSError"):
        s.agent.upload("/proc/self/mem", "nine")
    assert s.agent.read_file("nine") == BINARY[:9]


@scenario
def a_download_stays_in_its_destination(s):
    outside, fake = s.folder / "outside", FakeScheduler(s.pb)
    outside.mkdir()
    (outside / "kept").write_text("kept")
    before = tree(outside)

    def entry(path, kind="FILE", target=""):
        info = s.pb.FileInfo(path=os.fsencode(path), kind=f"FILE_KIND_{kind}", target=os.fsencode(target))
        return s.pb.FilePart(info=info, data=b"new" if kind == "FILE" else b"")

    root, link = entry("", "FOLDER"), entry("link", "SYMLINK", outside)
    refused = [[root, entry("../outside/new")], [root, entry(outside / "new")], [root, entry("..", "FOLDER")],
               [root, link, entry("link/new")], [root, link, entry("link", "FOLDER"), entry("link/new")],
               [entry("", "SYMLINK", outside)], [root, entry("twin", "HARD_LINK", "../outside/kept")],
               [root, link, entry("twin", "HARD_LINK", "link/kept")]]
    with fake.serving(s.cluster.folder / "a-scheduler-1/config.yaml") as endpoint:
        runner = s.connect(endpoints=[endpoint]).get("fake")
        for number, fake.parts in enumerate(refused):
            with raises("UnsafePath"):
                runner.download(".", s.folder / f"refused-{number}")
        fake.parts = [root, entry("file", "SYMLINK", outside / "kept"), entry("file")]
        runner.download(".", s.folder / "taken")
    assert (s.folder / "taken/file").read_text() == "new" and tree(outside) == before
    assert not list(s.folder.glob("refused-*/.torpor-*"))


@scenario
def snapshots_forks_timers_and_egress(s):
    s.agent.exec("rm -r up; echo old >note")
    snapshot = s.agent.snapshot()
    s.agent.write_file("note", "new\n")
    twin = s.agent.fork("twin", snapshot=snapshot.id, labels={"copy": "yes"})
    assert twin.read_file("note") == b"old\n" and twin.attribute("info").labels["copy"] == "yes"
    twin.delete()
    undo = s.agent.rewind(snapshot.id)
    assert s.agent.read_file("note") == b"old\n"
    assert [kept.id for kept in s.agent.snapshots() if kept.manual] == [snapshot.id, undo]
    s.agent.delete_snapshot(snapshot.id)
    s.agent.delete_snapshot(undo)
    assert not any(kept.manual for kept in s.agent.snapshots())

    hourly = s.agent.create_timer("pass", every=3600)
    assert [(timer.id, timer.every) for timer in s.agent.timers()] == [(hourly.id, 3600)]
    assert abs(hourly.due - time.time() - 3600) < 600
    s.agent.delete_timer(hourly.id)
    assert s.agent.timers() == []
    s.agent.create_timer("reply('rung')", after=0)
    s.cluster.await_output("agent", "rung")

    assert s.agent.egress(allow=["a.example", "b.example"]) == ["a.example", "b.example"]
    assert s.agent.egress(remove="a.example") == s.agent.egress() == ["b.example"]


@scenario
def typed_errors(s):
    with raises("NotFound", "nobody"):
        s.client.get("nobody")
    with raises("AlreadyExists", "agent"):
        s.client.create("agent")
    with raises("InvalidArgument", "no good"):
        s.client.create("no good")
    with raises("Unauthenticated"):
        s.connect(token="torpor_wrong").get("agent")
    with raises("PermissionDenied"):
        s.connect(config=s.cluster.user("auditor").config).get("agent").send("pass")
    with raises("TimedOut"):
        s.agent.ask("wait_for('late')", timeout=0.05).wait()
    s.agent.write_file("late", "")
    with raises("InputSetAside") as caught:
        s.crashing.wait()
    assert texts(caught.value.outputs) == ["again"]

    s.client.apply_template("false", mode="per_input", command=["sh", "-c", "echo half; exit 7"])
    with raises("InputFailed", "status 7") as caught:
        s.client.create("false", template="false").ask("").text()
    assert (caught.value.exit, texts(caught.value.outputs)) == (7, ["half"])

    closed = s.connect()
    closed.leave()
    with raises("TorporError", "closed"):
        closed.get("agent")


@scenario
def a_rate_limit_is_waited_out_and_a_quota_is_not(s):
    config = s.cluster.tenant("slow", quota={"calls_per_second": 8, "runners": 1}).config
    patient, hasty = s.connect(config=config, retry_for=600), s.connect(config=config, retry_for=0)
    runner = patient.create("only")
    with raises("LimitExceeded", "quota"):
        patient.create("another")
    with raises("RateLimited"):
        for _ in range(200):
            hasty.get("only")
    for _ in range(2):
        runner.exec("echo >>lines")
    s.cluster.tenant("slow")
    assert runner.read_file("lines") == b"\n" * 2
    runner.delete()


@scenario
def a_handle_leaves_a_later_runner_of_its_name_alone(s):
    old = s.client.create("reused", template="puppet")
    follower = old.events(1, follow=True)
    old.send("pass")
    follower.next()
    old.delete()
    new = s.client.create("reused", template="puppet")
    with raises("NotFound"):
        list(follower)
    with raises("NotFound"):
        list(old.events())
    for method, *arguments in (["exec", "touch x"], ["write_file", "x", ""], ["hibernate"], ["cancel"],
                               ["rewind", 1], ["fork"], ["refresh"], ["send", "pass"], ["read_file", "x"]):
        with raises("RunnerReplaced"):
            getattr(old, method)(*arguments)
    old.delete()
    assert new.list_files() == [] and new.refresh().state == "running" and list(new.events()) == []
    new.delete()


@scenario
def only_what_is_safe_is_repeated(s):
    fake = FakeScheduler(s.pb)
    with fake.serving(s.cluster.folder / "a-scheduler-1/config.yaml") as endpoint:
        runner = s.connect(endpoints=[endpoint] * 2, retry_for=0).get("fake")

        def attempts(method, *arguments, **options):
            fake.requests.clear()
            with raises("Unavailable", "may have been done"):
                getattr(runner, method)(*arguments, **options)
            return list(fake.requests)

        for call in (["cancel"], ["exec", "true"], ["write_file", "a", "b"], ["upload", __file__, "a"],
                     ["rename", "a", "b"], ["remove", "a"], ["delete_timer", 1], ["delete_snapshot", 1]):
            assert len(attempts(*call)) == 1, call
        for call in ["send", "x"], ["snapshot"], ["fork"], ["rewind", 1]:
            first, second = attempts(*call)
            assert first == second and first.idempotency_key != attempts(*call)[0].idempotency_key, call
        assert attempts("send", "x")[0].key_is_brief and not attempts("send", "x", key="k")[0].key_is_brief


@scenario
def a_certificate_for_another_address_is_refused(s):
    with FakeScheduler(s.pb).serving(s.cluster.folder / "a-scheduler-1/config.yaml", "127.0.0.2") as endpoint:
        with raises("Unavailable", endpoint):
            s.connect(endpoints=[endpoint], retry_for=0).get("fake")


@scenario
def a_lost_answer(s):
    def lossy(has_taken_effect):
        return LossyLink(s.endpoints[0], has_taken_effect)

    padding = " #" + "x" * LARGE_BYTES
    with lossy(lambda: "two" in s.cluster.data("agent", "output")) as link:
        agent = s.connect(endpoints=[link.endpoint, s.endpoints[1]]).get("agent")
        one, two, three = map(agent.ask, ["reply('one')", "reply('two')" + padding, "reply('three')"])
    assert link.has_lost and (two.text(), three.text()) == ("two", "three")
    assert s.cluster.data("agent", "output")[-3:] == ["one", "two", "three"]

    with lossy(lambda: s.cluster.sh("agent", "cat runs || true")) as link:
        agent = s.connect(endpoints=[link.endpoint, s.endpoints[1]]).get("agent")
        with raises("Unavailable"):
            agent.exec("echo ran >>runs" + padding)
    assert link.has_lost and agent.read_file("runs") == b"ran\n"


@scenario
def hibernation_in_mid_stream(s):
    reply = s.agent.ask("if live['reason'] != 'woke':\n"
                        "    announce('before'); hear('suspend'); say(type='suspended'); time.sleep(600)\n"
                        "reply('after')")
    assert reply.next().text == "before"
    s.agent.hibernate(force=True)
    assert texts(reply) == ["after"]
    s.agent.hibernate()
    assert s.agent.attribute("info").state == "hibernated"
    s.agent.wake()
    assert s.cluster.get("agent")["state"] == "running"


@scenario
def a_move_in_mid_stream(s):
    runner = s.client.get_or_create("b/rover", template="puppet")
    assert runner.attribute("info").region == "b"
    with s.follow(runner, 1, kinds=["output"]) as follower:
        runner.send("reply('in b')")
        assert follower.next().text == "in b"
        s.cluster.ok("move", "rover", "--region", "a")
        runner.send("reply('in a')")
        assert follower.next().text == "in a"
    assert runner.refresh().region == "a"


@scenario
def a_runner_that_cannot_sleep_or_start(s):
    runner, b = s.client.create("b/doomed", template="puppet"), region(s.cluster, "b")
    with b.store_away(), raises("Aborted", "did not hibernate"):
        runner.hibernate()
    runner.hibernate()
    s.cluster.destroy("b-node-1")
    for path in b.stored():
        path.write_bytes(b"damage")
    s.cluster.start("b-node-1")
    with raises("RunnerFailed", "could not start"):
        runner.ask("pass").wait()
    runner.delete()


@scenario
def a_scheduler_dies_in_mid_stream(s):
    idle, writer = (s.connect(endpoints=s.endpoints).get("agent") for _ in range(2))
    agent = s.connect(endpoints=s.endpoints).get("agent")
    reply = agent.ask("for n in range(200):\n"
                      "    announce(n)\n"
                      "    if n == 100: wait_for('killed')")
    with s.follow(agent, 1) as follower:
        events = [follower.next()]
        assert [reply.next().text for _ in range(50)] == [str(n) for n in range(50)]
        s.cluster.kill("a-scheduler-1")
        writer.write_file("killed", "")
        assert texts(reply) == [str(n) for n in range(50, 200)]
        last = s.cluster.get("agent")["log_seq"]
        events += [follower.next() for _ in range(last - 1)]
    assert [event.seq for event in events] == list(range(1, last + 1))
    assert idle.ask("reply('still here')").text() == "still here"
    with raises("Unavailable", s.endpoints[0]):
        s.connect(endpoints=s.endpoints[:1], retry_for=0.1).get("agent")


@scenario
def a_list_that_lacks_a_region_fails(s):
    for member in "b-scheduler-1", "b-scheduler-2":
        s.cluster.kill(member)
    with raises("Unavailable", "do not answer: b"):
        s.client.list()
    assert "agent" in [runner.attribute("name") for runner in s.client.list(partial=True)]
    for member in "b-scheduler-1", "b-scheduler-2":
        s.cluster.start(member)


@scenario
def configs(s):
    path, ca = s.folder / "client.yaml", s.cluster.folder / "ca.crt"
    good = f"endpoints: [{s.endpoints[1]}]\nca_file: cluster/ca.crt\ntoken: {s.token}\n"
    path.write_bytes(("\ufeff" + good).replace("\n", "\r\n").encode())
    assert s.torpor.Client(config=path).get("agent").attribute("name") == "agent"
    assert s.torpor.Client(endpoints=s.endpoints, ca_file=ca, token=s.token).list(region="a")
    for text, words in [(good + "tokn: x", '"tokn"'), (good.replace(s.token, ""), "token is missing"),
                        (good.replace(s.token, "a b"), "space"), ("", "endpoints is missing"),
                        (good.replace(s.endpoints[1], "unix:/x"), "HOST:PORT"), ("- x", "mapping"),
                        (good.replace("ca.crt", "gone"), "gone"), (good.replace("ca.crt", path.name), "PEM"),
                        (good.replace("[", "").replace("]", ""), "must be a list"),
                        (good.replace(s.token, f"{s.token}: ["), "client.yaml:3")]:
        path.write_text(text)
        with raises("ConfigError", words) as caught:
            s.torpor.Client(config=path)
        assert str(path) in caught.value.message and s.token not in caught.value.message
