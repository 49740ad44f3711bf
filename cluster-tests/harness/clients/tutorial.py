"""Follows docs/tutorial.md as a reader would. Only npm's registry and the model's host are stood in for."""
import json
import re
import shutil
import subprocess

from harness import BUILD, PATIENCE_S, ROOT
from harness.cluster import ENVIRONMENT
from harness.servers.model import HOST

PAGE = ROOT / "docs/tutorial.md"
CLIENTS = ROOT / "build/clients"


def sections():
    """By heading, the blocks of code: the file that each is said to be in, its language and its text."""
    parts = re.split(r"^## (.*)\n", PAGE.read_text(), flags=re.M)[1:]
    found = {heading: re.findall(r"(?:In\s`(\S+)`:\n\n)?```(\w+)\n(.*?)```", text, re.S)
             for heading, text in zip(parts[::2], parts[1::2])}
    return {heading: blocks for heading, blocks in found.items() if blocks}


def install_packages(project):
    """Copies what `npm install` would fetch from the tests' own installation, which has those versions."""
    wanted = json.loads((project / "package.json").read_text())["dependencies"]
    assert wanted.items() <= json.loads((CLIENTS / "package.json").read_text())["dependencies"].items()
    names = list(wanted)
    for name in names:
        source = CLIENTS / "node_modules" / name
        shutil.copytree(source, project / "node_modules" / name,
                        ignore=shutil.ignore_patterns("*.map", "*.ts", "*.mts"))
        needed = json.loads((source / "package.json").read_text()).get("dependencies", {})
        names += [other for other in needed if other not in names]


class Reader:
    def __init__(self, cluster, folder):
        self.folder = folder / "reader"
        self.folder.mkdir()
        checkout = folder / "checkout"
        for part in "examples", "sdk/runner":
            shutil.copytree(ROOT / part, checkout / part)
        for template in checkout.glob("examples/*/template.yaml"):
            template.write_text(template.read_text().replace("api.anthropic.com", HOST))
        self.env = {**ENVIRONMENT, "CHECKOUT": str(checkout), "TORPOR_CONFIG": str(cluster.config),
                    "PATH": f"{BUILD}/bin:{ENVIRONMENT['PATH']}"}

    def write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)

    def type(self, command):
        if install := re.match(r"npm install --prefix (\S+)", command):
            install_packages(self.folder / install[1])
            return ""
        result = subprocess.run(["bash", "-o", "pipefail", "-c", command], cwd=self.folder, env=self.env,
                                stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE_S)
        assert result.returncode == 0, f"{command}: {result.stdout}{result.stderr}"
        return result.stdout

    def follow(self, heading):
        """Returns what the section's last command has printed."""
        for name, language, text in sections()[heading]:
            if name:
                self.write(name, text)
            elif language == "sh":
                *_, printed = map(self.type, text.splitlines())
            else:
                assert language == "console", f"nothing runs this: {text}"
                for command, expected in re.findall(r"^\$ (.*)\n((?:[^$\n].*\n)*)", text, re.M):
                    printed = self.type(command)
                    assert printed == expected, command
        return printed
