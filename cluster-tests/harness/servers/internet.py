"""The hosts that runners reach in tests: addresses on this namespace's loopback, with a DNS server and a
certificate authority. Every name under .test is one of them."""
import contextlib
import ipaddress
import itertools
import socketserver
import ssl
import subprocess
import threading

import dnslib

from harness.servers import certificates
from harness.servers.web import WebHandler

# The operator allows the first, and not the second.
NETWORK, CLOSED_NETWORK = "10.200.0.0/16", "10.201.0.0/16"
WEB, OTHER, RESOLVER, CLOSED = "10.200.0.10", "10.200.0.11", "10.200.0.53", "10.201.0.10"
# Not private, but the node's own.
OWN = "203.0.113.10"
CERTIFIED = f"DNS:*.api.test,DNS:*.ex.test,DNS:*.b.ex.test,DNS:*.web.test,IP:{WEB}"


def make_certificates(folder):
    certificates.make(folder, "ca", "ca")
    certificates.make(folder, "server", "server", CERTIFIED)


class TcpServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024
    tls = None

    def finish_request(self, request, address):
        self.internet.open_connections.add(address)
        with contextlib.suppress(OSError), self.tls.wrap_socket(request,
                                                                True) if self.tls else request as peer:
            super().finish_request(peer, address)
        self.internet.open_connections.remove(address)

    def shutdown_request(self, request):
        """A handler may have kept a copy of the socket."""


class Internet:
    def __init__(self, folder):
        self.folder = folder
        self.ca_file = folder / "ca.crt"
        self.undo = contextlib.ExitStack()
        self.queries, self.requests, self.open_connections = [], [], set()
        # By name: a list of addresses, a function that gives one, or the name that it is an alias of.
        self.names = {}
        # By the first part of the path: further functions that answer a request.
        self.routes = {}
        self.fresh_addresses = map(str, itertools.islice(ipaddress.ip_network(NETWORK), 256, None))

    def open(self):
        self.folder.mkdir()
        make_certificates(self.folder)
        for address in NETWORK, CLOSED_NETWORK, OWN:
            address = address.replace(".0/", ".1/")
            self.change_machine(["ip", "address", "add", address, "dev", "lo"],
                                ["ip", "address", "flush", "dev", "lo", "to", address])
        self.replace_file("/etc/resolv.conf", f"nameserver {RESOLVER}\nsearch corp.test\n")
        self.replace_file("/etc/hosts", f"127.0.0.1 localhost\n{OTHER} from-hosts.web.test\n")
        self.start(socketserver.UDPServer((RESOLVER, 53), self.answer_datagram))
        self.listen(53, self.answer_stream, RESOLVER)
        self.listen(80, WebHandler)
        for port in 443, 8443:
            self.listen(port, WebHandler, tls=True)

    def change_machine(self, command, opposite):
        subprocess.run(command, check=True)
        self.undo.callback(subprocess.run, opposite, check=True)

    def replace_file(self, path, text):
        source = self.folder / path.replace("/", "_")
        source.write_text(text)
        source.chmod(0o644)
        self.change_machine(["mount", "--bind", source, path], ["umount", "--lazy", path])

    def start(self, server):
        server.internet = self
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        self.undo.callback(server.server_close)
        self.undo.callback(server.shutdown)

    def listen(self, port, handler, address="", tls=False):
        """`handler` is called with the socket, the client's address and the server."""
        server = TcpServer((address, port), handler)
        if tls:
            server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            server.tls.load_cert_chain(self.folder / "server.crt", self.folder / "server.key")
        self.start(server)

    def answer(self, packet):
        query = dnslib.DNSRecord.parse(packet)
        reply, name = query.reply(), str(query.q.qname).lower().removesuffix(".")
        self.queries.append(name)
        while isinstance(known := self.names.get(name, [WEB]), str):
            reply.add_answer(dnslib.RR(name, dnslib.QTYPE.CNAME, rdata=dnslib.CNAME(known), ttl=1))
            name = known
        if known is None:
            reply.header.rcode = dnslib.RCODE.NXDOMAIN
        elif query.q.qtype == dnslib.QTYPE.AAAA:
            reply.add_answer(dnslib.RR(name, dnslib.QTYPE.AAAA, rdata=dnslib.AAAA("2001:db8::1"), ttl=1))
        else:
            for address in [known()] if callable(known) else known:
                reply.add_answer(dnslib.RR(name, rdata=dnslib.A(address), ttl=1))
        return reply

    def answer_datagram(self, request, client, server):
        packet, socket = request
        reply = self.answer(packet)
        if len(reply.pack()) > 512:
            reply.header.tc, reply.rr = 1, []
        socket.sendto(reply.pack(), client)

    def answer_stream(self, socket, client, server):
        with socket.makefile("rb") as stream:
            while length := stream.read(2):
                reply = self.answer(stream.read(int.from_bytes(length, "big"))).pack()
                socket.sendall(len(reply).to_bytes(2, "big") + reply)

    def sent_to(self, host, header):
        """That header of each request for the host, or None."""
        return [request.headers[header] for request in self.requests if request.headers["host"] == host]

    def make_repository(self):
        """repo.git, with one commit."""
        path = self.folder / "repo.git"
        subprocess.run(["git", "init", "-q", "--bare", "--initial-branch=main", path], check=True)
        subprocess.run(["git", "-C", path, "fast-import", "--quiet"], check=True, text=True,
                       input="commit refs/heads/main\ncommitter t <t@t.test> 0 +0000\ndata 5\nfirst\n")
        return path
