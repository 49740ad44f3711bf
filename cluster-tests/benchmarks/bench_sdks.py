"""What the client libraries add to the generated stubs."""
import json
import subprocess

import pytest
import yaml

from harness import ROOT
from harness.sdk import COMMANDS, installation_fixture  # noqa: F401
from harness.timing import report


@pytest.mark.cluster(nodes=1)
@pytest.mark.parametrize("flavour", COMMANDS)
def test_sdk_overhead(installation, flavour, cluster):
    cluster.example("echo")
    config = yaml.safe_load(cluster.config.read_text())
    command = installation.command(flavour, ROOT / "cluster-tests/benchmarks/sdk_pairs")
    output = subprocess.run([*command, config["endpoints"][0], cluster.folder / "ca.crt", config["token"]],
                            check=True, stdout=subprocess.PIPE).stdout
    for title, (library, bare) in json.loads(output).items():
        report(f"{flavour}: {title}", library, "on the bare stub", bare, most=1.3)
