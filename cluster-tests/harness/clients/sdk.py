"""The client libraries, installed from their packages, and called through a driver in their language."""
import base64
import contextlib
import functools
import json
import os
import select
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import PATIENCE_S, ROOT
from harness.cluster import ENVIRONMENT

PACKAGES = ROOT / "build/sdk"
# To try other releases of grpcio and protobuf, name an interpreter that has them.
PYTHON = os.environ.get("TORPOR_SDK_PYTHON", sys.executable)
COMMANDS = {"sync": [PYTHON, "{}.py", "sync"], "asyncio": [PYTHON, "{}.py", "asyncio"],
            "typescript": ["node", "{}.mjs"]}


class Installation:
    """A project outside the checkout. Each package is installed when it is first needed."""

    def __init__(self, folder):
        self.folder = folder
        subprocess.run([ROOT / "sdk/build.sh"], check=True)

    @functools.cached_property
    def python(self):
        subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps",
                        "--no-compile", "--no-cache-dir", "--root-user-action=ignore", "--target",
                        self.folder / "python", *PACKAGES.glob("*.whl")], check=True)
        return self.folder / "python"

    @functools.cached_property
    def typescript(self):
        """npm would need the network. So this lays out the package and the lock file's dependencies."""
        project = self.folder / "typescript"
        packages = json.loads((ROOT / "sdk/typescript/package-lock.json").read_text())["packages"]
        for path in (path for path, package in packages.items() if path and not package.get("dev")):
            shutil.copytree(PACKAGES / "typescript" / path, project / path, dirs_exist_ok=True)
        (project / "package.json").write_text('{"type": "module"}')
        (project / "node_modules/torpor").mkdir()
        subprocess.run(["tar", "--extract", "--strip-components=1", "--file", *PACKAGES.glob("*.tgz")],
                       cwd=project / "node_modules/torpor", check=True)
        return project

    def command(self, flavour, program):
        """Copies a program of the tests, named without its ending, into the project."""
        interpreter, pattern, *arguments = COMMANDS[flavour]
        project = self.typescript if flavour == "typescript" else self.python
        return [interpreter, shutil.copy(pattern.format(program), project), *arguments]


@pytest.fixture(scope="session", name="installation")
def installation_fixture():
    with tempfile.TemporaryDirectory(prefix="torpor-sdk-") as path:
        yield Installation(Path(path))


class Raised(Exception):
    def __init__(self, fields):
        super().__init__(f"{fields['kind']}: {fields['message']}")
        vars(self).update(fields)


@contextlib.contextmanager
def raises(kind, words=""):
    with pytest.raises(Raised) as caught:
        yield caught
    assert caught.value.kind == kind and words in caught.value.message, str(caught.value)


class Handle:
    """An object in the driver. Beside its methods it has attribute(), next(), and leave() for the end of a
    block that it manages."""

    def __init__(self, driver, number):
        self._driver, self._number = driver, number

    def __getattr__(self, name):
        return lambda *args, **options: self._driver.call(self._number, name, args, options)

    def __iter__(self):
        return iter(self.next, None)


def callback(name):
    """What it is called with goes to the driver's `heard`."""
    return {"$callback": name}


class Driver:
    def __init__(self, installation, flavour, **env):
        self.heard = []
        self.torpor = Handle(self, 0)
        self.process = subprocess.Popen(
            installation.command(flavour, ROOT / "cluster-tests/harness/clients/sdk_driver"), cwd="/",
            env={**ENVIRONMENT, **env}, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def call(self, on, name, args, options):
        request = {"on": on, "name": name, "args": args, "options": options}
        self.process.stdin.write(json.dumps(request, default=self.encode).encode() + b"\n")
        self.process.stdin.flush()
        assert select.select([self.process.stdout], [], [], PATIENCE_S)[0], f"{name} does not return"
        answer = json.loads(self.process.stdout.readline() or pytest.fail("the driver has crashed"),
                            object_hook=self.decode)
        self.heard += answer["heard"]
        if "error" in answer:
            raise Raised(answer["error"])
        return answer["value"]

    def encode(self, value):
        return {"$bytes": base64.b64encode(value).decode()} if isinstance(value, bytes) else os.fspath(value)

    def decode(self, value):
        if "$bytes" in value:
            return base64.b64decode(value["$bytes"])
        if "$handle" in value:
            return Handle(self, value["$handle"])
        return SimpleNamespace(**value["$record"]) if "$record" in value else value

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        """Nothing that the client has left may keep its program from ending."""
        with self.process:
            try:
                self.process.stdin.close()
                assert kind or self.process.wait(PATIENCE_S) == 0
            finally:
                self.process.kill()
