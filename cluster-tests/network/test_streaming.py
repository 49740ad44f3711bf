"""Requests that get a credential pass as they are, and as they come."""
import hashlib
import queue
import random

import pytest

from harness import PATIENCE_S, until
from harness.cluster import hear, tell

SECRET = "sk-live-7f3a9c1e5b"
HOST = "llm.api.test"
CONNECT = f"""
    import http.client, socket, ssl
    roots = ssl.create_default_context()
    def connect():
        return roots.wrap_socket(socket.create_connection(("{HOST}", 443)), server_hostname="{HOST}")
    web = http.client.HTTPSConnection("{HOST}", context=roots)
"""


@pytest.fixture(autouse=True)
def runner(cluster, internet):
    cluster.secret("key", SECRET)
    cluster.create("a", credentials=[{"secret": "key", "host": HOST}])


def test_one_connection_carries_requests_of_every_shape(cluster, internet):
    internet.routes["empty"] = lambda request: request.begin(204)
    internet.routes["chunks"] = lambda request: request.stream(["a", "bc"], "text/plain")
    assert cluster.python("a", CONNECT + """
    for method, path, body in [("GET", "/?a=%20&b", None), ("HEAD", "/", None), ("DELETE", "/empty", None),
                               ("PUT", "/chunks", b"whole"), ("POST", "/", iter([b"in ", b"parts"]))]:
        web.request(method, path, body, {"X-MixedCase": "a,  b", "Accept-Encoding": "gzip"})
        response = web.getresponse()
        print(response.status, response.getheader("content-length"), response.read().decode(), sep=",")
    """).split() == ["200,5,hello", "200,5,", "204,None,", "200,None,abc", "200,5,hello"]
    assert [(request.method, request.path, request.body) for request in internet.requests] == [
        ("GET", "/?a=%20&b", b""), ("HEAD", "/", b""), ("DELETE", "/empty", b""), ("PUT", "/chunks",
                                                                                   b"whole"),
        ("POST", "/", b"in parts")]
    assert len({request.client for request in internet.requests}) == 1
    assert internet.requests[0].headers.items() == [("Host", HOST), ("X-MixedCase", "a,  b"),
                                                    ("Accept-Encoding", "identity"),
                                                    ("authorization", f"Bearer {SECRET}")]


def test_pipelined_requests_each_get_the_secret_and_a_closed_server_is_dialled_again(cluster, internet):
    def reply_and_hang_up(request):
        request.reply("bye")
        request.close_connection = True

    internet.routes["bye"] = reply_and_hang_up
    script = cluster.converse("a", CONNECT + f"""
    peer, request = connect(), "GET /%s HTTP/1.1\\r\\nHost: {HOST}\\r\\n\\r\\n"
    while paths := input().split():
        peer.sendall("".join(request % path for path in paths).encode())
        heard = b""
        while heard.count(b"hello") + heard.count(b"bye") < len(paths):
            heard += peer.recv(9999) or exit("closed")
        print(heard.count(b" 200 "))
    """)
    assert tell(script, "a b bye") == "3"
    until(lambda: not internet.open_connections)
    assert tell(script, "c") == "1"
    assert internet.sent_to(HOST, "authorization") == [f"Bearer {SECRET}"] * 4


def test_large_bodies_pass_both_ways(cluster, internet):
    content = random.Random(1).randbytes(48 << 20)
    internet.routes["big"] = lambda request: request.reply(content)
    digest = hashlib.sha256(content).hexdigest()
    assert cluster.sh("a", f"""curl -sS https://{HOST}/big -o big; sha256sum <big
        curl -sS -T big https://{HOST}/digest; echo; curl -sS -T - https://{HOST}/digest <big""").split() == [
        digest, "-", digest, digest]
    assert internet.sent_to(HOST, "expect")[1] == "100-continue"


def test_each_event_and_each_part_of_a_request_arrives_before_the_next_is_sent(cluster, internet):
    turns = queue.Queue()
    internet.routes["events"] = lambda request: request.stream(iter(lambda: turns.get(timeout=PATIENCE_S),
                                                                    None))
    script = cluster.converse("a", CONNECT + """
    web.request("GET", "/events")
    response = web.getresponse()
    print(response.status)
    while part := response.read1():
        print(part.decode().strip())
    """)
    assert hear(script) == "200"
    for event in "data: 1\n\n", "data: s", "data: 3\n\n":
        turns.put(event)
        assert hear(script) == event.strip()
    turns.put(None)
    assert script.wait(PATIENCE_S) == 0

    def echo_after_head(peer, client, server):
        assert peer.recv(9999).endswith(b"\r\n\r\n")
        peer.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        while data := peer.recv(9999):
            peer.sendall(data)

    internet.listen(9443, echo_after_head, tls=True)
    cluster.create("b", credentials=[{"secret": "key", "host": f"{HOST}:9443"}])
    assert cluster.python("b", CONNECT.replace("443", "9443") + f"""
    peer = connect()
    peer.sendall(b"POST / HTTP/1.1\\r\\nHost: {HOST}\\r\\nTransfer-Encoding: chunked\\r\\n\\r\\n")
    peer.recv(9999)
    for word in b"one", b"two":
        peer.sendall(b"3\\r\\n%s\\r\\n" % word)
        print(peer.recv(9999).split()[1].decode())
    """).split() == ["one", "two"]


def test_an_echo_is_masked_though_it_comes_in_pieces(cluster, internet):
    def echo_in_pieces(request):
        value = request.headers["authorization"]
        request.stream([value[:12], value[12:20], value[20:], "!"])

    internet.routes["echo"] = echo_in_pieces
    assert cluster.curl("a", f"https://{HOST}/echo") == (200, f"Bearer {'*' * len(SECRET)}!")
    cluster.create("b", credentials=[{"secret": "key", "host": HOST, "basic_user": "u"}])
    assert set(cluster.curl("b", f"https://{HOST}/echo")[1]) == set("Basic *!")


def test_a_websockets_first_frame_may_come_with_the_101(cluster, internet):
    def upgrade(request):
        request.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\n"
                            b"Upgrade: websocket\r\nConnection: Upgrade\r\n\r\n\x81\x02hi")
        while frame := request.rfile.read(10):
            request.wfile.write(b"\x81\x04" + frame[6:])
        request.close_connection = True

    internet.routes["socket"] = upgrade
    assert cluster.python("a", CONNECT + f"""
    peer = connect()
    peer.sendall(b"GET /socket HTTP/1.1\\r\\nHost: {HOST}\\r\\n"
                 b"Upgrade: websocket\\r\\nConnection: keep-alive, Upgrade\\r\\n\\r\\n")
    incoming = peer.makefile("rb")
    print(list(iter(incoming.readline, b"\\r\\n"))[0].split()[1].decode(), incoming.read(4)[2:].decode())
    for word in b"ping", b"asks":
        peer.sendall(b"\\x81\\x84\\0\\0\\0\\0" + word)
        print(incoming.read(6)[2:].decode())
    """).split() == ["101", "hi", "ping", "asks"]
    assert internet.sent_to(HOST, "authorization") == [f"Bearer {SECRET}"]


def test_ambiguous_framing_is_refused_in_both_directions(cluster, internet):
    internet.routes["twice"] = lambda request: request.reply("0\r\n\r\n", transfer_encoding="chunked")
    assert cluster.curl("a", f"https://{HOST}/twice")[0] == 502
    internet.requests.clear()
    assert cluster.python("a", CONNECT + f"""
    for headers in ["Content-Length: 5\\r\\nTransfer-Encoding: chunked",
                    "Content-Length: 0\\r\\nContent-Length: 5",
                    "Transfer-Encoding : chunked", "X: " + "x" * 100000, "Content-Length: 5"]:
        peer = connect()
        peer.sendall(f"POST / HTTP/1.1\\r\\nHost: {HOST}\\r\\n{{headers}}\\r\\n\\r\\n0\\r\\n\\r\\n".encode())
        print(peer.recv(9999).split()[1].decode())
    """).split() == ["400"] * 4 + ["200"]
    assert len(internet.requests) == 1


def test_a_response_ends_for_the_client_as_it_did_for_the_bridge(cluster, internet):
    def answer(text):
        def route(request):
            request.wfile.write(text)
            request.close_connection = True
        return route

    internet.routes.update(cut=answer(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n"),
                           old=answer(b"HTTP/1.0 200 OK\r\n\r\nto the end"), mute=answer(b""))
    assert cluster.curl("a", f"https://{HOST}/cut")[0] < 0
    assert cluster.curl("a", f"https://{HOST}/old") == (200, "to the end")
    assert cluster.curl("a", f"https://{HOST}/mute")[0] == 502


def test_a_client_that_leaves_ends_the_servers_stream(cluster, internet):
    internet.routes["endless"] = lambda request: request.stream("data: x\n\n" for _ in range(10 ** 8))
    assert cluster.sh("a", f"curl -sN https://{HOST}/endless | head -1") == "data: x"
    until(lambda: not internet.open_connections)
