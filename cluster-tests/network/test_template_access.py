"""A template's egress rules and credentials reach its runners while they are awake."""
import threading

import pytest

from harness import until
from harness.cluster import hear, tell

KEY = {"secret": "key", "host": "api.web.test"}
OTHER_KEY = {"secret": "other", "host": "other.web.test"}
# Reads one line of a response that never ends, for each line from the test.
READER = """
    import sys, urllib.request
    response = urllib.request.urlopen("https://%s/drip")
    print("open")
    for _ in sys.stdin:
        try:
            print("ok" if response.readline() else "cut")
        except Exception:
            print("cut")
"""


@pytest.fixture
def drip(internet):
    """Serves /drip. The returned function lets every open response send one more line."""
    gates, is_over = [], threading.Event()

    def lines(gate):
        while gate.acquire(timeout=60) and not is_over.is_set():
            yield "a line that is longer than any secret\n"

    def serve(handler):
        gates.append(threading.Semaphore(0))
        handler.stream(lines(gates[-1]), "text/plain")

    def release():
        for gate in gates:
            gate.release()

    internet.routes["drip"] = serve
    yield release
    is_over.set()
    release()


def open_stream(cluster, name, host):
    reader = cluster.converse(name, READER % host)
    assert hear(reader) == "open"
    return reader


def secret_sent(cluster, internet, name, *words):
    """The header that the server got, or None if the request did not reach it."""
    status, _ = cluster.curl(name, *words)
    return internet.requests[-1].headers["authorization"] if status == 200 else None


def reaches(cluster, name, host):
    return cluster.curl(name, f"https://{host}")[0] == 200


def set_secrets(cluster):
    cluster.secret("key", "the-key")
    cluster.secret("other", "the-other")


def test_a_host_that_leaves_the_template_is_closed_to_awake_and_frozen_runners(cluster, internet, drip):
    template = {"name": "t", "idle": {"freeze": "200ms"}}
    cluster.apply(**template, egress=["gone.web.test", "*.ex.test"])
    for name in "awake", "frozen":
        cluster.ok("create", name, "--template", "t")
    cluster.ok("egress", "awake", "--allow", "own.web.test")
    cluster.ok("fork", "awake", "fork")
    gone, kept = (open_stream(cluster, "awake", host) for host in ("gone.web.test", "kept.ex.test"))
    cluster.await_state("frozen", "frozen")

    cluster.apply(**template, egress=["kept.ex.test"])
    assert tell(gone) == "cut"
    drip()
    assert tell(kept) == "ok"
    for name in "frozen", "fork":
        until(lambda: not reaches(cluster, name, "gone.web.test"))
        assert not reaches(cluster, name, "a.ex.test") and reaches(cluster, name, "kept.ex.test")
        assert cluster.get(name)["epoch"] == 1
    assert reaches(cluster, "awake", "own.web.test")


def test_credentials_are_narrowed_and_removed_and_the_others_go_on(cluster, internet, drip):
    def sent(*words):
        return secret_sent(cluster, internet, "a", *words)

    set_secrets(cluster)
    cluster.create("a", credentials=[KEY, OTHER_KEY])
    narrowed, kept = (open_stream(cluster, "a", key["host"]) for key in (KEY, OTHER_KEY))

    cluster.apply(name="a", credentials=[{**KEY, "methods": ["POST"], "paths": ["/v1"]}, OTHER_KEY])
    assert tell(narrowed) == "cut"
    assert sent("https://api.web.test/v1/x") is None and sent("-d x https://api.web.test/x") is None
    chat = "-d {} https://api.web.test/v1/messages"
    assert sent(chat) == "Bearer the-key"

    cluster.apply(name="a", credentials=[{**KEY, "budget": {"tokens": 10}}, OTHER_KEY])
    until(lambda: cluster.curl("a", chat)[0] == 429, "the budget to be spent")

    cluster.apply(name="a", credentials=[OTHER_KEY])
    until(lambda: cluster.curl("a", chat)[0] < 0, "the host to be closed")
    assert sent("https://other.web.test") == "Bearer the-other"
    drip()
    assert tell(kept) == "ok"
    assert "Bearer the-other" not in internet.sent_to("api.web.test", "authorization")
    assert "Bearer the-key" not in internet.sent_to("other.web.test", "authorization")

    # With the template gone, nothing but the runner's own record remembers the change.
    cluster.ok("template", "delete", "a")
    cluster.restart("node-1")
    assert sent(chat) is None
    cluster.ok("fork", "a", "fork")
    cluster.ok("hibernate", "a")
    for name in "a", "fork":
        assert not reaches(cluster, name, "api.web.test") and reaches(cluster, name, "other.web.test")


def test_a_change_outlives_its_scheduler_and_an_undo(cluster, internet, app):
    set_secrets(cluster)
    app.start("a", egress=["gone.web.test"])
    cluster.ok("rollout", "t", app.push())
    # The next scheduler takes the change, and is killed while the sweeper's lease is still the first one's.
    cluster.restart("scheduler-1")
    app.apply(code="app@2", credentials=[KEY])
    cluster.restart("scheduler-1")
    until(lambda: not reaches(cluster, "a", "gone.web.test"))
    assert secret_sent(cluster, internet, "a", "https://api.web.test") == "Bearer the-key"

    app.apply(code="app@2")
    cluster.ok("rollout", "undo", "t")
    until(lambda: not reaches(cluster, "a", "api.web.test"))
    assert app.version("a") == 1 and not reaches(cluster, "a", "gone.web.test")


@pytest.mark.cluster(nodes=1)
def test_a_sleeping_runner_loses_what_its_template_lost_even_if_that_is_then_deleted(cluster):
    cluster.create("a", egress=["kept.test", "lost.test"],
                   credentials=[{"secret": "key", "host": "api.test"}])
    cluster.ok("hibernate", "a")
    cluster.apply(name="a", egress=["kept.test"])
    cluster.ok("template", "delete", "a")
    assert cluster.sh("a", "echo ${TORPOR_TOKEN_FILE:-none}") == "none"
    assert cluster.ok("egress", "a").split()[2:] == ["kept.test", "egress"]
