"""A fleet whose members each have a network namespace, joined by a bridge in the test's own."""
import contextlib
import os
import secrets
import shutil
import signal
import subprocess

import yaml

from harness import BUILD, until
from harness.cluster import ENVIRONMENT, Cluster
from harness.faults import host_disk
from harness.faults.etcd_quota import MIB, fill_with_keys, remove_foreign_keys
from harness.faults.slow_dns import SlowDns
from harness.servers import certificates
from harness.servers.etcd import Etcd

ETCDS, SCHEDULERS, NODES = ([f"{role}-{i + 1}" for i in range(count)]
                            for role, count in (("etcd", 3), ("scheduler", 2), ("node", 3)))
ADDRESSES = {name: f"10.77.0.{i + 2}" for i, name in enumerate(ETCDS + SCHEDULERS + NODES)}
# Of each member: for its clients, for etcd's peers or a scheduler's nodes, and for metrics.
PORTS = 7000, 7001, 7002
SWITCH = "10.77.0.1"
ETCD_QUOTA_BYTES = 24 * MIB
NOBODY = "02:00:00:00:00:01"


def run(*words, **options):
    subprocess.run(list(map(str, words)), check=True, **options)


def endpoints(names, port, scheme=""):
    return [f"{scheme}{ADDRESSES[name]}:{PORTS[port]}" for name in names]


def named_endpoints(names, port, scheme=""):
    return [f"{scheme}{name}.test:{PORTS[port]}" for name in names]


class Hosts:
    def __init__(self, folder, lease_s, scheduler=BUILD / "bin/torpor-scheduler"):
        self.folder, self.lease_s, self.scheduler = folder, lease_s, scheduler
        self.cli = Cluster(folder)
        self.undo = contextlib.ExitStack()
        self.namespaces, self.processes = {}, {}

    def open(self):
        (self.folder / "store").mkdir(parents=True)
        run("ip", "link", "add", "switch", "up", "type", "bridge")
        self.undo.callback(run, "ip", "link", "delete", "switch")
        run("ip", "address", "add", f"{SWITCH}/24", "dev", "switch")
        self.dns = self.undo.enter_context(SlowDns(self.folder, SWITCH))
        self.dns.addresses = {f"{name}.test": address for name, address in ADDRESSES.items()}
        certificates.make(self.folder, "ca", "ca")
        token = secrets.token_hex(32)
        (self.folder / "token").write_text(token)
        (self.folder / "key").write_text(secrets.token_hex(32))
        self.cli.config.write_text(yaml.safe_dump({"endpoints": endpoints(SCHEDULERS, 0), "ca_file": "ca.crt",
                                                   "token": token}))
        for name in ADDRESSES:
            self.plug_in(name)
            self.configure(name)
            self.start(name)
            self.undo.callback(self.switch_off, name)
        until(lambda: self.cli.run("node", "list").stdout.count(b"ready") == len(NODES), "the nodes to join")

    # ---- Setting up

    def issue(self, name, address):
        files = f"{name}-{address}"
        certificates.make(self.folder, files, name, f"DNS:{name},IP:{address}")
        return {"ca_file": "../ca.crt", "cert_file": f"../{files}.crt", "key_file": f"../{files}.key"}

    def plug_in(self, name):
        holder = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE,
                                  stdout=subprocess.PIPE)
        self.undo.callback(holder.communicate)
        holder.stdout.readline()
        self.namespaces[name] = ["nsenter", "--target", str(holder.pid), "--net"]
        run("ip", "link", "add", name, "up", "master", "switch", "type", "veth", "peer", "eth0",
            "netns", holder.pid)
        self.undo.callback(run, "ip", "link", "delete", name)
        self.ip(name, f"address add {ADDRESSES[name]}/24 dev eth0", "link set eth0 up", "link set lo up")

    def ip(self, name, *commands):
        run(*self.namespaces[name], "ip", "-batch", "-", input="\n".join(commands).encode())

    def configure(self, name):
        own = self.folder / name
        own.mkdir()
        store = str(self.folder / "store")
        [first], [second], [metrics] = (endpoints([name], port) for port in range(len(PORTS)))
        if name in ETCDS:
            peers = zip(ETCDS, endpoints(ETCDS, 1, "http://"))
            config = {"name": name, "data-dir": str(own / "state"), "enable-grpc-gateway": True,
                      "quota-backend-bytes": ETCD_QUOTA_BYTES,
                      "initial-cluster": ",".join(map("=".join, peers)),
                      "listen-client-urls": f"http://{first}", "advertise-client-urls": f"http://{first}",
                      "listen-peer-urls": f"http://{second}",
                      "initial-advertise-peer-urls": f"http://{second}"}
        elif name in SCHEDULERS:
            config = {"name": name, "listen": first, "uplink_listen": second, "store": store,
                      "tls": self.issue("scheduler.torpor", ADDRESSES[name]), "node_lease": self.lease_s,
                      "etcd": {"endpoints": named_endpoints(ETCDS, 0, "http://")},
                      "master_key_file": "../key", "admin_token_file": "../token", "seal_age": "2s",
                      "gc_interval": "2s", "metrics_listen": metrics}
        else:
            (own / "port").touch()  # By this, a node's leftovers are found.
            disk = self.undo.enter_context(host_disk.small_file_system(own, "disk"))
            config = {"listen": first, "schedulers": named_endpoints(SCHEDULERS, 1), "store": store,
                      "tls": self.issue(f"{name}.node.torpor", ADDRESSES[name]),
                      "state_dir": str(disk / "state"), "disk_floor": "64MiB", "metrics_listen": metrics}
        (own / "config.yaml").write_text(yaml.safe_dump(config))

    # ---- Processes

    def command(self, name):
        program = (["etcd", "--config-file"] if name in ETCDS else
                   [self.scheduler if name in SCHEDULERS else BUILD / "bin/torpor-node", "--config"])
        return [*self.namespaces[name], *program, self.folder / name / "config.yaml"]

    def start(self, name):
        with open(self.folder / name / "log", "a") as log:
            self.processes[name] = subprocess.Popen(self.command(name), stdin=subprocess.DEVNULL, stdout=log,
                                                    stderr=log, env=ENVIRONMENT)

    def kill(self, name):
        self.processes[name].kill()
        assert self.processes[name].wait() == -signal.SIGKILL, f"{name} has exited by itself"

    def switch_off(self, name):
        try:
            self.kill(name)
        finally:
            if name in NODES:
                run(*self.command(name), "--release", env=ENVIRONMENT)

    # ---- Faults. Each lasts for its block.

    @contextlib.contextmanager
    def killed(self, name):
        self.kill(name)
        try:
            yield
        finally:
            self.start(name)

    @contextlib.contextmanager
    def destroyed(self, node):
        with self.partitioned(node, set(ADDRESSES) - {node}):
            self.switch_off(node)
            shutil.rmtree(self.folder / node / "disk/state", ignore_errors=True)
            try:
                yield
            finally:
                self.start(node)

    @contextlib.contextmanager
    def stalled(self, name):
        os.kill(self.processes[name].pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.processes[name].pid, signal.SIGCONT)

    @contextlib.contextmanager
    def changed(self, name, rules, make, mend):
        self.ip(name, *(make.format(rule) for rule in rules))
        try:
            yield
        finally:
            self.ip(name, *(mend.format(rule) for rule in rules))

    def partitioned(self, name, others):
        """Its packets to the others vanish. Theirs still arrive."""
        return self.changed(name, [f"{ADDRESSES[other]} dev eth0" for other in others],
                            f"neighbour replace {{}} lladdr {NOBODY}", "neighbour delete {}")

    def cannot_call(self, name, others):
        """The others can still call it."""
        rules = [f"to {ADDRESSES[other]} dport {PORTS[0]}-{PORTS[1]} blackhole" for other in others]
        return self.changed(name, rules, "rule add {}", "rule delete {}")

    def disk_full(self, node):
        return host_disk.filled(self.folder / node / "disk")

    def disk_read_only(self, node):
        return host_disk.read_only(self.folder / node / "disk/state")

    @contextlib.contextmanager
    def slow_names(self, seconds):
        for name in self.dns.addresses:
            self.dns.delay(name, seconds)
        try:
            yield
        finally:
            self.dns.heal()

    def reach_etcd(self):
        return Etcd.at(*endpoints(ETCDS[:1], 0))

    @contextlib.contextmanager
    def etcd_full(self):
        fill_with_keys(self.reach_etcd())
        try:
            yield
        finally:
            remove_foreign_keys(self.reach_etcd())

    @contextlib.contextmanager
    def etcd_down(self):
        """Yields the members' data folders."""
        with contextlib.ExitStack() as undo:
            for name in ETCDS:
                undo.enter_context(self.killed(name))
            yield [self.folder / name / "state" for name in ETCDS]

    def copy_etcd(self):
        with self.etcd_down() as folders:
            for data in folders:
                shutil.copytree(data, data.with_name("older"), dirs_exist_ok=True)

    @contextlib.contextmanager
    def wrong_etcd(self, is_empty):
        """It is empty, or else as copy_etcd() has found it."""
        with self.etcd_down() as folders:
            for data in folders:
                data.rename(data.with_name("right"))
                if not is_empty:
                    data.with_name("older").rename(data)
        try:
            yield
        finally:
            with self.etcd_down() as folders:
                for data in folders:
                    shutil.rmtree(data)
                    data.with_name("right").rename(data)
