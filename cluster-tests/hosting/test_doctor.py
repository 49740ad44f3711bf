"""`torpor doctor`. Each fault of the host is made in a mount namespace that only the doctor is in."""
import datetime
import json
import shutil
import subprocess

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from harness import PATIENCE_S
from harness.cluster import ENVIRONMENT, TORPOR, run_cli
from harness.installation import Installation, edit


def examine(folder, *options, before="true", through="", program=TORPOR):
    result = subprocess.run(["unshare", "--mount", "sh", "-ec", f'{before}; exec {through} "$@"', "sh",
                             program, "--json", "doctor", "--dir", folder, *options],
                            env=ENVIRONMENT, capture_output=True, text=True, timeout=PATIENCE_S)
    findings = [json.loads(line) for line in result.stdout.splitlines()]
    assert findings and all(("remedy" in finding) == (finding["status"] != "ok") for finding in findings)
    assert result.returncode == any(finding["status"] == "failed" for finding in findings), result.stderr
    return findings


def troubles(folder, *options, **how):
    return {finding["check"]: f"{finding['status']}: {finding['detail']}"
            for finding in examine(folder, *options, **how) if finding["status"] != "ok"}


def assert_finds(found, **expected):
    assert found.keys() == {check.replace("_", "-") for check in expected}, found
    for check, words in expected.items():
        assert words in found[check.replace("_", "-")]


def test_a_sound_host_passes_and_a_fault_is_shown_with_its_remedy(folder):
    result = run_cli("doctor", "--dir", folder)
    rows = [line.split() for line in result.stdout.decode().splitlines()]
    assert result.returncode == 0 and len(rows) > 12 and {row[1] for row in rows[1:]} == {"ok"}
    result = subprocess.run(["setarch", "--uname-2.6", TORPOR, "doctor", "--dir", folder], env=ENVIRONMENT,
                            capture_output=True, text=True)
    assert result.returncode == 1 and "1 check has failed" in result.stderr
    assert "is older than 6.1" in result.stdout and "\nkernel: Boot Linux 6.1" in result.stdout
    assert b"there is no folder" in run_cli("doctor", "--dir", folder / "none").stderr


def test_it_finds_what_a_host_lacks(folder):
    hide = """mount -t tmpfs none /sys/kernel/btf; mount -t tmpfs none /proc/sys/kernel/seccomp
              mount --bind /dev/null /dev/loop-control; mount --bind /dev/null /sbin/mke2fs
              umount --recursive --lazy /sys/fs/cgroup"""
    (folder / "etcd.yaml").touch()
    alone = shutil.copy(TORPOR.with_name("torpor-full"), folder)
    assert_finds(troubles(folder, before=hide, through="env PATH=/none", program=alone),
                 btf="No such file", seccomp="No such file", loop="/dev/loop-control", mke2fs="no program",
                 cgroup2="not mounted", controllers="cpu", programs="torpor-node", etcd_program="etcd")


def test_it_finds_totals_that_are_too_small_for_the_runners(folder):
    def with_settings(*options, **settings):
        """Files stand in for the sysctls, which stay as they are."""
        for name, value in settings.items():
            (folder / name).write_text(f"{value}\n")
        paths = {"max": "kernel/pty", "nr": "kernel/pty", "pid_max": "kernel",
                 "max_user_instances": "fs/inotify"}
        return troubles(folder, *options, before="; ".join(
            f"mount --bind {folder}/{name} /proc/sys/{paths[name]}/{name}" for name in settings))

    assert_finds(with_settings(max=1500, pid_max=8192, max_user_instances=64),
                 terminals="a few runners", processes="a few runners", inotify="64 instances")
    assert_finds(with_settings(max=2500), terminals="too few for the 1000 runners")
    assert_finds(with_settings(max=4096, nr=3000), terminals="3000 are in use")
    assert not with_settings(max=1048576, nr=3000)


def test_it_finds_that_a_container_has_dropped_capabilities(folder):
    assert_finds(troubles(folder, through="setpriv --bounding-set=-sys_admin,-bpf,-net_admin,-setuid"),
                 ebpf="not permitted", namespaces="not permitted", file_systems="not permitted",
                 host_image="warning", state_mounts="failed")


def test_a_user_is_told_what_only_root_can_check(folder):
    folder.chmod(0o755)
    (folder / "node.yaml").touch(0o600)
    programs = shutil.copytree(TORPOR.parent, folder / "bin")
    found = troubles(folder, through="setpriv --reuid=65534 --regid=65534 --clear-groups",
                     program=programs / "torpor")
    assert {"config", "ebpf", "loop"} <= found.keys() and "kernel" not in found
    assert all("skipped" in status for status in found.values())


def reissue(path, authority, days_left):
    """The same certificate, with another end."""
    old = x509.load_pem_x509_certificate(path.read_bytes())
    now = datetime.datetime.utcnow()
    new = x509.CertificateBuilder(old.issuer, old.subject, old.public_key(), old.serial_number,
                                  now - datetime.timedelta(365), now + datetime.timedelta(days_left),
                                  list(old.extensions))
    key = serialization.load_pem_private_key(authority.read_bytes(), None)
    path.write_bytes(new.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))


@pytest.fixture
def box(folder):
    with Installation(folder / "box") as box:
        box.start_control()
        box.await_control()
        box.join("node-1", "127.0.0.1")
        box.start_node("node-1")
        yield box


def test_it_finds_what_is_wrong_with_a_running_cluster(box, folder):
    config = box.folder / "node-1/node.yaml"
    sound = yaml.safe_load(config.read_text())

    def look(**how):
        return troubles(box.folder, "--node", config, **how)

    findings = examine(box.folder, "--node", config)
    assert {finding["status"] for finding in findings} == {"ok"}
    assert {"etcd", "scheduler", "store", "uplink", "node", "api"} <= {found["check"] for found in findings}
    assert "kernel" not in {finding["check"] for finding in examine(box.folder)}

    (folder / "memory").mkdir()
    edit(config, state_dir=str(folder / "memory/state"), disk_floor="1GiB", store=str(folder / "none"))
    assert_finds(look(before=f"mount -t ramfs none {folder}/memory"), state_mounts="idmapped",
                 state_files="direct I/O", state_space="every runner is frozen", store="is missing")
    edit(config, **{**sound, "disk_floor": shutil.disk_usage(folder).free * 3 // 4})
    edit(config, hosts_file=str(folder / "none"))
    assert_finds(look(), state_space="warning", files="hosts_file")
    edit(config, colour="red")
    assert_finds(look(), config="node.yaml, line 1")
    config.write_text(yaml.safe_dump(sound))

    certificate, authority = config.with_name("node") / "node.crt", box.folder / "keys/ca.key"
    reissue(certificate, authority, 10)
    assert_finds(look(), certificate="warning")
    reissue(certificate, authority, -1)
    assert_finds(look(), certificate="expired")
    reissue(certificate, box.folder / "keys/etcd-ca.key", 300)
    assert_finds(look(), certificate="not valid under")
    reissue(certificate, authority, 300)
    edit(config, tls={**sound["tls"], "key_file": str(authority)})
    assert_finds(look(), certificate="does not fit")
    edit(config, **sound)
    reissue(certificate.with_name("ca.crt"), authority, -1)
    assert_finds(look(), authority="expired")
    reissue(certificate.with_name("ca.crt"), authority, 300)

    edit(box.config, token="x" * 64)
    box.kill("node-1")
    assert_finds(look(), api="token", node="failed")
    box.kill("scheduler-1")
    box.kill("etcd-1")
    assert look().keys() == {"etcd", "scheduler", "uplink", "node", "api"}


def test_it_tries_a_bucket_with_the_daemons_keys(folder, s3):
    run_cli("cluster", "init", "--dir", folder, "--state-dir", folder / "state", "--store", s3.url)
    (folder / "client.yaml").unlink()
    lines = "".join(f'{name}="{value}"\n' for name, value in s3.env.items())
    (folder / "store.env").write_text(f"# A comment.\n{lines}")
    assert troubles(folder).keys() == {"etcd", "scheduler"}
    (folder / "store.env").write_text(f"{lines}AWS_SECRET_ACCESS_KEY=wrong\n")
    assert "SignatureDoesNotMatch" in troubles(folder)["store"]
    (folder / "store.env").write_text("hunter2\n")
    assert troubles(folder)["store"].endswith("store.env has a line that is not NAME=VALUE")
