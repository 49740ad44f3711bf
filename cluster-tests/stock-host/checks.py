"""The life of one box, as the manual has it: Debian 12's own kernel, systemd and cgroup v2, with the package.
Each test goes on from the one before. `./dev stock-host` runs them."""
import json
import os
from pathlib import Path

import pytest
from guest import Guest, until

PACKAGE = Path(os.environ["TORPOR_PACKAGE"])
UPSTREAM = "10.200.0.10"
SECRET = "sk-live-7f3a9c1e5b"
UNITS = "torpor-etcd torpor-scheduler torpor-node"


class Box(Guest):
    def rows(self, command):
        return [json.loads(line) for line in self.sh(f"torpor --json {command}").splitlines()]

    def get(self, name):
        return self.rows(f"get {name}")[0]

    def create(self, name, **template):
        self.sh("torpor template apply -", json.dumps({"name": name, **template}).encode())
        return self.rows(f"create {name} --template {name} --node box")[0]

    def inside(self, name, script):
        return self.run(f"torpor exec -i {name} -- sh -e", script.encode())

    def await_node(self, name):
        until(lambda: '"ready"' in self.run(f"torpor --json node get {name}")[1], f"node {name}")

    def cgroup_file(self, runner, name):
        return self.sh(f"cat /sys/fs/cgroup/system.slice/torpor-sandboxes.service/*/{runner['id']}/{name}")

    def main_pids(self):
        return self.sh("systemctl show --value --property=MainPID torpor-scheduler torpor-node").split()


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with Box(tmp_path_factory.mktemp("guest")).running() as guest:
        yield guest


@pytest.fixture
def box(machine):
    """A test that fails shows what the guest has logged."""
    yield machine
    print(machine.run("""journalctl -b -n 10 -u torpor-etcd; dmesg | tail
                         journalctl -b -n 60 -u torpor-scheduler -u torpor-node -u torpor-sandboxes""")[1])


def test_the_host_is_a_stock_one(box):
    assert box.sh("uname --kernel-release").startswith("6.1.")
    assert box.sh("stat --file-system --format=%T /sys/fs/cgroup") == "cgroup2fs"
    assert box.sh("ls /sys/class/net") == "lo"


def test_the_package_installs_and_two_commands_set_up_a_box(box):
    box.put("/root/torpor.deb", PACKAGE.read_bytes())
    box.sh("""systemctl disable --now etcd
              dpkg --install /root/torpor.deb; man --where torpor torpor-node torpor-scheduler
              torpor doctor
              torpor cluster init
              systemctl enable --now torpor-etcd torpor-scheduler
              torpor node token box | torpor node join
              echo 'egress: {allow_private: [10.200.0.0/16]}' >>/etc/torpor/node.yaml
              systemctl enable --now torpor-node""")
    box.await_node("box")
    findings = {finding["check"]: finding for finding in box.rows("doctor")}
    assert {finding["status"] for finding in findings.values()} == {"ok"}
    assert {"etcd", "scheduler", "store", "uplink", "node", "api"} <= findings.keys()
    assert findings["controllers"]["detail"] == "cpu (v2), memory (v2), pids (v2)"


def test_a_runner_hibernates_and_wakes_on_another_node(box):
    box.sh("""torpor node token second | torpor node join --dir /root/second --state-dir /root/second \\
                  --address 127.0.0.2
              systemd-run --unit=second --property=Delegate=yes torpor-node --config /root/second/node.yaml
              cd /usr/share/torpor/examples
              torpor code push tally tally; torpor template apply tally/template.yaml
              torpor create scribe --template tally --node box""")
    assert box.sh("torpor send scribe 'buy more coffee' --wait") == "notes: 1, words: 3"
    box.await_node("second")
    box.sh("torpor hibernate scribe; torpor wake scribe --node second")
    assert box.sh("torpor send scribe 'and tea' --wait") == "notes: 2, words: 5"
    assert box.get("scribe")["node"] == "second"
    box.sh("""torpor node drain second; torpor node remove second; systemctl stop second
              torpor-node --config /root/second/node.yaml --release""")
    assert box.sh("torpor exec scribe -- cat notes/1.txt notes/2.txt") == "buy more coffee\nand tea"


def test_snapshots_forks_and_swaps_work_and_the_scheduler_can_read_the_store(box):
    snapshot = box.sh("torpor snapshot create scribe")
    box.sh(f"""torpor exec scribe -- sh -c 'head -c 8M /dev/urandom >big; sha256sum big >sum'
               torpor fork scribe twin; torpor rewind scribe {snapshot}
               torpor exec twin -- sha256sum --check sum; torpor exec scribe -- test ! -e big
               cp -r /usr/share/torpor/examples/tally /root; sed -i 's/"notes: /"Notes: /' /root/tally/main.py
               torpor swap twin "$(torpor code push tally /root/tally)" """)
    assert box.sh("torpor send twin milk --wait") == "Notes: 3, words: 6"
    box.sh("torpor delete twin; torpor store gc; torpor store check")
    assert "cannot be tracked" not in box.sh("journalctl --unit=torpor-node")


def test_an_imported_image_runs_with_its_owners_and_as_its_user(box):
    box.sh("""mkdir -p /root/image/{etc,home/ada}; cd /root/image
              echo ada:x:1000:1000::/home/ada:/bin/sh >etc/passwd; chown 1000:1000 home/ada
              programs='/bin/sh /bin/stat /bin/id'
              cp --parents --dereference $programs $(ldd $programs | grep -o '/lib[^ ]*' | sort -u) .
              torpor image import small /root/image""")
    box.create("small", image="small", run_as="ada", read_only_root=True)
    assert box.inside("small", "id -u; stat -c %u /home/ada; echo x >note")[:2] == (0, "1000\n1000\n")
    assert "Read-only" in box.inside("small", "echo x >/home/ada/note")[2]
    box.sh("torpor delete small")


def test_egress_is_limited_and_a_credential_is_added(box):
    box.put("/root/upstream.py", Path(__file__).with_name("upstream.py").read_bytes())
    box.sh(f"""cd /root; ip address add {UPSTREAM} dev lo
               echo '{UPSTREAM} open.web.test closed.web.test llm.web.test' >>/etc/hosts
               openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=upstream \\
                   -addext 'subjectAltName=DNS:*.web.test' -keyout web.key -out web.crt
               cat web.crt >>/etc/ssl/certs/ca-certificates.crt
               systemd-run python3 /root/upstream.py {UPSTREAM} /root/web.crt /root/web.key
               systemctl restart torpor-node; printf %s {SECRET} | torpor secret set key""")
    until(lambda: box.run("curl --fail https://closed.web.test")[0] == 0, "the upstream")
    until(lambda: box.run("torpor doctor")[0] == 0, "the node")
    box.create("caller", egress=["open.web.test"], credentials=[{"secret": "key", "host": "llm.web.test"}])
    assert "Could not resolve" in box.inside("caller", "curl -sS https://closed.web.test")[2]
    assert "Couldn't connect" in box.inside("caller", f"curl -sSk https://{UPSTREAM}")[2]
    assert box.inside("caller", "curl -sS https://open.web.test")[1] == b"none".hex()
    assert box.inside("caller", "curl -sS https://llm.web.test")[1] == f"Bearer {SECRET}".encode().hex()

    def audited():
        return {(event["verdict"], event["target"].split(":")[0])
                for event in box.rows("audit --runner caller")}

    until(lambda: audited() >= {("deny", "closed.web.test"), ("deny", UPSTREAM), ("allow", "llm.web.test"),
                                ("allow", "/usr/bin/curl")}, "the audit")
    box.sh("torpor delete caller")


def test_memory_processes_disk_and_cpu_are_limited(box):
    runner = box.create("hog", resources={"cpu": 0.5, "memory": "64MiB", "disk": "32MiB", "pids": 20})
    assert box.inside("hog", "dd if=/dev/zero of=/dev/null bs=16M count=1")[0] == 0
    status, _, complaint = box.inside("hog", "exec dd if=/dev/zero of=/dev/null bs=128M count=1")
    assert status == 137 and "out of memory" in complaint
    assert "No space left" in box.inside("hog", "head -c 64M /dev/zero >big")[2]
    assert box.inside("hog", "timeout 1 sh -c 'while :; do :; done'")[0] == 124
    assert "nr_throttled 0" not in box.cgroup_file(runner, "cpu.stat")
    assert box.inside("hog", "for i in $(seq 10); do sleep 1 & done; wait")[0] == 0
    assert "Cannot fork" in box.inside("hog", "for i in $(seq 30); do sleep 600 >&- 2>&- & done")[2]
    assert box.cgroup_file(runner, "cpu.max") == "50000 100000"
    assert box.get("hog")["use"]["out_of_memory_kills"] == 1
    assert box.sh("systemctl show --value --property=TasksMax torpor-sandboxes") == "infinity"
    box.sh(f"torpor delete hog; systemctl is-active {UNITS}")


def test_the_units_take_nothing_from_a_sandbox_and_an_idle_one_freezes(box):
    runner = box.create("plain", idle={"freeze": "2s"}, services=[["sleep", "600"]])
    status, _, complaint = box.inside("plain", """
        cp /bin/true mine; chown 5:5 mine; chmod u+s mine; ./mine; mkfifo pipe
        setpriv --reuid=5 true; chroot / true; script -qc tty /dev/null; ip link
        python3 -c 'import mmap; mmap.mmap(-1, 4096, prot=7)'
        python3 -c 'import socket; socket.create_server(("127.0.0.1", 8080))' """)
    assert status == 0, complaint
    until(lambda: box.cgroup_file(runner, "cgroup.freeze") == "1", "the runner to freeze")
    box.sh("torpor exec plain -- true; torpor delete plain")


def test_an_upgrade_and_a_crash_of_the_agent_leave_sandboxes_running(box):
    box.sh("torpor exec scribe --detach -- sleep 3600")
    runner, daemons = box.get("scribe"), box.main_pids()
    processes = box.cgroup_file(runner, "cgroup.procs")
    box.sh("dpkg --install /root/torpor.deb")
    assert not set(box.main_pids()) & {*daemons, "0"}
    until(lambda: box.run("torpor doctor")[0] == 0, "the new daemons")
    box.sh("systemctl kill --kill-whom=main --signal=KILL torpor-node")
    assert box.sh("torpor send scribe bread --wait") == "notes: 3, words: 6"
    assert box.cgroup_file(runner, "cgroup.procs") == processes and len(processes.split()) > 2
    assert box.get("scribe")["epoch"] == runner["epoch"]
    box.create("later")
    box.sh("torpor delete later")


def test_a_reboot_loses_nothing(box):
    box.sh("torpor exec scribe -- sh -c 'echo last >word'")
    box.reboot()
    until(lambda: box.run("torpor doctor")[0] == 0, "the daemons")
    assert box.sh("torpor send scribe butter --wait") == "notes: 4, words: 7"
    assert box.sh("torpor exec scribe -- cat word") == "last"
    assert box.sh("systemctl --failed --no-legend") == ""


def test_a_purge_ends_everything_and_destroys_nothing(box):
    box.sh("torpor exec scribe -- sh -c 'echo kept >word'; dpkg --purge torpor")
    assert box.sh("grep --no-filename torpor /proc/[0-9]*/comm /proc/mounts || true; losetup") == ""
    box.sh(f"dpkg --install /root/torpor.deb; systemctl enable --now {UNITS}")
    until(lambda: box.run("torpor doctor")[0] == 0, "the daemons")
    assert box.sh("torpor exec scribe -- cat word") == "kept"
    box.sh(f"systemctl stop {UNITS} torpor-sandboxes")


def test_a_local_cluster_works_too(box):
    """Each start of an agent gets a new scope, and a new config ends the old bridge, which held the old."""
    box.sh("""torpor local up --nodes 1
              torpor local kill node-1; echo 'max_runners: 9' >>/var/lib/torpor/local/node-1/config.yaml
              torpor local start node-1; torpor create a; torpor exec a -- true
              torpor local down; torpor local down""")
    until(lambda: not box.sh("systemctl list-units --no-legend 'run-*.scope'"), "the scopes to go")
