"""Metering and budgets, with the official clients of two model APIs."""
import contextlib
import json
import shutil
import threading

import pytest

from harness import PATIENCE_S, ROOT, until
from harness.servers.web import INPUT_TOKENS, OUTPUT_TOKENS, WORDS

REPLY, TOKENS = "".join(WORDS), INPUT_TOKENS + OUTPUT_TOKENS
ANTHROPIC = {"secret": "anthropic", "host": "anthropic.api.test", "header": "x-api-key",
             "env": "ANTHROPIC_API_KEY"}
OPENAI = {"secret": "openai", "host": "openai.api.test", "env": "OPENAI_API_KEY"}
CONNECTION_RESET = 56  # curl's status.
ASK = "-d {} https://anthropic.api.test/v1/messages"


def ask(cluster, name, *ways):
    return cluster.ok("exec", name, "--", "node", "/opt/runner/models.js", *ways).splitlines()


def test_tokens_are_counted_in_both_styles_streamed_or_not(cluster, internet):
    cluster.secret("anthropic", "sk-ant-1234")
    cluster.secret("openai", "sk-oai-1234")
    cluster.ok(
        "code", "push", "clients",
        shutil.copytree(ROOT / "build/clients", cluster.folder.parent / "clients", symlinks=True,
                        ignore=shutil.ignore_patterns("*qwen*")))
    cluster.create("a", code="clients", credentials=[{**ANTHROPIC, "budget": {"tokens": 2 * TOKENS}}, OPENAI])
    assert ask(cluster, "a", "anthropic", "anthropic-stream", "openai", "openai-stream") == [REPLY] * 4
    assert internet.sent_to("anthropic.api.test", "x-api-key") == ["sk-ant-1234"] * 2
    assert internet.sent_to("openai.api.test", "authorization") == ["Bearer sk-oai-1234"] * 2
    [usage] = cluster.rows("usage")
    assert [usage[key]
            for key in ("runner", "requests", "input_tokens", "output_tokens", "estimated_tokens")] == [
        "a", 4, 4 * INPUT_TOKENS, 4 * OUTPUT_TOKENS, 0]

    spent, uncounted = ask(cluster, "a", "anthropic", "openai-stream-uncounted")
    assert spent.startswith("RateLimitError: 429") and "budget" in spent and uncounted == REPLY
    assert len(cluster.audit(status=429, secret="anthropic", verdict="deny")) == 1
    [usage] = cluster.rows("usage")
    assert usage["estimated_tokens"] == len(WORDS) + len(internet.requests[-1].body) // 4
    assert usage["tokens"] == 4 * TOKENS + usage["estimated_tokens"]


@pytest.mark.cluster(nodes=2)
def test_a_budget_is_the_owners_across_runners_nodes_and_hibernation(cluster, internet):
    cluster.secret("anthropic", "sk-ant-1234")
    cluster.apply(name="t", credentials=[{**ANTHROPIC, "budget": {"tokens": TOKENS + 1, "per": "24h"}}])
    for name, node, owner in ("a", 1, "one"), ("b", 2, "one"), ("c", 1, "two"), ("d", 1, ""), ("e", 1, ""):
        cluster.create(name, "--template", "t", "--node", f"node-{node}",
                       *(["--owner", owner] if owner else []))
    assert [cluster.curl(name, ASK)[0] for name in "abbacddde"] == [200, 200, 429, 429, 200, 200, 200, 429,
                                                                    200]
    cluster.ok("hibernate", "a")
    cluster.ok("delete", "b")
    cluster.restart("scheduler-1")
    cluster.ok("wake", "a", "--node", "node-2")
    status, body = cluster.curl("a", ASK)
    assert status == 429 and f"budget of {TOKENS + 1} tokens per 1d" in body
    assert len(internet.requests) == 6
    assert {row["owner"]: row["tokens"] // TOKENS
            for row in cluster.rows("usage", "--by", "owner")} == {"one": 2, "two": 1, "": 3}


def test_a_budget_starts_afresh_after_its_period(cluster, internet):
    cluster.secret("anthropic", "sk-ant-1234")
    cluster.create("a", credentials=[{**ANTHROPIC, "budget": {"tokens": 1, "per": "2s"}}])
    until(lambda: cluster.curl("a", ASK)[0] == 429)
    until(lambda: cluster.curl("a", ASK)[0] == 200)


def test_usage_has_bytes_and_cpu_by_runner_and_time_and_counts_each_once(cluster, internet):
    internet.routes["big"] = lambda request: request.reply(bytes(3 << 20))
    cluster.create("a", egress=["a.web.test"])
    cluster.create("idle")
    cluster.sh("a", "head -c 1M /dev/zero | curl -sS --data-binary @- https://a.web.test/big >/dev/null")
    cluster.python("a", "import time\nwhile time.process_time() < 0.5: pass")
    [before] = cluster.rows("usage", "--runner", "a")
    assert (before["sent_bytes"] >> 20, before["received_bytes"] >> 20) == (1, 3)
    assert before["cpu_seconds"] >= 0.5 > cluster.rows("usage", "--runner", "idle")[0]["cpu_seconds"]

    cluster.restart("node-1")
    cluster.ok("delete", "a")
    [after] = cluster.rows("usage", "--runner", "a")
    assert after["received_bytes"] == before["received_bytes"]
    assert 0 <= after["cpu_seconds"] - before["cpu_seconds"] < 0.5
    hours = cluster.rows("usage", "--runner", "a", "--by", "hour", "--since", "2h")
    assert all(row["time"].endswith(":00:00.000000Z") for row in hours)
    assert sum(row["received_bytes"] for row in hours) == after["received_bytes"]
    assert cluster.rows("usage", "--until", "1h") == cluster.rows("usage", "--since", "2999-01-01") == []
    assert cluster.ok("usage").split()[:3] == ["RUNNER", "OWNER", "REQUESTS"]


def test_requests_in_flight_together_do_not_overshoot_a_budget(cluster, internet):
    cluster.secret("anthropic", "sk-ant-1234")
    cluster.create("a", credentials=[{**ANTHROPIC, "budget": {"tokens": 3 * TOKENS}}])
    statuses = cluster.sh("a", "curl -s --parallel --parallel-immediate -o '/tmp/#1' -w '%{http_code} ' "
                               "-d {} 'https://anthropic.api.test/v1/messages?[1-30]'").split()
    assert sorted(statuses) == ["200"] * 3 + ["429"] * 27


def test_requests_run_together_while_a_budget_has_room(cluster, internet):
    meeting = threading.Barrier(10, timeout=PATIENCE_S)
    internet.routes["meet"] = lambda request: request.reply(f"{meeting.wait()} ")
    cluster.secret("anthropic", "sk-ant-1234")
    cluster.create("a", credentials=[{**ANTHROPIC, "budget": {"tokens": 1000000}}])
    assert len(set(cluster.sh("a", "curl -s --parallel --parallel-immediate "
                                   "'https://anthropic.api.test/meet?[1-10]'").split())) == 10


@pytest.mark.parametrize("ending", ["budget", "deletion"])
def test_a_websocket_is_metered_and_ends_with_its_budget_or_secret(cluster, internet, ending):
    def upgrade(request):
        request.begin(101, upgrade="websocket", connection="upgrade")
        message = json.dumps({"type": "response.done", "response": {"usage": {"output_tokens": 50}}}).encode()
        request.wfile.write((b"\x81%c%s" % (len(message), message)) * 2)
        request.close_connection = True
        with contextlib.suppress(OSError):
            request.rfile.read(1)

    internet.routes["realtime"] = upgrade
    cluster.secret("openai", "sk-oai-1234")
    cluster.create("a", credentials=[{**OPENAI, "budget": {"tokens": 100 if ending == "budget" else 101}}])
    client = cluster.spawn("exec", "a", "--", "curl", "-s", "-H", "Upgrade: websocket", "-H",
                           "Connection: upgrade", "https://openai.api.test/realtime")
    until(lambda: [row["output_tokens"] for row in cluster.rows("usage")] == [100])
    if ending == "deletion":
        assert client.poll() is None
        cluster.ok("secret", "delete", "openai")
    assert client.wait(PATIENCE_S) == CONNECTION_RESET


def test_a_reply_that_is_compressed_unasked_is_on_record_or_under_a_budget_refused(cluster, internet):
    internet.routes["packed"] = lambda request: request.reply("x", content_encoding="gzip")
    cluster.secret("anthropic", "sk-ant-1234")
    cluster.secret("openai", "sk-oai-1234")
    cluster.create("a", credentials=[{**ANTHROPIC, "budget": {"tokens": 100}}, OPENAI])
    assert [cluster.curl("a", f"https://{api}.api.test/packed")[0]
            for api in ("anthropic", "openai")] == [502, 200]
    assert ["compressed" in event["reason"] for event in cluster.audit(kind="bridge")] == [True, True]
