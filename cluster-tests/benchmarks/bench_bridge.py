"""The bridge, beside the proxies that people would use in its place."""
import os
import re
import subprocess
import textwrap

import pytest

from harness import machine, until
from harness.measuring.crowd import peak_mib
from harness.servers.internet import OTHER, WEB

ROUNDS, GIB = 5, 1 << 30
HOST, PORT = "llm.api.test", 9443
PROXY_PORT, SOURCE_PORT = 9444, 9000
# Prints Gbit/s. TLS would measure the two ends and not the relay, so the bytes are bare.
DOWNLOAD = textwrap.dedent(f"""
    import socket, sys, time
    peer = socket.create_connection((sys.argv[1], int(sys.argv[2])))
    if sys.argv[2] != "{SOURCE_PORT}":
        peer.sendall(b"CONNECT {WEB}:{SOURCE_PORT} HTTP/1.0\\r\\n\\r\\n")
        assert b" 200 " in peer.recv(999)
    room, total, start = bytearray(1 << 20), 0, time.perf_counter()
    peer.sendall(b"!")
    while count := peer.recv_into(room):
        total += count
    assert total == {GIB}
    print(total * 8 / 1e9 / (time.perf_counter() - start))
""")
NGINX = """
    daemon off; master_process off; pid {name}.pid; error_log stderr; events {{}}
    http {{
        access_log off; keepalive_requests 1000000000; client_max_body_size 0; ssl_protocols TLSv1.3;
        client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
        ssl_certificate server.crt; ssl_certificate_key server.key;
        {body}
    }}"""
UPSTREAM = f"""
    server {{
        listen {WEB}:{PORT} ssl;
        if ($http_authorization != "Bearer sk-live-1234") {{ return 401; }}
        location / {{ root .; default_type application/json; open_file_cache max=9; dav_methods PUT; }}
    }}"""
PROXY = f"""
    upstream model {{ server {WEB}:{PORT}; keepalive 64; keepalive_requests 1000000000; }}
    server {{
        listen {OTHER}:{PROXY_PORT} ssl;
        location / {{
            proxy_pass https://model; proxy_http_version 1.1; proxy_buffering off;
            proxy_ssl_protocols TLSv1.3;
            proxy_set_header Connection ""; proxy_set_header Authorization "Bearer sk-live-1234";
            proxy_ssl_verify on; proxy_ssl_name {HOST}; proxy_ssl_trusted_certificate ca.crt;
        }}
    }}"""


def serve(internet, command, address, port):
    server = subprocess.Popen(command, cwd=internet.folder)
    internet.undo.callback(server.wait)
    internet.undo.callback(server.kill)
    until(lambda: machine.is_listening(address, port), command[0])


def serve_nginx(internet, name, body, address, port):
    (internet.folder / f"{name}.conf").write_text(NGINX.format(name=name, body=body))
    serve(internet, ["/usr/sbin/nginx", "-p", f"{internet.folder}/", "-c", f"{name}.conf"], address, port)


def in_turns(ours, theirs):
    return map(list, zip(*((ours(), theirs()) for _ in range(ROUNDS))))


@pytest.fixture
def injecting(cluster, internet):
    (internet.folder / "reply").write_text('{"text": "%s"}' % ("x" * 1012))
    serve_nginx(internet, "upstream", UPSTREAM, WEB, PORT)
    cluster.secret("key", "sk-live-1234")
    cluster.create("a", credentials=[{"secret": "key", "host": f"{HOST}:{PORT}"}])


def test_relay(cluster, internet, results):
    """downloads 1 GiB over bare TCP in a runner, {ROUNDS} times. The baseline makes the same download through
    tinyproxy's `CONNECT`."""
    def send_zeros(peer, client, server):
        peer.recv(1)
        for _ in range(GIB >> 20):
            peer.sendall(block)

    block = bytes(1 << 20)
    internet.listen(SOURCE_PORT, send_zeros)
    config = f"Listen {OTHER}\nPort {PROXY_PORT}\nTimeout 60\nLogLevel Critical\n"
    (internet.folder / "tinyproxy.conf").write_text(config)
    serve(internet, ["tinyproxy", "-d", "-c", "tinyproxy.conf"], OTHER, PROXY_PORT)
    cluster.create("a", egress=[f"source.test:{SOURCE_PORT}"])
    download = ["/usr/bin/python3", "-c", DOWNLOAD]
    ours, theirs = in_turns(
        lambda: float(cluster.ok("exec", "a", "--", *download, "source.test", SOURCE_PORT)),
        lambda: float(subprocess.check_output([*download, OTHER, str(PROXY_PORT)])))
    results.record("Download through the bridge", ours, "tinyproxy", theirs, "Gbit/s", least=1)


def test_injection(cluster, internet, injecting, results):
    """runs `wrk` with 16 connections for 3 s, {ROUNDS} times, against an nginx that answers with 1 KiB of
    JSON. The bridge also meters and audits each request. The baseline is one nginx process that adds the
    header, with TLS 1.3 on both sides and the upstream verified."""
    def rate(output):
        assert "Non-2xx" not in output and "errors" not in output, output
        return float(re.search(r"Requests/sec: *(\S+)", output)[1])

    serve_nginx(internet, "proxy", PROXY, OTHER, PROXY_PORT)
    wrk = ["wrk", "-t1", "-c16", "-d3s"]
    ours, theirs = in_turns(
        lambda: rate(cluster.ok("exec", "a", "--", *wrk, f"https://{HOST}:{PORT}/reply")),
        lambda: rate(subprocess.check_output([*wrk, f"https://{OTHER}:{PROXY_PORT}/reply"], text=True)))
    results.record("HTTPS requests that get a secret", ours, "nginx", theirs, "a second", least=0.7)


def test_bridge_memory(cluster, internet, injecting, results):
    """pipes a download into an upload, through a reader that is slower than the server, and reads the
    bridge's `VmHWM`."""
    def peak_after(size):
        with open(internet.folder / str(size), "w") as file:
            file.truncate(size)
        url = f"https://{HOST}:{PORT}"
        cluster.sh("a", f"curl -fsS --limit-rate 200M {url}/{size} | curl -fsS -T - {url}/copy")
        assert os.path.getsize(internet.folder / "copy") == size
        return peak_mib(cluster.bridge())

    small, large = peak_after(16 << 20), peak_after(GIB)
    results.record("The bridge's peak, after 1 GiB each way", large, "after 16 MiB", small, "MiB", most=1.05)
