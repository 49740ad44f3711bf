"""What the client libraries add to the generated stubs."""
import json
import subprocess

import pytest
import yaml

from harness import ROOT
from harness.clients.sdk import installation_fixture  # noqa: F401

TITLES = {"sync": "Python", "asyncio": "asyncio", "typescript": "TypeScript"}


@pytest.mark.cluster(nodes=1)
def test_sdk(installation, cluster, results):
    """takes turns between a client and its bare generated stub, on open channels, 100 times, or 20 for the
    large jobs. A command or a write is never repeated, so the client first [finds a scheduler that
    answers](sdks.md#failures)."""
    cluster.example("echo")
    config = yaml.safe_load(cluster.config.read_text())
    arguments = config["endpoints"][0], cluster.folder / "ca.crt", config["token"]
    for flavour, title in TITLES.items():
        command = installation.command(flavour, ROOT / "cluster-tests/benchmarks/sdk_pairs")
        for job, (library, bare) in json.loads(subprocess.check_output([*command, *arguments])).items():
            results.record(f"{title}: {job}", library, "the bare stub", bare, most=1.3)
