"""The Python and TypeScript clients, as their packages install them."""
import contextlib
import re
import shutil
import subprocess

import pytest
import yaml

from harness import PATIENCE_S, ROOT
from harness.clients.sdk import COMMANDS, PACKAGES, PYTHON, Driver, installation_fixture  # noqa: F401
from harness.cluster import ENVIRONMENT

pytest.register_assert_rewrite("sdk_scenarios")
from sdk_scenarios import SCENARIOS  # noqa: E402


class Stage:
    """What the scenarios share."""

    def __init__(self, driver, cluster, folder, pb):
        self.driver, self.cluster, self.folder, self.pb = driver, cluster, folder, pb
        self.torpor = driver.torpor
        config = yaml.safe_load(cluster.config.read_text())
        self.endpoints, self.token = config["endpoints"][:2], config["token"]
        self.client = self.torpor.Client()

    def connect(self, **options):
        return self.torpor.Client(**{"config": self.cluster.config, **options})

    @contextlib.contextmanager
    def follow(self, runner, from_seq, **options):
        events = runner.events(from_seq, follow=True, **options)
        yield events
        events.leave()


@pytest.mark.cluster(regions="a,b", schedulers=2, nodes=1)
@pytest.mark.parametrize("flavour", COMMANDS)
def test_scenarios(installation, flavour, cluster, regions, folder, pb):
    with Driver(installation, flavour, TORPOR_CONFIG=str(cluster.config)) as driver:
        stage = Stage(driver, cluster, folder, pb)
        for scenario in SCENARIOS:
            scenario(stage)


def examples(language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs/sdks.md").read_text(), re.M | re.S)


@pytest.mark.cluster(nodes=1)
def test_the_examples_in_the_manual_print_what_their_comments_say(installation, cluster, folder):
    programs = []
    for number, source in enumerate(examples("python")):
        (installation.python / f"example_{number}.py").write_text(source)
        programs.append((source, [PYTHON, installation.python / f"example_{number}.py"]))
    for number, source in enumerate(examples("ts")):
        (installation.typescript / f"example_{number}.ts").write_text(source)
        programs.append((source, ["node", installation.typescript / f"example_{number}.js"]))
    subprocess.run([PACKAGES / "typescript/node_modules/.bin/tsc", "--strict", "--skipLibCheck",
                    "--target", "es2022", "--module", "nodenext", "--types", "node",
                    *installation.typescript.glob("*.ts")], cwd=installation.typescript, check=True)
    shutil.copytree(ROOT / "examples/tally", folder / "examples/tally")
    (folder / "torpor").symlink_to(cluster.folder)  # So the config is the user's own.

    assert len(programs) >= 4
    for source, command in programs:
        printed = subprocess.run(command, cwd=folder, env={**ENVIRONMENT, "XDG_CONFIG_HOME": str(folder)},
                                 check=True, stdout=subprocess.PIPE, text=True, timeout=PATIENCE_S).stdout
        promised = re.findall(r"(?:print|console\.log)\(.*(?:#|//) (.*)", source)
        assert printed.splitlines() == [line for lines in promised for line in lines.split(", then ")]
        for runner in cluster.rows("list"):
            cluster.ok("delete", runner["name"])
