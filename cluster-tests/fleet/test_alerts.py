"""The alert rules for Prometheus."""
import re
import subprocess

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from harness import ROOT, until

FOLDER = ROOT / "deploy/prometheus"
RULES = [rule for group in yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"]
         for rule in group["rules"]]
# Prometheus adds these.
TARGET_LABELS = {"job", "instance", "cluster"}


def test_each_alert_fires_when_it_should():
    for words in ("check", "rules", "alerts.yaml"), ("test", "rules", "alerts_test.yaml"):
        result = subprocess.run(["promtool", *words], cwd=FOLDER, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
    tested = re.findall(r'alertname="(\w+)"', (FOLDER / "alerts_test.yaml").read_text())
    assert set(tested) == {rule["alert"] for rule in RULES}


@pytest.mark.cluster(regions="a,b", nodes=1, node_lease="2s")
def test_the_alerts_read_only_series_that_the_daemons_export(cluster):
    pages = cluster.monitor("b-node-1", "/metrics")[1]
    cluster.kill("a-node-1")
    cluster.kill("b-scheduler-1")
    until(lambda: cluster.metric("a-scheduler-1", "torpor_nodes", state="lost")
          and cluster.metric("a-scheduler-1", "torpor_region_probe_failures_total"), "the faults to show")
    pages += cluster.monitor("a-scheduler-1", "/metrics")[1]
    samples = [sample for family in text_string_to_metric_families(pages) for sample in family.samples]
    for rule in RULES:
        selectors = re.findall(r"(torpor_\w+)(\{.*?\})?", rule["expr"])
        assert selectors or rule["expr"].startswith("up{"), rule["alert"]
        grouped_by = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", rule["expr"]))))
        for name, matchers in selectors:
            labels = {*re.findall(r"(\w+)=", matchers), *grouped_by} - TARGET_LABELS
            values = dict(re.findall(r'(\w+)="(.*?)"', matchers))
            assert any(sample.name == name and labels <= sample.labels.keys()
                       and values.items() <= sample.labels.items() for sample in samples), name + matchers
