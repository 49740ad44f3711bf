"""Versions of the puppet, as the code `app`."""
import itertools
import tempfile
from pathlib import Path

from harness import ROOT

TEMPLATE = {"name": "t", "code": "app@1", "command": ["python3", "-S", "/opt/runner/main.py"]}
CRASH = "raise SystemExit('no such module')"
HANG = "import time; print('stuck', flush=True); time.sleep(600)"


def only_in(*names, script=CRASH):
    return f"import os\nif os.environ['TORPOR_RUNNER'] in {names}:\n    {script}"


class App:
    def __init__(self, cluster):
        self.cluster = cluster
        self.versions = itertools.count(1)

    def push(self, first="", **files):
        """`first` runs before the puppet connects. Its VERSION, and the file `version`, have the number."""
        version = next(self.versions)
        puppet = (ROOT / "cluster-tests/puppet/main.py").read_text()
        files = {"main.py": f"VERSION = {version}\n{first}\n{puppet}", "version": str(version), **files}
        with tempfile.TemporaryDirectory() as folder:
            for name, text in files.items():
                Path(folder, name).write_text(text)
            assert self.cluster.ok("code", "push", "app", folder) == f"app@{version}\n"
        return f"app@{version}"

    def apply(self, **template):
        self.cluster.apply(**{**TEMPLATE, **template})

    def start(self, *names, **template):
        """On the first version."""
        self.push()
        self.apply(**template)
        for name in names:
            self.cluster.ok("create", name, "--template", "t")

    def version(self, name):
        """On which the process, its mount and the record all agree."""
        process, mounted = self.cluster.evaluate(name, "[VERSION, int(open('/opt/runner/version').read())]")
        assert process == mounted and self.cluster.get(name)["code"] == f"app@{process}"
        return process

    def codes(self):
        return {row["name"]: int(row["code"].removeprefix("app@")) for row in self.cluster.rows("list")}

    def swaps(self, name):
        return [(event["event"], event.get("to")) for event in self.cluster.system_events(name)]
