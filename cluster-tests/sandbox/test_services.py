"""How the template's services stop before a hibernation, and how their failures show."""
import shutil

import pytest

from harness import until
from harness.sandboxes import init_of
from harness.servers.images import import_root

# Each writes a line when it is ready, and another when it has handled SIGTERM.
CAREFUL = """
import signal, sys, time
def note(word):
    with open(sys.argv[1], "a") as file:
        print(word, file=file)
def stop(*unused):
    note("stopping")
    time.sleep(float(sys.argv[2]))
    note("stopped")
    sys.exit(int(sys.argv[3]))
signal.signal(signal.SIGTERM, stop)
note("started")
time.sleep(600)
"""
LIFE = ["started", "stopping", "stopped"]


def careful(name, seconds=0.1, status=0, script='exec "$@"'):
    return ["sh", "-c", script, "sh", "python3", "-Sc", CAREFUL, name, str(seconds), str(status)]


def notes(cluster, name):
    return cluster.sh("a", f"cat {name} 2>&- || true").split()


def await_notes(cluster, names, expected):
    for name in names:
        found = until(lambda: len(words := notes(cluster, name)) >= len(expected) and words, name)
        assert found == expected, name


def services(cluster):
    return {row["id"]: row for row in cluster.rows("ps", "a") if row["kind"] == "service"}


KINDS = {"plain": {}, "failing": {"status": 1}, "wrapped": {"script": '"$@"; echo unreached'},
         "session": {"script": 'setsid "$@" & wait'}, "daemon": {"script": 'setsid "$@" >/dev/null 2>&1 &'}}
ALL_KINDS = [careful(name, **how) for name, how in KINDS.items()]


def test_every_hibernation_gives_every_process_of_a_service_one_sigterm(cluster):
    cluster.create("a", "--node", "node-1", services=ALL_KINDS, idle={"freeze": "500ms"})
    await_notes(cluster, KINDS, ["started"])
    cluster.await_state("a", "frozen")
    steps = [("hibernate", "a"), ("node", "drain", "node-1", "--force")]
    for lives, words in enumerate(steps, 1):
        cluster.ok(*words)
        await_notes(cluster, KINDS, LIFE * lives + ["started"])


@pytest.mark.cluster(nodes=1)
def test_a_rebase_stops_the_services_too(cluster):
    import_root(cluster, "small")
    script = "trap 'echo stopped >>plain; exit' TERM; echo started >>plain; sleep 600 & wait"
    cluster.create("a", services=[["sh", "-c", script]])
    await_notes(cluster, ["plain"], ["started"])
    cluster.ok("rebase", "a", "small")
    await_notes(cluster, ["plain"], ["started", "stopped", "started"])


@pytest.mark.cluster(nodes=1)
def test_an_idle_runner_stops_its_services_too(cluster):
    cluster.create("a", services=[careful("plain")], idle={"freeze": "500ms", "hibernate": "2s"})
    await_notes(cluster, ["plain"], ["started"])
    cluster.await_state("a", "hibernated")
    await_notes(cluster, ["plain"], LIFE + ["started"])


@pytest.mark.cluster(nodes=1, grace="2s")
def test_a_service_that_outlasts_its_grace_is_killed_and_named(cluster):
    cluster.create("a", services=[careful("quick"), careful("slow", 600),
                                  ["sh", "-c", "trap '' TERM; sleep 777 & echo started >daemon"]])
    await_notes(cluster, ["quick", "slow", "daemon"], ["started"])
    cluster.ok("hibernate", "a")
    await_notes(cluster, ["slow"], ["started", "stopping", "started"])
    told = "\n".join(cluster.data("a", "system"))
    assert "service-2: sh -c" in told and "sleep 777" in told and "service-1" not in told


@pytest.mark.cluster(nodes=1)
def test_services_start_again_after_a_hibernation_has_failed(cluster):
    cluster.create("a", services=[*ALL_KINDS, careful("killed")])
    await_notes(cluster, [*KINDS, "killed"], ["started"])
    cluster.ok("kill", "a", "service-6")
    until(lambda: services(cluster)["service-6"]["state"] == "ended")
    earlier = notes(cluster, "killed")
    for failures in 1, 2:
        with cluster.store_away():
            cluster.refused("hibernate", "a")
        await_notes(cluster, KINDS, LIFE * failures + ["started"])
    assert len(cluster.rows("ps", "a")) == 6 and services(cluster)["service-1"]["state"] == "running"
    assert notes(cluster, "killed") == earlier


@pytest.mark.cluster(nodes=1)
def test_services_keep_their_grace_and_start_again_after_a_crash_of_the_agent(cluster):
    runner = cluster.create("a", services=[careful("slow", 2)])
    await_notes(cluster, ["slow"], ["started"])
    seen = init_of(cluster, runner) / "root/workspace/slow"
    with cluster.store_away():
        # An agent looks for its cluster there.
        shutil.copytree(cluster.folder / "store-away/cluster", cluster.store / "cluster")
        (cluster.store / "default").touch()
        hibernation = cluster.spawn("hibernate", "a")
        until(lambda: "stopping" in seen.read_text())
        cluster.restart("node-1")
        assert hibernation.wait() != 0
        shutil.rmtree(cluster.store)
    until(lambda: seen.read_text().split()[-1] == "started")
    found = notes(cluster, "slow")
    assert len(found) > 3 and found == LIFE * (len(found) // 3) + ["started"]


@pytest.mark.cluster(nodes=1)
def test_a_service_that_fails_at_every_start_is_shown_until_it_recovers(cluster):
    script = r"[ -e config ] && exec sleep 600; echo first; printf 'no config\033[0m\377\n' >&2; exit 3"
    cluster.create("a", services=[["sleep", "600"], ["sh", "-c", script], ["false"]])
    problem = until(lambda: "1 more" in (text := cluster.get("a")["problem"]) and text)
    assert problem.startswith("service-2 fails at every start, with status 3: first")
    assert "no config" in problem and problem.isprintable() and "starts again" not in problem
    sound, failing = map(services(cluster).get, ["service-1", "service-2"])
    assert sound["state"] == "running" and "last_output" not in sound
    assert (failing["state"], failing["status"]) == ("failing", 3) and failing["failures"] >= 3
    assert failing["last_output"] == "first\nno config\033[0m\ufffd"
    table = cluster.ok("ps", "a")
    assert "failing" in table and "LAST_OUTPUT" in table and "\033" not in table

    cluster.restart("node-1")
    cluster.sh("a", "touch config")
    until(lambda: services(cluster)["service-2"]["state"] == "running")
    remaining = "service-3 fails at every start, with status 1 and no output"
    until(lambda: cluster.get("a")["problem"] == remaining)
    cluster.ok("kill", "a", "service-3")
    until(lambda: not cluster.get("a")["problem"])


POSTGRESQL = """
PATH=$PATH:$(echo /usr/lib/postgresql/*/bin)
[ -d pg ] || initdb --no-sync --no-locale --username test pg >/dev/null
postgres -D pg -k /tmp -c synchronous_commit=off -c wal_writer_delay=10s -c shared_buffers=8MB 2>>pg.log
"""
# The open connection would hold up a PostgreSQL of which only the first process had been signalled.
USE_BOTH = """
PATH=$(echo /usr/lib/postgresql/*/bin):$PATH
export PGHOST=/tmp PGUSER=test PGDATABASE=postgres
for try in $(seq 2000); do pg_isready -q && [ "$(redis-cli ping 2>&1)" = PONG ] && break; sleep 0.02; done
psql -c 'select pg_sleep(600)' >/dev/null 2>&1 &
psql -qAt -c 'create table if not exists lives (n int)' -c 'insert into lives values (1)' \
    -c 'select count(*) from lives'
redis-cli incr lives
"""


@pytest.mark.cluster(nodes=1)
def test_postgresql_and_redis_lose_nothing_in_twenty_wakes(cluster):
    cluster.create("a", run_as="nobody", resources={"disk": "256MiB"},
                   services=[["sh", "-ec", POSTGRESQL], ["redis-server", "--dir", "/workspace"]])
    for life in range(1, 22):
        if life > 1:
            cluster.ok("hibernate", "a")
        assert cluster.sh("a", USE_BOTH).split() == [str(life)] * 2
    log = cluster.sh("a", "cat pg.log")
    assert log.count("database system is shut down") == 20 and "recovery" not in log
