"""What leaves a sandbox, and what does not. Every destination is a mock on the test's own loopback."""
import json
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import grpc
import paramiko
import pytest

from harness import BUILD, machine, until
from harness.cluster import ENVIRONMENT, hear, tell
from harness.servers.internet import CLOSED, CLOSED_NETWORK, NETWORK, OTHER, OWN, WEB
from harness.servers.web import WebHandler

NO_SUCH_HOST, REFUSED = -6, -7
ATTEMPT = """
    import errno, socket
    from socket import AF_INET, AF_INET6, SOCK_DGRAM, SOCK_RAW, SOCK_STREAM
    def attempt(action):
        try:
            action()
            return "ok"
        except OSError as error:
            return errno.errorcode.get(error.errno, type(error).__name__)
    def connect(host, port, family=AF_INET, kind=SOCK_STREAM):
        return attempt(lambda: socket.socket(family, kind).connect((host, port)))
    def send(host, port, family=AF_INET):
        return attempt(lambda: socket.socket(family, SOCK_DGRAM).sendto(b"x", (host, port)))
"""
# Holds a connection to the mock's port 7, and tries it for each line.
HOLD = ATTEMPT + """
    held = socket.create_connection((input(), 7))
    def probe():
        held.sendall(b"?")
        if held.recv(1) != b"?":
            raise BrokenPipeError(errno.EPIPE, "")
    while True:
        print(attempt(probe))
        input()
"""


def copy(read, write):
    while data := read(1 << 16):
        write(data)


def echo(peer, client, server):
    copy(peer.recv, peer.sendall)


def hold(cluster, name, host):
    held = cluster.converse(name, HOLD)
    assert tell(held, host) == "ok"
    return held


def test_by_default_nothing_leaves_and_every_denial_is_an_error_at_once(cluster, internet):
    cluster.create("a")
    assert cluster.python("a", ATTEMPT + f"""
    print(connect("{WEB}", 80), connect("::ffff:{WEB}", 80, AF_INET6), connect("2001:db8::1", 80, AF_INET6),
          connect("{WEB}", 53, kind=SOCK_DGRAM), send("{WEB}", 53), send("::ffff:{WEB}", 53, AF_INET6),
          send("2001:db8::1", 53, AF_INET6), attempt(lambda: socket.socket(AF_INET, SOCK_RAW, 1)),
          attempt(lambda: socket.socket(AF_INET, SOCK_STREAM, socket.IPPROTO_MPTCP)) != "ok" and "EPERM",
          attempt(lambda: socket.socket().sendto(b"x", socket.MSG_FASTOPEN, ("{WEB}", 80))))
    """).split() == ["EPERM"] * 10
    assert cluster.curl("a", "http://a.web.test")[0] == NO_SUCH_HOST
    assert cluster.python("a", ATTEMPT + """
    servers = [socket.create_server(("", 80)), socket.create_server(("::1", 81), family=AF_INET6)]
    print(connect("127.0.0.9", 80), connect("localhost", 80), connect("::1", 81, AF_INET6))
    """) == "ok ok ok"
    assert internet.queries == [] and internet.requests == []
    cluster.ok("egress", "a", "--allow", "a.web.test")
    assert cluster.curl("a", "http://a.web.test") == (200, "hello")


def test_a_rule_opens_only_its_names_ranges_and_ports_and_only_for_tcp(cluster, internet):
    cluster.create("a", egress=["a.web.test:8443", f"{OTHER}/32", "10.200.7.0/24:8443"])
    assert cluster.curl("a", "https://a.web.test:8443") == (200, "hello")
    assert cluster.curl("a", f"http://{OTHER}") == (200, "hello")
    assert cluster.curl("a", "-k https://10.200.7.9:8443") == (200, "hello")
    assert cluster.python("a", ATTEMPT + f"""
    bound = socket.socket()
    bound.bind(("240.1.63.255", 0))
    print(connect("a.web.test", 443), connect("{OTHER}", 8443), connect("10.200.7.9", 443),
          connect("10.200.8.9", 8443),
          send("{OTHER}", 443), attempt(lambda: bound.connect(("{OTHER}", 80))), connect("::ffff:{OTHER}", 80,
                                                                                         AF_INET6))
    """).split() == ["EPERM"] * 6 + ["ok"]


def test_dns_and_the_bridge_agree_on_a_wildcard(cluster, internet):
    cluster.create("a", egress=["*.ex.test"])
    for name in "a.ex.test", "a.b.ex.test", "A.EX.test.":
        assert cluster.curl("a", f"https://{name}") == cluster.curl("a", f"http://{name}") == (200, "hello")
    for name in "ex.test", "notex.test":
        assert cluster.curl("a", f"https://{name}")[0] == NO_SUCH_HOST
        assert cluster.curl("a", f"-k --resolve {name}:443:{WEB} https://{name}")[0] < 0
        assert cluster.curl("a", f"--resolve {name}:80:{WEB} http://{name}")[0] == 403
    assert set(internet.queries) == {"a.ex.test", "a.b.ex.test"}
    assert len(internet.requests) == 6


def test_an_unlisted_name_on_a_listed_address_is_refused_however_it_is_asked_for(cluster, internet):
    internet.listen(8080, WebHandler)
    cluster.create("a", egress=["a.web.test", "a.web.test:8443", "a.web.test:8080"])
    assert cluster.python("a", r"""
        import socket, ssl, time
        def converse(port, *parts, server=None, pause=0):
            try:
                peer = socket.create_connection(("a.web.test", port))
                time.sleep(pause)
                if port % 1000 == 443:
                    peer = ssl._create_unverified_context().wrap_socket(peer, server_hostname=server)
                for part in parts:
                    peer.sendall(part)
                    time.sleep(pause)
                return b"+".join(part[:3]
                                 for part in peer.makefile("rb").read().split(b"HTTP/1.1 ")[1:]).decode()
            except OSError:
                return "cut"
        def get(host, last=True):
            return b"GET / HTTP/1.1\r\nHost: %s\r\n%s\r\n" % (host, b"Connection: close\r\n" * last)
        good, bad = b"a.web.test", b"b.web.test"
        for port, pause in (443, 0), (8443, 0), (8443, 0.1):
            print(*(converse(port, get(good), server=name, pause=pause) for name in (good, bad, None)))
        for port in 80, 8080:
            print(converse(port, get(good, False) + get(bad)),
                  converse(port, b"\r\nG", get(bad)[1:], pause=0.1),
                  converse(port, b"GET / HTTP/1.0\r\n\r\n"))
        print(converse(80, b"\0 not HTTP"))
    """).splitlines() == ["200 cut cut"] * 3 + ["200+403 403 400"] * 2 + ["cut"]
    assert {request.headers["host"] for request in internet.requests} == {"a.web.test"}
    assert cluster.audit(kind="bridge", verdict="deny", target="b.web.test", protocol="tls")


def test_addresses_stay_admitted_whatever_their_ttl(cluster, internet):
    internet.listen(7, echo)
    internet.names["turning.test"] = lambda: next(internet.fresh_addresses)
    cluster.create("a", egress=["turning.test:7"])
    held = hold(cluster, "a", "turning.test")
    addresses = cluster.python("a", """
        import socket
        for _ in range(200):
            print(socket.gethostbyname("turning.test"))
    """).split()
    assert len(set(addresses)) == 200
    time.sleep(2)  # Twice the TTL.
    assert cluster.python("a", f"""
        import socket
        for address in {addresses}:
            with socket.create_connection((address, 7)) as peer:
                peer.sendall(b"?")
                print(end=peer.recv(1).decode())
    """) == "?" * 200
    assert tell(held) == "ok"


def test_names_resolve_as_on_the_host(cluster, internet):
    many = [next(internet.fresh_addresses) for _ in range(60)]
    internet.names.update({"many.web.test": "hop.test", "hop.test": "end.test", "end.test": many,
                           "gone.web.test": None})
    cluster.create("a", egress=["*.web.test", "short"])
    assert cluster.curl("a", "https://many.web.test") == (200, "hello")
    assert cluster.python("a", """
        import socket
        for name in "many.web.test", "from-hosts.web.test", "a.web.test":
            print(*sorted(found[4][0] for found in socket.getaddrinfo(name, 443, type=socket.SOCK_STREAM)))
    """).splitlines() == [" ".join(sorted(many)), OTHER, WEB]
    assert cluster.curl("a", "https://gone.web.test")[0] == NO_SUCH_HOST
    assert cluster.curl("a", "http://short") == (200, "hello")
    assert not [name for name in internet.queries if "corp" in name or "from-hosts" in name]
    assert cluster.audit(verdict="deny") == []


def test_the_resolver_and_the_roots_can_be_configured(cluster, internet, folder):
    folder.chmod(0o755)
    (folder / "hosts").write_text(f"{WEB} pinned.api.test\n")
    (folder / "resolv.conf").write_text("nameserver 10.200.0.54\n")
    cluster.env = {}
    cluster.restart("node-1", hosts_file=str(folder / "hosts"), resolv_conf_file=str(folder / "resolv.conf"),
                    egress={"allow_private": [NETWORK], "ca_file": str(internet.ca_file)})
    cluster.secret("key", "value")
    cluster.create("a", egress=["a.web.test"], credentials=[{"secret": "key", "host": "pinned.api.test"}])
    assert cluster.curl("a", "https://pinned.api.test") == (200, "hello")
    assert cluster.curl("a", "https://a.web.test")[0] == NO_SUCH_HOST and internet.queries == []


def test_a_tenants_rules_cannot_widen_the_operators(cluster, internet):
    internet.names.update({"closed.test": [CLOSED], "own.test": [OWN], "loop.test": ["127.0.0.1"],
                           "mixed.test": [CLOSED, WEB]})
    etcd_port = cluster.members()["etcd-1"]["address"].split(":")[1]
    cluster.create("a", egress=["*", "0.0.0.0/0", CLOSED_NETWORK, f"*:{etcd_port}", f"0.0.0.0/0:{etcd_port}"])
    cluster.create("b")
    neighbour = cluster.converse("b", """
        import socket
        server = socket.create_server(("", 80))
        print(socket.create_connection(("bridge.torpor", 80)).getsockname()[0])
        input()
    """)
    for name in "closed.test", "own.test", "loop.test":
        assert cluster.curl("a", f"http://{name}")[0] == NO_SUCH_HOST
    for address in CLOSED, hear(neighbour), f"127.0.0.1:{etcd_port}":
        assert cluster.curl("a", f"http://{address}")[0] == REFUSED
    assert cluster.curl("a", f"http://{OWN}")[0] < 0
    assert internet.requests == []
    assert "allow_private" in cluster.audit(target="closed.test", verdict="deny")[0]["reason"]
    assert cluster.sh("a", "getent hosts mixed.test").split() == [WEB, "mixed.test"]

    cluster.restart("node-1", egress={"allow_private": [CLOSED_NETWORK, OWN], "deny": ["10.201.0.8/30"]})
    until(lambda: cluster.curl("a", f"http://{OWN}")[0] == 200)
    assert cluster.curl("a", "http://10.201.0.12")[0] == 200
    assert cluster.curl("a", f"http://{CLOSED}")[0] == cluster.curl("a", f"http://{WEB}")[0] == REFUSED


@pytest.mark.cluster(nodes=2)
def test_removing_a_rule_cuts_its_connections_and_lasts(cluster, internet):
    internet.listen(7, echo)
    internet.names["kept.test"] = [OTHER]
    cluster.create("a", "--node", "node-1", egress=["gone.test:7", "kept.test:7", "10.200.7.0/24:7"])
    gone, kept, ranged = (hold(cluster, "a", host) for host in ("gone.test", "kept.test", "10.200.7.1"))
    cluster.ok("egress", "a", "--remove", "GONE.test.:7", "--remove", "10.200.7.0/24:7", "--allow",
               "new.test:7")
    assert (tell(gone), tell(kept), tell(ranged)) == ("ECONNRESET", "ok", "ECONNRESET")
    assert cluster.python("a", ATTEMPT
                          + f"    print(connect('{WEB}', 7), connect('10.200.7.1', 7))") == "EPERM EPERM"

    cluster.ok("hibernate", "a")
    cluster.ok("egress", "a", "--remove", "kept.test:7")
    cluster.ok("wake", "a", "--node", "node-2")
    assert [row["rule"] for row in cluster.rows("egress", "a")] == ["new.test:7"]
    script = ATTEMPT + "    print(connect('kept.test', 7), connect('new.test', 7))"
    assert cluster.python("a", script) == "gaierror ok"
    assert cluster.rows("template", "show", "a")[0]["egress"][0] == "gone.test:7"


@pytest.mark.cluster(node_lease="30s")
def test_a_change_that_misses_the_node_is_enforced_when_it_is_back(cluster, internet, api, pb):
    internet.listen(7, echo)
    cluster.create("a", egress=["a.test:7"])
    hold(cluster, "a", "a.test")
    cluster.kill("node-1")
    with pytest.raises(grpc.RpcError, match="are stored"):
        api.UpdateEgress(pb.UpdateEgressRequest(name="a", remove=["a.test:7"]))
    cluster.start("node-1")
    assert cluster.python("a", ATTEMPT + f"    print(connect('{WEB}', 7))") == "EPERM"


def test_a_bad_rule_is_refused_and_changes_nothing(cluster, internet):
    cluster.create("a", egress=["a.test"])
    for rule, cause in ("https://a.test", "URL"), ("a.test:http", "port"), ("127.0.0.1:7", "never"):
        assert cause in cluster.refused("egress", "a", "--allow", "b.test", "--allow", rule)
        template = json.dumps({"name": "t", "egress": [rule]}).encode()
        assert cause in cluster.refused("template", "apply", "-", stdin=template)
    assert "not one of" in cluster.refused("egress", "a", "--remove", "b.test")
    assert "256" in cluster.refused("egress", "a", *(f"--allow=n{i}.test" for i in range(256)))
    assert [row["rule"] for row in cluster.rows("egress", "a")] == ["a.test"]


def prepare_attempt(cluster, name):
    """Returns a function that has the sandbox connect, without the agent, and gives curl's status."""
    cluster.sh(name, f"mkfifo go; (read _ <go; curl telnet://{WEB}:7 || echo $? >status) >/dev/null 2>&1 &")
    init = (machine.sandbox_cgroups(cluster.folder)[0] / "cgroup.procs").read_text().split()[0]
    workspace = Path(f"/proc/{init}/root/workspace")

    def attempt():
        with open(os.open(workspace / "go", os.O_WRONLY), "w") as fifo:
            fifo.write("\n")
        return -int(until(lambda: machine.read(workspace / "status")))
    return attempt


def test_with_the_bridge_dead_nothing_leaves_until_the_agent_starts_another(cluster, internet):
    internet.listen(7, echo)
    cluster.create("a", egress=["a.test:7"])
    held = hold(cluster, "a", "a.test")
    attempt = prepare_attempt(cluster, "a")
    with cluster.stalled("node-1"):
        bridge = cluster.bridge()
        os.kill(bridge, signal.SIGKILL)
        until(lambda: cluster.bridge() is None)
        assert attempt() == REFUSED
    assert tell(held) == "ECONNRESET"
    until(lambda: cluster.python("a", ATTEMPT + f"    print(connect('{WEB}', 7))") == "ok")
    hold(cluster, "a", WEB)  # By the address that it had looked up before.


@pytest.mark.cluster(node_lease="2s")
def test_past_its_deadline_the_bridge_cuts_everything_though_the_agent_is_stopped(cluster, internet):
    def echo_until_cut(*arguments):
        try:
            echo(*arguments)
        except ConnectionResetError:
            ended.append(True)

    ended = []
    internet.listen(7, echo_until_cut)
    cluster.create("a", egress=["a.test:7"])
    hold(cluster, "a", "a.test")
    attempt = prepare_attempt(cluster, "a")
    with cluster.stalled("node-1"):
        until(lambda: ended)
        assert attempt() == REFUSED
    until(lambda: cluster.audit(kind="connect", verdict="deny",
                                reason="the bridge is down, or the node has no lease"))
    until(lambda: cluster.python("a", ATTEMPT + "    print(connect('a.test', 7))") == "ok")


def test_connections_outlive_a_restart_of_the_agent(cluster, internet):
    peers = []
    internet.listen(7, lambda peer, *rest: peers.append(peer.dup()))
    cluster.create("a", egress=["a.test:7"])
    cluster.python("a", """
        import os, socket, subprocess
        peer = socket.create_connection(("a.test", 7))
        subprocess.Popen("cat", stdin=peer, stdout=peer, stderr=subprocess.DEVNULL)
    """)
    with until(lambda: peers)[0] as peer:
        bridge = cluster.bridge()
        cluster.restart("node-1")
        peer.sendall(b"?")
        assert peer.recv(1) == b"?" and cluster.bridge() == bridge
        cluster.ok("egress", "a", "--remove", "a.test:7")
        pytest.raises(ConnectionResetError, peer.recv, 1)


def test_a_node_that_cannot_load_ebpf_refuses_to_start(cluster, internet):
    cluster.kill("node-1")
    node = [BUILD / "bin/torpor-node", "--config", cluster.folder / "node-1/config.yaml"]
    result = subprocess.run(["setpriv", "--bounding-set", "-bpf,-sys_admin,-perfmon", *node],
                            capture_output=True, text=True, timeout=60, env=ENVIRONMENT)
    assert result.returncode == 1 and "eBPF" in result.stderr and "not permitted" in result.stderr


class AnyUser(paramiko.ServerInterface):
    def check_auth_none(self, user):
        return paramiko.AUTH_SUCCESSFUL

    def check_channel_request(self, kind, number):
        return paramiko.OPEN_SUCCEEDED

    def check_channel_exec_request(self, channel, command):
        return command == b"git-upload-pack '/repo.git'"


def test_node_and_git_over_ssh_need_no_proxy_variables(cluster, internet):
    repository = internet.make_repository()

    def serve_ssh(peer, client, server):
        with paramiko.Transport(peer) as transport:
            transport.add_server_key(paramiko.ECDSAKey.generate())
            transport.start_server(server=AnyUser())
            channel = transport.accept(60)
            with subprocess.Popen(["git", "upload-pack", repository], stdin=subprocess.PIPE,
                                  stdout=subprocess.PIPE, bufsize=0) as git:
                threading.Thread(target=copy, args=[channel.recv, git.stdin.write], daemon=True).start()
                copy(git.stdout.read, channel.sendall)
            channel.send_exit_status(0)
            channel.close()
            transport.join(60)

    internet.listen(22, serve_ssh)
    cluster.create("a", egress=["git.test:22", "a.web.test"])
    assert "proxy" not in cluster.sh("a", "env").lower()
    assert cluster.sh("a", """
        node -e 'fetch("https://a.web.test").then(r => r.text()).then(console.log)'
        GIT_SSH_COMMAND='ssh -o StrictHostKeyChecking=no' git clone -q ssh://git@git.test/repo.git
        git -C repo log --format=%s""").split() == ["hello", "first"]


def test_npm_installs_from_a_listed_registry_and_from_no_other(cluster, internet):
    package = internet.folder / "package"
    package.mkdir()
    (package / "package.json").write_text('{"name": "greeting", "version": "1.0.0"}')
    (package / "index.js").write_text('module.exports = "installed";')
    archive = subprocess.check_output(["tar", "-czC", internet.folder, "package"])
    release = {"name": "greeting", "version": "1.0.0", "dist": {"tarball": "https://files.web.test/archive"}}
    listing = {"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": release}}
    internet.routes.update(greeting=lambda request: request.reply(listing),
                           archive=lambda request: request.reply(archive))
    install = ("npm install --registry https://npm.web.test --fetch-retries 0 --no-audit "
               "--no-update-notifier greeting")
    cluster.create("a", egress=["npm.web.test"])
    assert "files.web.test" in cluster.sh("a", f"! {install} 2>&1") and internet.requests
    assert internet.sent_to("files.web.test", "host") == []
    cluster.ok("egress", "a", "--allow", "files.web.test")
    assert cluster.sh("a", f"{install} >&2; node -p 'require(\"greeting\")'") == "installed"


def test_a_server_may_speak_first_and_either_side_may_close_its_half(cluster, internet):
    def greet_and_count(peer, client, server):
        peer.sendall(b"welcome\n")
        peer.sendall(b"%d" % len(peer.makefile("rb").read()))

    internet.listen(25, greet_and_count)
    cluster.create("a", egress=["mail.test:25"])
    assert cluster.python("a", """
        import socket
        peer = socket.create_connection(("mail.test", 25))
        print(peer.recv(100).decode().strip())
        peer.sendall(bytes(20 << 20))
        peer.shutdown(socket.SHUT_WR)
        print(peer.makefile().read())
    """).split() == ["welcome", str(20 << 20)]


def test_under_a_rule_for_the_address_any_kind_of_http_passes(cluster, internet):
    internet.listen(7, echo)
    cluster.create("a", egress=[f"{WEB}:7"])
    assert cluster.python("a", f"""
        import socket
        for start in "PRI * HTTP/2.0", "CONNECT a.test:443 HTTP/1.1", "BREW / HTTP/1.1", "GET / HTTP/1.0":
            peer = socket.create_connection(("{WEB}", 7))
            peer.sendall(start.encode() + b"\\r\\n\\r\\n")
            print(peer.recv(99).split()[0].decode())
    """).split() == ["PRI", "CONNECT", "BREW", "GET"]


def test_one_runner_cannot_take_all_of_the_bridges_connections(cluster, internet):
    cluster.create("a", egress=["a.web.test"])
    cluster.ok("create", "b", "--template", "a")
    hog = cluster.converse("a", f"""
        import select, socket
        socket.gethostbyname("a.web.test")
        held, poller = [], select.poll()
        for _ in range(1100):
            try:
                held.append(socket.create_connection(("{WEB}", 80)))
                poller.register(held[-1], select.POLLIN)
            except ConnectionResetError:
                pass
        while len(held) - len(poller.poll(10)) > 1024:
            pass
        print(len(held) - len(poller.poll(0)))
        input()
    """)
    assert hear(hog) == "1024"
    assert cluster.curl("b", "http://a.web.test") == (200, "hello")
