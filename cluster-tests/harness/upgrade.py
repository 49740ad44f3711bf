"""Earlier releases of Torpor, and a local cluster whose daemons are replaced one at a time."""
import copy
import hashlib
import os
from pathlib import Path

import yaml

from harness import BUILD, ROOT, machine, until
from harness.cluster import TORPOR, Cluster
from harness.servers.etcd import Etcd

MATERIAL = ROOT / "cluster-tests/upgrade"
SCHEDULERS, NODES = ["scheduler-1", "scheduler-2"], ["node-1", "node-2"]
TODAY = BUILD / "bin"


def digest(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


class Release:
    """What upgrade/build-releases.sh has made of one line of upgrade/releases.txt."""

    def __init__(self, version, commit):
        self.version, self.commit = version, commit
        self.folder = ROOT / "build/releases" / version
        self.bin = self.folder / "bin"

    def check_built(self):
        assert machine.read(self.folder / "stamp").startswith(self.commit), \
            f"release {self.version} is not built: run ./dev releases"

    def check_differs_from_today(self):
        """Programs that were built in different folders always differ, so the sources are compared too."""
        released = {line.split()[0] for line in (self.folder / "sources.sha256").read_text().splitlines()}
        current = {digest(path) for top in ROOT.iterdir() if top.name != "build" for path in top.rglob("*.c")}
        assert current != released, f"the source tree is release {self.version}, so nothing would be upgraded"
        for program in "torpor", "torpor-scheduler", "torpor-node":
            assert digest(self.bin / program) != digest(TODAY / program), f"{program} is the released one"


def read_releases():
    lines = (MATERIAL / "releases.txt").read_text().splitlines()
    return [Release(*line.split()) for line in lines if line and not line.startswith("#")]


class MixedCluster(Cluster):
    """A cluster as one build of the CLI sees it. The daemons that it starts are of that build too."""

    def __init__(self, folder):
        super().__init__(folder)
        self.program = TORPOR

    def run(self, *words, **options):
        return super().run(*words, **{**options, "program": self.program})

    def with_programs(self, folder):
        client = copy.copy(self)
        client.program = folder / "torpor"
        return client

    def through(self, scheduler):
        """The same client, with only that scheduler's endpoint."""
        client, config = copy.copy(self), yaml.safe_load(self.config.read_text())
        client.config = self.config.with_name(f"{self.config.stem}-{scheduler}.yaml")
        config["endpoints"] = [self.settings(scheduler)["listen"]]
        client.config.write_text(yaml.safe_dump(config))
        return client

    def settings(self, member):
        return yaml.safe_load((self.folder / member / "config.yaml").read_text())

    def replace(self, member, next_sweeper=None, **settings):
        """Stops a daemon with SIGTERM, starts this build's in its place, and waits for its health check.
        With `next_sweeper`, the daemon stays away until that scheduler has been elected."""
        self.stop(member)
        if next_sweeper:
            until(lambda: next_sweeper in str(Etcd(self).read("torpor/sweeper")), "an election")
        if settings:
            text = yaml.safe_dump({**self.settings(member), **settings})
            (self.folder / member / "config.yaml").write_text(text)
        self.start(member)
        running = Path(os.readlink(f"/proc/{self.members()[member]['pid']}/exe"))
        assert running.parent == self.program.resolve().parent, f"{member} runs {running}"
        until(lambda: self.is_healthy(member), f"{member} to be healthy")

    def is_healthy(self, member):
        try:
            return self.monitor(member, "/healthz")[0] == 200
        except ConnectionError:
            return False


class Sandbox:
    """The sandbox that a runner has now, as the host sees it."""

    def __init__(self, cluster, name):
        self.name, self.namespace = name, cluster.sh(name, "readlink /proc/self/ns/pid")
        [self.init] = [process for process in Path("/proc").glob("[0-9]*")
                       if self.is_inside(process) and self.pid_inside(process) == "1"]

    def is_inside(self, process):
        try:
            return os.readlink(process / "ns/pid") == self.namespace
        except OSError:
            return False

    @staticmethod
    def pid_inside(process):
        lines = machine.read(process / "status").splitlines()
        return next((line.split()[-1] for line in lines if line.startswith("NSpid:")), None)

    def check_runs_init_of(self, programs):
        is_alive = self.is_inside(self.init) and (self.init / "exe").exists()  # A zombie has no program.
        assert is_alive, f"the sandbox of {self.name} has ended"
        assert digest(self.init / "exe") == digest(programs / "torpor-init"), \
            f"the init of {self.name} is not the one in {programs}"
