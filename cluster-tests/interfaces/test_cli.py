import os
import pty
import re
import subprocess

import pytest

from harness.cluster import ENVIRONMENT, TORPOR, run_cli


def on_terminal(cluster, *words):
    ours, theirs = pty.openpty()
    with subprocess.Popen([TORPOR, "--config", cluster.config, *words], stdin=theirs, stdout=theirs,
                          stderr=theirs, env=ENVIRONMENT), open(ours, "rb", buffering=0) as screen:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError):  # A terminal ends with EIO.
            while True:
                shown += screen.read(65536)
    return shown.decode()


def test_every_command_has_help():
    overview = run_cli("--help")
    commands = re.findall(r"^  ([a-z]+(?: [a-z]+)?)  ", overview.stdout.decode(), re.M)
    assert overview.returncode == 0 and {"create", "code push", "local up", "node list"} <= set(commands)
    for command in commands:
        result = run_cli(*command.split(), "--help")
        assert result.returncode == 0 and f"torpor {command}".encode() in result.stdout
        assert b"--json" in result.stdout
    assert b"template apply" in run_cli("template", "--help").stdout
    assert re.fullmatch(rb"torpor \d+\.\d+\.\d+\n", run_cli("--version").stdout)


@pytest.mark.parametrize("words, cause", [
    ([], "Usage"), (["crate"], '"crate"'), (["code"], "code push"), (["code", "pull"], '"code pull"'),
    (["get"], "NAME"), (["get", "a", "b"], "too many"), (["list", "--nod", "x"], "--nod"),
    (["create", "a", "--template"], "--template"),
])
def test_wrong_usage_is_explained(words, cause):
    result = run_cli(*words)
    assert (result.returncode, result.stdout) == (2, b"") and cause in result.stderr.decode()


def test_the_config_comes_from_the_flag_then_the_variable_then_the_users_folder(cluster, folder):
    home = {"XDG_CONFIG_HOME": str(folder / "home")}
    (folder / "home/torpor").mkdir(parents=True)
    (folder / "home/torpor/client.yaml").write_bytes(b"\xef\xbb\xbf"
                                                     + cluster.config.read_bytes().replace(b"\n", b"\r\n"))
    assert run_cli("list", env=home).returncode == 0
    wrong = {**home, "TORPOR_CONFIG": str(folder / "nope.yaml")}
    assert b"nope.yaml" in run_cli("list", env=wrong).stderr
    assert run_cli("list", "--config", cluster.config, env=wrong).returncode == 0


def test_a_wrong_config_names_the_cause(cluster, folder):
    sound = cluster.config.read_text()
    for text, cause in [(re.sub("token: .*", "token: wrong", sound), "token is not valid"),
                        (re.sub("token: .*", "", sound), "token is missing"),
                        (sound.replace("ca.crt", "gone.crt"), "gone.crt"),
                        (sound.replace("ca.crt", "client.yaml"), "PEM"),
                        (sound.replace("endpoints", "endpoint"), "wrong.yaml, line 1")]:
        (folder / "wrong.yaml").write_text(text)
        result = run_cli("list", "--config", folder / "wrong.yaml")
        assert result.returncode == 1 and cause in result.stderr.decode() and result.stderr.count(b"\n") == 1


def test_an_unreachable_scheduler_is_named(cluster):
    address = cluster.members()["scheduler-1"]["address"]
    cluster.kill("scheduler-1")
    message = cluster.refused("list")
    assert address in message and "refused" in message and message.count("\n") == 1


def test_tables_are_aligned(cluster):
    cluster.create("a")
    cluster.create("a-much-longer-name")
    lines = cluster.ok("list").splitlines()
    assert lines[0].split() == ["NAME", "STATE", "NODE", "EPOCH", "TEMPLATE", "CODE"] and len(lines) == 3
    assert len({tuple(word.start() for word in re.finditer(r"\S+", line)) for line in lines}) == 1


def test_a_runners_text_cannot_drive_the_terminal(cluster):
    hostile = "\x1b]0;title\x07\u009b2J"
    cluster.example("echo", "--label", f"k={hostile}")
    assert cluster.ask("echo", hostile) == hostile
    for words in ["send", "echo", hostile, "--wait"], ["log", "echo"], ["get", "echo"], ["log", "echo",
                                                                                         "--json"]:
        shown = on_terminal(cluster, *words).replace("\r\x1b[K", "")
        assert "title" in shown and not set(shown) & set("\x1b\x07\u009b"), words


def test_slow_work_shows_progress_on_a_terminal_alone(cluster):
    cluster.puppet("a")
    assert "Waiting for a" in on_terminal(cluster, "send", "a", "time.sleep(1)", "--wait")
    assert cluster.run("send", "a", "time.sleep(1)", "--wait").stderr == b""


@pytest.mark.cluster(nodes=1)
def test_an_empty_owner_does_not_stand_for_the_tenant(cluster):
    cluster.secret("key", "the tenant's")
    for verb in "set", "delete":
        assert "--owner is empty" in cluster.refused("secret", verb, "key", "--owner", "", stdin=b"a user's")
    assert [row["owner"] for row in cluster.rows("secret", "list")] == [""]


def test_the_everyday_commands_load_neither_curl_nor_libarchive():
    def libraries(*words):
        return run_cli(*words, "--help", env={"LD_DEBUG": "libs"}).stderr.decode()

    assert not any(name in libraries("--json", "get") for name in ("libcurl", "libarchive", "libgrpc"))
    assert all(name in libraries("image", "import") for name in ("libcurl", "libarchive"))
