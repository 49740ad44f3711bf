import base64
import re
import subprocess
import sys

from harness import ROOT
from harness.cluster import ENVIRONMENT, Cluster


def run_demo(folder, *options):
    result = subprocess.run([sys.executable, ROOT / "examples/demo/main.py", *options], capture_output=True,
                            text=True, env={**ENVIRONMENT, "TMPDIR": str(folder)})
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_demo_checks_the_main_job_and_cleans_up(folder):
    story = run_demo(folder)
    assert "checked: the tally goes on" in story and "checked: it runs on the other node" in story
    assert "checked: its history is back" in story and "was counted once, in order" in story
    assert "checked: the model got the key, and the runner did not" in story
    assert len(re.findall(r"^== ", story, re.M)) == len(re.findall(r"\(\d+ ms\)", story))
    assert list(folder.iterdir()) == []


def test_the_demo_can_keep_its_cluster(folder):
    story = run_demo(folder, "--keep")
    cluster = Cluster(next(folder.iterdir()))
    try:
        assert f"TORPOR_CONFIG={cluster.config}" in story
        assert cluster.ask("scribe", "one more note") == "notes: 4, words: 12"
    finally:
        cluster.local("down")


def test_the_c_example_echoes_any_bytes_and_keeps_its_count(cluster):
    cluster.example("echo")
    assert cluster.ask("echo", 'héllo "you"') == 'héllo "you"'
    cluster.ok("hibernate", "echo")
    assert cluster.run("send", "echo", "--wait", stdin=b"\0\xff").stdout == b"\0\xff\n"
    assert base64.b64decode(cluster.log("echo", "--kind", "output")[1]["data_b64"]) == b"\0\xff"
    assert cluster.data("echo", "checkpoint") == ["1", "2"]
