"""A local cluster, driven through the CLI as a user would."""
import contextlib
import copy
import http.client
import json
import os
import select
import signal
import subprocess
import textwrap
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from harness import BUILD, PATIENCE_S, ROOT, machine, until

TORPOR = BUILD / "bin/torpor"
OPTIMISED_TORPOR = ROOT / "build/bin/torpor"
OFTEN_RUN = {"get", "list", "exec", "send", "log", "create", "delete", "hibernate", "wake", "ps", "node"}
SANITIZER_STATUS = 86
ENVIRONMENT = {**{name: value for name, value in os.environ.items() if not name.startswith("AWS_")},
               "AWS_SHARED_CREDENTIALS_FILE": "/nonexistent",
               "G_SLICE": "always-malloc", "ASAN_OPTIONS": f"exitcode={SANITIZER_STATUS}",
               "UBSAN_OPTIONS": f"exitcode={SANITIZER_STATUS}:print_stacktrace=1"}
ENVIRONMENT.pop("TORPOR_CONFIG", None)


def run_cli(*words, stdin=b"", env=None, program=TORPOR, **options):
    result = subprocess.run([program, *(word if isinstance(word, bytes) else str(word) for word in words)],
                            input=stdin, capture_output=True, timeout=2 * PATIENCE_S,
                            env={**ENVIRONMENT, **(env or {})}, **options)
    assert result.returncode >= 0 and result.returncode != SANITIZER_STATUS, result.stderr.decode()
    return result


def tell(process, line=""):
    """Sends a line to a script of converse(), and returns its next."""
    process.stdin.write(line.encode() + b"\n")
    process.stdin.flush()
    return hear(process)


def hear(process):
    assert select.select([process.stdout], [], [], PATIENCE_S)[0], "the script is silent"
    line = process.stdout.readline()
    assert line, process.stderr.read().decode()
    return line.decode().removesuffix("\n")


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.config = folder / "client.yaml"
        self.store = folder / "store"
        self.stopped = set()
        self.background = []
        self.commands_run = set()
        self.clients = [self]
        self.failpoints = folder.parent / "failpoints"
        self.env = {"TORPOR_FAILPOINTS": str(self.failpoints)}

    # ---- The CLI

    def run(self, *words, **options):
        return run_cli("--config", self.config, *words, **{"env": self.env, **options})

    def ok(self, *words, **options):
        """The sanitized CLI is slow to start, so it is not used again for what has succeeded in this test."""
        first = words[1] if words[0] == "--json" else words[0]
        is_repeat = first in self.commands_run and first in OFTEN_RUN
        self.commands_run.add(first)
        result = self.run(*words, **options, program=OPTIMISED_TORPOR if is_repeat else TORPOR)
        assert result.returncode == 0, (result.stdout[-1000:] + result.stderr).decode(errors="replace")
        return result.stdout.decode()

    def refused(self, *words, **options):
        result = self.run(*words, **options)
        assert result.returncode != 0, f"it succeeded: {result.stdout}"
        return result.stderr.decode()

    def rows(self, *words):
        return [json.loads(line) for line in self.ok("--json", *words).split("\n")[:-1]]

    def spawn(self, *words):
        process = subprocess.Popen([TORPOR, "--config", self.config, *map(str, words)], env=ENVIRONMENT,
                                   stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                                   bufsize=0)
        self.background.append(process)
        return process

    def with_token(self, token):
        """The same cluster, as the holder of a token calls it."""
        client = copy.copy(self)
        client.token, client.config = token, self.folder / f"client-{token[:23]}.yaml"
        client.config.write_text(yaml.safe_dump({**yaml.safe_load(self.config.read_text()), "token": token}))
        return client

    def user(self, role, *options, cleans_up=False):
        """With a new token. If it cleans up, it deletes the runners that it sees after the test."""
        client = self.with_token(self.ok("token", "create", "--role", role, *options).strip())
        self.clients += [client] if cleans_up else []
        return client

    def tenant(self, name, **settings):
        """Its admin."""
        self.ok("tenant", "apply", "-", stdin=yaml.safe_dump({"name": name, **settings}).encode())
        return self.user("admin", "--tenant", name, cleans_up=True)

    # ---- Runners

    def apply(self, **template):
        self.ok("template", "apply", "-", stdin=yaml.safe_dump(template).encode())

    def create(self, name, *options, **template):
        """A plain sandbox, unless the template has more."""
        if template:
            self.apply(name=name, **template)
        return self.rows("create", name, *options, *(["--template", name] if template else []))[0]

    def puppet(self, name, *options, **template):
        self.ok("code", "push", "puppet", ROOT / "cluster-tests/puppet")
        return self.create(name, *options, code="puppet", command=["python3", "-S", "/opt/runner/main.py"],
                           **template)

    def example(self, name, *options):
        self.ok("code", "push", name, (BUILD if name == "echo" else ROOT) / "examples" / name)
        self.ok("template", "apply", ROOT / "examples" / name / "template.yaml")
        return self.rows("create", name, "--template", name, *options)[0]

    def get(self, name):
        return self.rows("get", name)[0]

    def ask(self, name, text, *options):
        return self.ok("send", name, "--wait", *options, stdin=text.encode()).removesuffix("\n")

    def evaluate(self, name, expression):
        """In a puppet."""
        return json.loads(self.ask(name, f"reply(json.dumps({expression}))"))

    def sh(self, name, script):
        return self.ok("exec", name, "--", "sh", "-ec", script).removesuffix("\n")

    def python(self, name, script):
        return self.ok("exec", name, "--", "python3", "-c", textwrap.dedent(script)).removesuffix("\n")

    def converse(self, name, script):
        """A Python script that goes on while the test writes lines to it, and reads its lines."""
        return self.spawn("exec", "-i", name, "--", "python3", "-uc", textwrap.dedent(script))

    def curl(self, name, *words):
        """The status and the body. With no response, the status is minus curl's own."""
        result = self.run("exec", name, "--", "sh", "-c", f"curl -sS -w '%{{http_code}}' {' '.join(words)}")
        output = result.stdout.decode()
        return (-result.returncode, result.stderr.decode()) if result.returncode else (int(output[-3:]),
                                                                                       output[:-3])

    def secret(self, name, value, *options):
        self.ok("secret", "set", name, *options, stdin=value.encode())

    def audit(self, *options, **wanted):
        return [event for event in self.rows("audit", *options) if wanted.items() <= event.items()]

    def log(self, name, *options):
        return self.rows("log", name, *options)

    def data(self, name, kind):
        return [event["data"] for event in self.log(name, "--kind", kind)]

    def system_events(self, name):
        return [json.loads(data) for data in self.data(name, "system")]

    def await_output(self, name, text):
        until(lambda: text in self.data(name, "output"), f"the output {text}")

    def await_idle(self, name):
        until(lambda: self.get(name)["pending_inputs"] == 0, "an empty inbox")

    def await_state(self, name, state):
        until(lambda: self.get(name)["state"] == state, f"{name} to be {state}")

    # ---- Disks

    def snapshot(self, name, *options):
        return int(self.ok("snapshot", "create", name, *options))

    def snapshots(self, name):
        return self.rows("snapshot", "list", name)

    def stored(self, area="disks"):
        """The size of each object."""
        sizes = {}
        for folder, _, names in os.walk(self.store / "default" / area):
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    sizes[Path(folder, name)] = Path(folder, name).stat().st_size
        return sizes

    def stored_mib(self):
        return sum(self.stored().values()) / (1 << 20)

    def image(self, runner, node="node-1"):
        return self.folder / node / "state/runners" / runner["id"] / "disk.img"

    # ---- Members

    def local(self, command, *words):
        return self.rows("local", command, "--dir", self.folder, *words)

    def members(self):
        return {member["name"]: member for member in self.local("ps")}

    def kill(self, member):
        self.stopped.add(member)
        self.local("kill", member)

    def stop(self, member):
        self.stopped.add(member)
        os.kill(self.members()[member]["pid"], signal.SIGTERM)
        until(lambda: self.members()[member]["state"] != "running")

    def destroy(self, node):
        self.stopped.add(node)
        self.local("destroy", node)

    def start(self, member):
        self.local("start", member)
        self.stopped.discard(member)

    def restart(self, member, **settings):
        self.kill(member)
        path = self.folder / member / "config.yaml"
        path.write_text(yaml.safe_dump({**yaml.safe_load(path.read_text()), **settings}))
        self.start(member)

    @contextlib.contextmanager
    def stalled(self, member):
        """By its name or its pid."""
        pid = member if isinstance(member, int) else self.members()[member]["pid"]
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)

    @contextlib.contextmanager
    def store_away(self):
        away = self.store.rename(self.folder / "store-away")
        try:
            yield
        finally:
            away.rename(self.store)

    def bridge(self, node="node-1"):
        """Its pid, or None."""
        start = f"{BUILD}/bin/torpor-bridge\0--config\0{self.folder / node}/config.yaml\0"
        return next((int(path.parent.name) for path in Path("/proc").glob("[0-9]*/cmdline")
                     if machine.read(path).startswith(start)), None)

    def node(self, name):
        return self.rows("node", "get", name)[0]

    def node_state(self, name):
        return self.node(name)["state"]

    def monitor(self, member, path):
        """The status and the text of a page of its metrics port."""
        address = yaml.safe_load((self.folder / member / "config.yaml").read_text())["metrics_listen"]
        with contextlib.closing(http.client.HTTPConnection(address, timeout=PATIENCE_S)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def metric(self, member, name, **labels):
        """The sum of the samples that have those labels, as Prometheus's own client reads them."""
        families = text_string_to_metric_families(self.monitor(member, "/metrics")[1])
        return sum(sample.value for family in families for sample in family.samples
                   if sample.name == name and labels.items() <= sample.labels.items())

    def happenings(self, *options):
        return [event["kind"] for event in self.rows("events", *options)]

    def sandboxes(self):
        return sorted(path.name for path in machine.sandbox_cgroups(self.folder)
                      if (path / "cgroup.kill").exists())

    def logs(self):
        return {path.parent.name: machine.read(path) for path in sorted(self.folder.glob("*/log"))
                if "etcd" not in path.parent.name}

    # ---- The end

    def check_clean_exit(self):
        """Deleting every runner must be enough: `local down` would hide what it leaves."""
        for name, member in self.members().items():
            assert member["state"] == "running" or name in self.stopped, f"{name} has crashed"
        if self.stopped:
            self.local("up")
        if (self.folder / "regions").exists():
            until(lambda: self.run("list").returncode == 0, "every region to answer")
        for client, runner in ((client, runner) for client in self.clients for runner in client.rows("list")):
            client.ok("delete", f"{runner['region']}/{runner['name']}")
        until(lambda: not (machine.sandbox_cgroups(self.folder) or machine.loop_devices(self.folder)
                           or any(self.folder.glob("*node-*/state/runners/*"))), "the nodes to be empty")

    def close(self, show_log=print):
        for process in self.background:
            process.kill()
            process.communicate()
        try:
            self.check_clean_exit()
        finally:
            self.local("down")
            for name, log in self.logs().items():
                show_log(name, log[-20000:])
        self.check_logs()

    def check_logs(self):
        for name, log in self.logs().items():
            assert "Sanitizer" not in log and "runtime error" not in log and "GLib-" not in log, name
