"""A DNS server that takes its time, in this test's own namespaces."""
import contextlib
import socketserver
import subprocess
import threading

import dnslib

LOOPBACK = "127.0.0.1"
# No turn of a daemon's loop may take this long. A blocking lookup would hold it for many seconds.
LONGEST_STALL_S = 2


class Server(socketserver.ThreadingUDPServer):
    daemon_threads = True
    block_on_close = False


class SlowDns:
    """While it is open, it is this mount namespace's resolver, also for daemons that run already. A name has
    the address that `addresses` gives it, or else loopback. Daemons in other network namespaces need an
    `address` that they can reach."""

    def __init__(self, folder, address="127.0.0.53"):
        self.folder, self.address = folder, address
        self.addresses, self.faults, self.queries = {}, {}, []
        self.closed = threading.Event()
        self.undo = contextlib.ExitStack()

    def __enter__(self):
        server = Server((self.address, 53), self.answer)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        self.undo.callback(server.server_close)
        self.undo.callback(server.shutdown)
        self.undo.callback(self.closed.set)
        # The C library would give up after 5 s, and ask again.
        settings = self.folder / "slow-resolv.conf"
        settings.write_text(f"nameserver {self.address}\noptions timeout:30 attempts:1\n")
        settings.chmod(0o644)
        subprocess.run(["mount", "--bind", settings, "/etc/resolv.conf"], check=True)
        self.undo.callback(subprocess.run, ["umount", "--lazy", "/etc/resolv.conf"], check=True)
        return self

    def __exit__(self, *exception):
        self.undo.close()

    def delay(self, name, seconds, fails=False):
        """From now on, each query for the name is answered that late, and with SERVFAIL if it fails."""
        self.faults[name] = seconds, fails

    def heal(self):
        self.faults.clear()

    def answer(self, request, client, server):
        packet, socket = request
        query = dnslib.DNSRecord.parse(packet)
        reply, name = query.reply(), str(query.q.qname).lower().removesuffix(".")
        self.queries.append(name)
        seconds, fails = self.faults.get(name, (0, False))
        self.closed.wait(seconds)
        if fails:
            reply.header.rcode = dnslib.RCODE.SERVFAIL
        elif query.q.qtype == dnslib.QTYPE.A:
            reply.add_answer(dnslib.RR(name, rdata=dnslib.A(self.addresses.get(name, LOOPBACK)), ttl=1))
        with contextlib.suppress(OSError):
            socket.sendto(reply.pack(), client)


def assert_no_stall(cluster, *members):
    """Of each member's loop, and of a node's bridge too."""
    for member in members:
        for daemon in ["torpor-node", "torpor-bridge"] if "node" in member else ["torpor-scheduler"]:
            stall = cluster.metric(member, "torpor_loop_longest_stall_seconds", daemon=daemon)
            assert 0 < stall < LONGEST_STALL_S, (member, daemon, stall)
