"""A cluster that is set up as the manual says, with loopback addresses for hosts."""
import contextlib
import signal
import subprocess

import yaml

from harness import BUILD, PATIENCE_S, machine, until
from harness.cluster import ENVIRONMENT, Cluster


def edit(path, **settings):
    path.write_text(yaml.safe_dump({**yaml.safe_load(path.read_text()), **settings}))


def complaint_of(program, config):
    """Of a daemon that must not start."""
    result = subprocess.run([BUILD / "bin" / program, "--config", config], capture_output=True, text=True,
                            env=ENVIRONMENT, timeout=PATIENCE_S)
    assert result.returncode == 1, result.stderr
    return result.stderr


class Installation(Cluster):
    """Its folder is the first control host's /etc/torpor. Each node has a folder in that."""

    def __init__(self, folder, *options):
        super().__init__(folder)
        self.processes = {}
        self.state = folder / "state"
        self.ok("cluster", "init", "--dir", folder, "--state-dir", self.state, *options)

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.switch_off()
        for name, log in self.logs().items():
            print(name, log[-5000:])
        self.check_logs()

    def launch(self, name, *command):
        (self.folder / name).mkdir(exist_ok=True)
        if "--config" in command:  # For metric().
            (self.folder / name / "config.yaml").write_bytes(command[-1].read_bytes())
        with open(self.folder / name / "log", "a") as log:
            self.processes[name] = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                                                    env={**ENVIRONMENT, **self.env})

    def start_scheduler(self, folder=None, number=1, **settings):
        config = (folder or self.folder) / "scheduler.yaml"
        edit(config, node_lease="5s", **settings)
        self.launch(f"scheduler-{number}", BUILD / "bin/torpor-scheduler", "--config", config)

    def start_control(self, folder=None, number=1, **settings):
        self.launch(f"etcd-{number}", "etcd", "--config-file", (folder or self.folder) / "etcd.yaml")
        self.start_scheduler(folder, number, **settings)

    def await_control(self):
        until(lambda: self.run("node", "list").returncode == 0, "a scheduler")

    def join(self, name, address, *options):
        token = self.ok("node", "token", name, *options)
        own = self.folder / name
        self.ok("node", "join", "--dir", own, "--state-dir", own, "--address", address, stdin=token.encode())

    def start_node(self, name):
        own = self.folder / name
        edit(own / "node.yaml", state_dir=str(own / "state"))
        (own / "port").touch()  # By this, a node's leftovers are found.
        self.launch(name, BUILD / "bin/torpor-node", "--config", own / "node.yaml")
        until(lambda: (name, "ready") in [(row["name"], row["state"]) for row in self.rows("node", "list")],
              f"{name} to be ready")

    def kill(self, member):
        process = self.processes.pop(member)
        process.kill()
        assert process.wait() == -signal.SIGKILL, machine.read(self.folder / member / "log")

    def switch_off(self):
        with contextlib.ExitStack() as undo:
            for process in self.background:
                undo.callback(process.wait)
                undo.callback(process.kill)
            for config in self.folder.glob("*/port"):
                undo.callback(subprocess.run, [BUILD / "bin/torpor-node", "--release", "--config",
                                               config.with_name("node.yaml")], env=ENVIRONMENT, check=True)
            for name in list(self.processes):
                undo.callback(self.kill, name)
