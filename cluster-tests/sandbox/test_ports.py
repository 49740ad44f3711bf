"""Forwarded ports, and the template's services."""
import json
import random
import socket
import threading
import urllib.request

import pytest

from harness import until
from harness.cluster import hear

WEB_SERVER = ["sh", "-c", "sleep 0.3; exec python3 -m http.server 8000 --bind 127.0.0.1"]


def forward(cluster, port):
    process = cluster.spawn("--json", "forward", "a", f"0:{port}")
    return process, ("127.0.0.1", json.loads(hear(process))["local_port"])


def fetch(address, path):
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://127.0.0.1:{address[1]}/{path}").read()


def test_a_forward_to_a_hibernated_runner_finds_its_service(cluster):
    cluster.create("a", "--node", "node-1", services=[WEB_SERVER])
    cluster.sh("a", "echo hello >page")
    _, address = forward(cluster, 8000)
    assert fetch(address, "page") == b"hello\n"
    cluster.restart("node-1")
    assert fetch(address, "page") == b"hello\n"
    assert [(row["id"], row["kind"]) for row in cluster.rows("ps", "a")] == [("service-1", "service")]
    cluster.ok("hibernate", "a")
    cluster.kill("node-1")
    assert fetch(address, "page") == b"hello\n" and cluster.get("a")["node"] == "node-2"
    assert "- [sh, -c, " in cluster.ok("template", "show", "a")


def test_bytes_pass_both_ways_and_each_direction_ends_by_itself(cluster):
    cluster.create("a")
    server = cluster.converse("a", """
        import socket
        listener = socket.create_server(("::1", 7), family=socket.AF_INET6)
        print("listening")
        peer = listener.accept()[0]
        while data := peer.recv(1 << 16):
            peer.sendall(data)
        peer.sendall(b"the end")
        peer.close()
        peer = listener.accept()[0]
        peer.shutdown(socket.SHUT_WR)
        print(peer.makefile().read())
    """)
    assert hear(server) == "listening"
    process, address = forward(cluster, 7)
    data = random.Random(1).randbytes(16 << 20)
    with socket.create_connection(address) as client, client.makefile("rb") as stream:
        threading.Thread(target=lambda: (client.sendall(data), client.shutdown(socket.SHUT_WR))).start()
        assert stream.read() == data + b"the end"
    with socket.create_connection(address) as client:
        assert client.recv(1) == b""
        client.sendall(b"still heard")
    assert hear(server) == "still heard" and server.wait() == 0

    with socket.create_connection(address) as client, pytest.raises(ConnectionResetError):
        client.recv(1)
    assert b"nothing in the runner listens on port 7" in process.stderr.readline()
    assert "already in use" in cluster.refused("forward", "a", f"{address[1]}:7")
    assert "is not LOCAL:PORT" in cluster.refused("forward", "a", "80:http")
    assert "no runner" in cluster.refused("forward", "b", "0:7")


def test_a_service_is_restarted_has_the_runners_network_and_is_no_activity(cluster, internet):
    failing = "curl -sS http://a.web.test/ && ! curl -s http://b.web.test/ && echo x >>runs; exit 3"
    cluster.create("a", services=[["sh", "-c", failing], ["sh", "-c", "while :; do :; done"]],
                   egress=["a.web.test"], resources={"cpu": 0.5})
    until(lambda: cluster.sh("a", "cat runs 2>&- | wc -l") not in "01")
    cluster.ok("kill", "a", "service-1")
    assert b"has ended with status 3, and starts again" in cluster.run("attach", "a", "service-1").stderr
    assert cluster.audit("--runner", "a", verdict="deny", target="b.web.test")
    until(lambda: cluster.get("a")["use"]["cpu"] > 0.02)

    cluster.apply(name="a", services=[["sh", "-c", "while :; do :; done"]],
                  idle={"freeze": "300ms", "hibernate": "600ms"})
    cluster.ok("hibernate", "a")
    cluster.ok("wake", "a")
    cluster.await_state("a", "hibernated")
    assert "must be a list" in cluster.refused("template", "apply", "-",
                                               stdin=b"name: b\nservices: [python3]")
