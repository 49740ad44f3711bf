"""A Debian host in QEMU, with no network device, driven through QEMU's guest agent."""
import base64
import contextlib
import itertools
import json
import socket
import subprocess
import time

from harness import ROOT

DISK = ROOT / "build/stock-host"
# Nothing is timed by it. Every instruction of the guest is emulated.
PATIENCE_S = 900


def until(condition, what):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting for {what}"
        time.sleep(0.25)
    return value


class Guest:
    def __init__(self, folder):
        self.channel, self.console = folder / "agent.sock", folder / "console.log"
        self.numbers = itertools.count(1)

    @contextlib.contextmanager
    def running(self):
        """What the guest writes goes to a temporary file, so every run starts from the same disk."""
        qemu = subprocess.Popen([
            "qemu-system-x86_64", "-nodefaults", "-accel", "tcg", "-smp", "1", "-m", "3G",
            # Its clock counts instructions, so no timeout in it depends on how fast or busy this machine is.
            "-icount", "shift=0", "-rtc", "clock=vm",
            "-nic", "none", "-display", "none", "-serial", f"file:{self.console}",
            "-kernel", DISK / "kernel", "-initrd", DISK / "initrd",
            "-append", "root=/dev/vda rw console=ttyS0 quiet",
            "-drive", f"file={DISK / 'disk.img'},format=raw,if=virtio,snapshot=on",
            "-device", "virtio-rng", "-device", "virtio-serial",
            "-chardev", f"socket,id=agent,path={self.channel},server=on,wait=off",
            "-device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0"], stdin=subprocess.DEVNULL)
        try:
            until(lambda: self.channel.exists() or qemu.poll() is not None, "QEMU")
            assert qemu.poll() is None, "QEMU has exited"
            self.await_boot()
            yield self
        finally:
            qemu.kill()
            qemu.wait()

    def call(self, command, timeout_s=PATIENCE_S, **arguments):
        number = next(self.numbers)
        with socket.socket(socket.AF_UNIX) as channel, channel.makefile("rb") as answers:
            channel.settimeout(timeout_s)
            channel.connect(str(self.channel))
            channel.sendall(json.dumps({"execute": command, "arguments": arguments, "id": number}).encode())
            while (answer := json.loads(answers.readline())).get("id") != number:
                pass
        assert "error" not in answer, answer
        return answer["return"]

    def answers(self):
        with contextlib.suppress(TimeoutError):
            return self.call("guest-ping", timeout_s=2) == {}

    def await_boot(self):
        until(self.answers, f"the guest's agent; see {self.console}")
        self.run("systemctl is-system-running --wait")

    def reboot(self):
        before = self.sh("cat /proc/sys/kernel/random/boot_id")
        self.sh("systemd-run --on-active=1s --timer-property=AccuracySec=1ms systemctl reboot")
        until(lambda: not self.answers() and "reboot: Restarting" in self.console.read_text(), "the shutdown")
        self.await_boot()
        assert self.sh("cat /proc/sys/kernel/random/boot_id") != before

    def run(self, script, stdin=b""):
        """The status, stdout and stderr of a bash script."""
        job = self.call("guest-exec", path="/bin/bash", arg=["-eo", "pipefail", "-c", script],
                        env=["PATH=/usr/sbin:/usr/bin", "HOME=/root"],
                        **{"input-data": base64.b64encode(stdin or b"\n").decode(), "capture-output": True})
        end = until(lambda: (status := self.call("guest-exec-status", **job))["exited"] and status, script)
        return end.get("exitcode", -1), *(base64.b64decode(end.get(key, "")).decode(errors="replace")
                                          for key in ("out-data", "err-data"))

    def sh(self, script, stdin=b""):
        status, out, err = self.run(script, stdin)
        assert status == 0, f"{script}\n{out}{err}"
        return out.removesuffix("\n")

    def put(self, path, content):
        self.sh(f"cat >{path}", content)
