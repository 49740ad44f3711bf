"""The package and `cmake --install`. Neither touches this machine's own root."""
import os
import re
import shlex
import subprocess

import pytest

from harness import PATIENCE_S, ROOT
from harness.cluster import ENVIRONMENT, Cluster, run_cli

BUILD = ROOT / "build"


def run(*words, **options):
    result = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE_S, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    return run(ROOT / "deploy/debian/package.sh", BUILD, tmp_path_factory.mktemp("package")).strip()


def install(folder):
    run("cmake", "--install", BUILD, "--prefix", folder / "usr")
    return folder / "usr"


class Installed(Cluster):
    """Every command, and so every daemon, runs where the checkout is hidden."""

    def __init__(self, folder):
        super().__init__(folder / "cluster")
        self.torpor = folder / "torpor"
        self.torpor.write_text(f"""#!/bin/sh
            cd /; exec unshare --mount sh -ec 'mount -t tmpfs none "$0"; exec "$@"' \\
                {shlex.quote(str(ROOT))} {folder}/usr/bin/torpor "$@"\n""")
        self.torpor.chmod(0o755)

    def run(self, *words, **options):
        return super().run(*words, **{**options, "program": self.torpor})


@pytest.mark.parametrize("source", ["package", "cmake"])
def test_what_is_installed_runs_the_main_job_and_an_upgrade_ends_no_process(folder, source, request):
    def put_in_place():
        if source == "package":
            run("dpkg-deb", "--extract", request.getfixturevalue("package"), folder)
        else:
            (folder / "usr/libexec/torpor/torpor-bridge").unlink(missing_ok=True)  # Or it is up to date.
            install(folder)

    put_in_place()
    cluster, example = Installed(folder), folder / "usr/share/torpor/examples/tally"
    cluster.local("up")
    try:
        cluster.ok("code", "push", "tally", example)
        cluster.ok("template", "apply", example / "template.yaml")
        cluster.ok("create", "a", "--template", "tally", "--node", "node-1")
        assert cluster.ask("a", "buy more coffee") == "notes: 1, words: 3"
        cluster.ok("hibernate", "a")
        cluster.ok("wake", "a", "--node", "node-2")
        assert cluster.ask("a", "and tea") == "notes: 2, words: 5"
        assert cluster.sh("a", "cat notes/1.txt") == "buy more coffee"

        cluster.ok("exec", "a", "--detach", "--", "sleep", "600")
        put_in_place()
        agent = cluster.members()["node-2"]["pid"]
        assert os.readlink(f"/proc/{agent}/exe").startswith(f"{folder}/usr/libexec/torpor/torpor-node")
        cluster.restart("node-2")
        assert "sleep" in cluster.sh("a", "cat /proc/[0-9]*/comm 2>&- || true").split()
        assert cluster.ask("a", "milk") == "notes: 3, words: 6" and cluster.get("a")["epoch"] == 2
    finally:
        cluster.close()


@pytest.mark.cluster(nodes=1)
def test_an_agent_refuses_a_cgroup_that_does_not_exist(cluster):
    """One that does takes systemd, and so is left to `./dev stock-host`."""
    cluster.destroy("node-1")
    for name in "/no-such.service", "/", "":
        assert "not a cgroup below the root" in cluster.refused(
            "local", "start", "node-1", "--dir", cluster.folder, env={"TORPOR_CGROUP": name})


def test_dpkg_installs_it_and_a_purge_keeps_the_keys_and_the_data(folder, package):
    """In a copy of this machine's root, which goes with its mount namespace."""
    story = run("unshare", "--mount", "sh", "-ec", """
        mount -t tmpfs none "$0"; cd "$0"; mkdir upper work root
        mount -t overlay none -o lowerdir=/,upperdir=upper,workdir=work root
        mount -t tmpfs none root/run; mount --rbind /dev root/dev; mount -t proc none root/proc
        for own in etc/torpor var/lib/torpor; do rm -rf root/$own; done
        cp "$1" root/run/torpor.deb; exec chroot root sh -ec "$2" """, folder, package, """
        dpkg --no-triggers --install /run/torpor.deb
        torpor cluster init; echo disk >/var/lib/torpor/store/object
        sha256sum /etc/torpor/keys/* /etc/torpor/*.yaml /var/lib/torpor/store/object >/run/sums
        setpriv --reuid=torpor --regid=torpor --clear-groups cat /etc/torpor/keys/master.key >/dev/null
        systemd-analyze verify --man=no /usr/lib/systemd/system/torpor-*.service 2>&1 | sed 's/^/verify: /'
        dpkg --no-triggers --install /run/torpor.deb
        dpkg --no-triggers --purge torpor
        test ! -e /usr/libexec/torpor; test ! -e /etc/torpor/samples
        sha256sum --check --quiet /run/sums""")
    assert "data stays in /var/lib/torpor" in story and not re.search("^verify: .*torpor", story, re.M)


def test_the_manual_and_the_completion_have_every_command_and_option(folder):
    prefix = install(folder)

    def read_page(path):
        result = subprocess.run(["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=200n",
                                 prefix / "share/man" / path], capture_output=True, text=True)
        assert result.returncode == 0 and not result.stderr
        return result.stdout

    def complete(*words):
        return run("bash", "-c", """source "$0"; COMP_WORDS=(torpor "$@") COMP_CWORD=$#
                                    _torpor torpor "${!#}"; echo "${COMPREPLY[@]}" """,
                   prefix / "share/bash-completion/completions/torpor", *words).split()

    def help_of(*words, program="torpor"):
        return run(prefix / "bin" / program, *words, "--help", env=ENVIRONMENT)

    def options_in(text):
        return set(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", text, re.M))

    commands = [name.split() for name in re.findall(r"^  (\S+(?: \S+)?)  ", help_of(), re.M)]
    sections = read_page("man1/torpor.1").split("\nEXIT STATUS")[0].split("\n       torpor ")[3:]
    assert len(commands) == len(sections) > 40
    for words, section in zip(commands, sections):
        options = options_in(help_of(*words))
        assert section.startswith(" ".join(words))
        assert options_in(section) | {"--help", "--config", "--json"} == options
        assert set(complete(*words, "--")) == options
    assert set(complete("")) == {words[0] for words in commands}
    for option in ["--config", "list"], ["--config", "=", "list"], ["--json"]:
        assert complete(*option, "node", "drai") == ["drain"]
    assert complete("--config", "") == complete("get", "") == complete("exec", "a", "--", "-") == []
    for daemon in "torpor-node", "torpor-scheduler":
        assert options_in(read_page(f"man8/{daemon}.8")) | {"--help"} == options_in(help_of(program=daemon))


def test_a_client_can_be_generated_from_the_proto_files(folder):
    include = install(folder) / "include"
    run("protoc", "-I", include, f"--python_out={folder}", *include.glob("torpor/v1/*.proto"))
    assert "CreateRunnerInstance" in (folder / "torpor/v1/api_pb2.py").read_text()


def test_every_key_in_the_sample_configs_is_one_that_the_daemons_read(folder):
    for sample in (ROOT / "deploy/samples").glob("*.yaml"):
        text = re.sub(r"^( *)#(\w+:|  )", r"\1\2", sample.read_text(), flags=re.M)
        (folder / sample.name).write_text(text.replace("s3://my-bucket/torpor", str(folder)))
    report = run_cli("doctor", "--dir", folder).stdout.decode()
    assert re.findall(r"^config +(\w+)", report, re.M) == ["ok", "ok"]
    assert re.search(f"^api +failed .*{folder}/ca.crt: No such file", report, re.M)


def test_a_node_writes_a_store_in_a_folder_as_the_owner_of_that(folder):
    """The units run the scheduler as that user."""
    folder.chmod(0o755)
    (folder / "store").mkdir(0o700)
    os.chown(folder / "store", 65534, 65534)
    cluster = Cluster(folder / "cluster")
    cluster.local("up", "--nodes=1", "--store", folder / "store")
    try:
        cluster.create("a")
        cluster.sh("a", "echo x >file")
        cluster.ok("hibernate", "a")
        assert {path.stat().st_uid for path in (folder / "store").rglob("*")} == {65534}
        assert cluster.sh("a", "cat file") == "x"
    finally:
        cluster.close()
