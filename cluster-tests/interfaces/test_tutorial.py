"""docs/tutorial.md as it stands, and the two agents that it sets up, against a scripted model."""
import json
import threading

import pytest

from harness import PATIENCE_S, until
from harness.clients.tutorial import Reader, sections
from harness.regions import region
from harness.servers.model import HOST, KEY, Model, Refusal, call, check_conversation, text, thinking

BROKEN = """def mean(values):
    return sum(values) // len(values)

def largest(values):
    return min(values)
"""
HALF_MENDED = BROKEN.replace("//", "/")
CHECKS = "from stats import *\nassert mean([1, 2]) == 1.5, 'mean'\nassert largest([1, 2]) == 2, 'largest'\n"
RUN_CHECKS = "cd project && python3 -B checks.py"


@pytest.fixture
def reader(cluster, folder):
    reader = Reader(cluster, folder)
    reader.write("key.txt", KEY)
    return reader


@pytest.fixture
def model(internet):
    model = Model(internet)
    yield model
    assert model.refusals == [] and not model.script


@pytest.mark.cluster(nodes=1)
def test_the_first_runners(reader):
    assert list(sections()) == ["A handler and a state", "Long turns", "A coding agent", "An existing agent"]
    assert reader.follow("A handler and a state") == "milk, eggs\n"
    assert reader.follow("Long turns").endswith("all done\n")


def test_the_scripted_model_refuses_a_broken_conversation():
    def user(*blocks):
        return {"role": "user", "content": list(blocks)}

    hello, result = text("hello"), {"type": "tool_result", "tool_use_id": "t"}
    asks = {"role": "assistant", "content": [{**call("shell"), "id": "t"}]}
    check_conversation([user(hello), asks, user(result, hello)])
    for broken in ([user(hello), asks], [user(hello), asks, user(hello)], [user(result)], [user()],
                   [user(hello), asks, user(hello, result)], [user(text(" "))], [user({**hello, "x": 1})]):
        with pytest.raises(Refusal):
            check_conversation(broken)


def repair_over_four_turns(cluster, reader, model):
    reader.write("project/stats.py", BROKEN)
    reader.write("project/checks.py", CHECKS)
    model.will_say(thinking("Run them."), text("Let me look."), call("shell", command=RUN_CHECKS),
                   call("read_file", path="project/stats.py"))
    model.will_say(text("The mean is rounded down.\nShall I mend it?"))
    assert reader.follow("A coding agent").splitlines() == [
        "Let me look.", f"> shell {RUN_CHECKS}", "> read_file project/stats.py", "The mean is rounded down.",
        "Shall I mend it?"]
    failure, source = (block["content"] for block in model.heard())
    assert failure.endswith("AssertionError: mean\n[exit status 1]") and source == BROKEN
    assert model.requests[-1]["messages"][1]["content"][0] == thinking("Run them.")

    first = cluster.get("fixer")
    cluster.ok("hibernate", "fixer")
    other_node = ({"a-node-1", "a-node-2"} - {first["node"]}).pop()
    assert cluster.rows("wake", "fixer", "--node", other_node)[0]["node"] == other_node
    model.will_say(call("write_file", path="project/stats.py", content=HALF_MENDED),
                   call("shell", command=RUN_CHECKS))
    model.will_say(text("Now another fails."))
    assert cluster.ask("fixer", "Yes").endswith("Now another fails.")
    assert "AssertionError: largest" in model.heard()[1]["content"]

    assert cluster.rows("move", "fixer", "--region", "b")[0]["region"] == "b"
    model.will_say(call("shell", command="sed -i s/min/max/ project/stats.py"))
    model.will_say(text("Changed."))
    assert cluster.ask("fixer", "Mend that too").endswith("Changed.")

    there = region(cluster, "b")
    main = reader.folder / "coder/main.mjs"
    main.write_text(main.read_text().replace("You are a coding agent", "You are a careful coding agent"))
    there.ok("swap", "fixer", there.ok("code", "push", "coder", main.parent).strip())
    model.will_say(call("shell", command=RUN_CHECKS))
    model.will_say(text("All pass."))
    assert cluster.ask("fixer", "Check again").endswith("All pass.")
    assert model.heard()[0]["content"] == "[exit status 0]"
    cluster.sh("fixer", RUN_CHECKS)

    assert ["careful" in request["system"] for request in model.requests] == [False] * 6 + [True] * 2
    conversation = model.requests[-1]["messages"]
    assert len(conversation) == 15
    assert all(request["messages"] == conversation[:len(request["messages"])] for request in model.requests)
    assert "Why do the tests" in cluster.data("fixer", "checkpoint")[-1]
    assert KEY not in cluster.sh("fixer", "env") + json.dumps(cluster.log("fixer"))


def survive_a_cancel_in_a_tool_and_in_a_stream(cluster, model):
    model.will_say(call("shell", command="echo first"),
                   call("shell", command="sleep 600 & echo $! >pid; wait"),
                   call("shell", command="touch never"))
    cluster.ok("send", "fixer", "Take your time")
    pid = until(lambda: cluster.sh("fixer", "cat pid || true"))
    cluster.ok("cancel", "fixer")
    until(lambda: cluster.sh("fixer", f"test -e /proc/{pid} || echo gone"), "the command to end")

    goes_on = threading.Event()
    model.will_say(text("Half a thought"), lambda: goes_on.wait(PATIENCE_S),
                   call("shell", command="touch never"))
    cluster.ok("send", "fixer", "Think aloud")
    cluster.await_output("fixer", "Half a thought")
    cluster.ok("cancel", "fixer")
    goes_on.set()

    model.will_say(text("Here."))
    assert cluster.ask("fixer", "Still there?") == "Here."
    done, cut_short, not_begun, request = model.heard()
    assert (done["content"], done["is_error"]) == ("first\n[exit status 0]", False)
    assert "interrupted" in cut_short["content"] and "interrupted" in not_begun["content"]
    assert request == text("Still there?") and "never" not in cluster.sh("fixer", "ls")


def survive_a_crash_in_a_tool(cluster, model):
    # The shell's parent is `timeout`, and the agent is the parent of that.
    model.will_say(call("shell", command="echo once >>count; kill -9 $(cut -d' ' -f4 /proc/$PPID/stat)"))
    model.will_say(text("Back again."))
    assert cluster.ask("fixer", "Pull the plug").endswith("Back again.")
    assert "interrupted" in model.heard()[0]["content"] and cluster.sh("fixer", "cat count") == "once"
    assert json.dumps(model.requests[-1]).count("Pull the plug") == 1
    assert [event["event"] for event in cluster.system_events("fixer")].count("restart") == 1


def survive_bad_calls_and_bad_replies(cluster, model):
    model.will_refuse("prompt is too long")
    assert "prompt is too long" in cluster.refused("send", "fixer", "A refused request", "--wait")
    assert "has failed: Error: the request is empty" in cluster.refused("send", "fixer", " ", "--wait")

    model.will_say(text("\n"), call("fly"), call("write_file", path="x"), call("read_file", path="missing"),
                   call("read_file", path="/dev/zero"),
                   call("shell", command="sleep 600 & yes 😀 | head -20000"))
    model.will_say(text("Cut"), call("shell", command="touch never"), stop_reason="max_tokens")
    assert cluster.ask("fixer", "Fumble").endswith("[the model stopped early: max_tokens]")
    for result, part in zip(model.heard(), ['no tool "fly"', '"content" must be a string', "ENOENT",
                                            "[cut at 50000 bytes", "[the first 50000 bytes"], strict=True):
        assert part in result["content"]
    model.will_say()
    assert cluster.ask("fixer", "Say nothing") == ""
    model.will_say(text("Fine."))
    assert cluster.ask("fixer", "And now?") == "Fine."
    assert "A refused request" not in json.dumps(model.requests[-1])
    assert "never" not in cluster.sh("fixer", "ls")

    cluster.ask("fixer", "/clear")
    model.will_say(text("Hello."))
    cluster.ask("fixer", "Hello")
    assert model.requests[-1]["messages"] == [{"role": "user", "content": [text("Hello")]}]


@pytest.mark.cluster(regions="a,b", nodes=2)
def test_the_coder_repairs_a_project_while_hibernated_moved_and_swapped(cluster, regions, reader, model):
    repair_over_four_turns(cluster, reader, model)
    survive_a_cancel_in_a_tool_and_in_a_stream(regions[1], model)
    survive_a_crash_in_a_tool(regions[1], model)
    survive_bad_calls_and_bad_replies(regions[1], model)


def test_a_published_agent_runs_unmodified_and_remembers_after_it_wakes(cluster, internet, reader, model):
    model.will_say(call("write_file", file_path="/workspace/hello.txt", content="Good morning\n"))
    model.will_say(text("I have written it."))
    model.will_say(text("It was hello.txt."))
    assert reader.follow("An existing agent") == "It was hello.txt.\n"
    assert cluster.sh("helper", "cat hello.txt; stat -c %U hello.txt") == "Good morning\nnobody"
    assert list(map(json.loads, cluster.data("helper", "done"))) == [{"status": "handled", "exit": 0}] * 2
    assert cluster.get("helper")["epoch"] == 2
    remembered = json.dumps(model.requests[-1]["messages"])
    for part in "Write a greeting", "Good morning", "I have written it.", "Which file":
        assert part in remembered
    assert set(internet.queries) == {HOST} and cluster.audit(verdict="deny") == []
