"""The real schedulers, in virtual time, against model nodes."""
import json
import subprocess

from harness import BUILD


def simulate(*options):
    result = subprocess.run([BUILD / "tests/simulator", *map(str, options)], stdout=subprocess.PIPE)
    outcome = json.loads(result.stdout)
    assert result.returncode == ("failure" in outcome)
    return outcome


def test_a_thousand_nodes_keep_the_promises():
    outcome = simulate("--nodes", 1000, "--runners", 500, "--seconds", 20)
    assert "failure" not in outcome and outcome["counts"]["recoveries"] and outcome["counts"]["drains done"]


def test_small_fleets_keep_them_through_every_kind_of_fault():
    unseen = {"agents killed", "machines destroyed", "schedulers killed", "pauses", "partitions", "outages",
              "one-way partitions", "repeated requests", "recoveries", "drains done", "drains failed",
              "removed nodes", "runners crowded out", "starts refused for room", "objects collected",
              "etcd at its quota", "etcd alarms cleared", "empty etcds", "older etcds", "slow lookups",
              "schedulers that refuse etcd", "full disks", "read-only disks", "starts refused for the disk"}
    for seed in range(1, 100):
        outcome = simulate("--seed", seed, "--nodes", 3 + seed % 6, "--runners", 12, "--check-size")
        assert "failure" not in outcome
        unseen -= outcome["counts"].keys()
        if seed >= 6 and not unseen:
            return
    raise AssertionError(f"no run has had {unseen}")


def test_without_the_epoch_check_it_fails_and_the_failure_replays_from_its_seed():
    outcomes = (simulate("--seed", seed, "--unfenced") for seed in range(1, 10))
    first = next((each for each in outcomes if "works beside epoch" in each.get("failure", "")), None)
    assert first, "no run has had two writers"
    assert simulate("--seed", first["seed"], "--unfenced") == first
