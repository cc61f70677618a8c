"""The systemd units. No manager runs here, so what can be is checked without one."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.daemon import ANYRT
from tests.support.wait import until

UNITS = Path(__file__).parents[2] / "packaging/systemd"

pytestmark = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")

# What systemd.exec(5) says that the unit's filters do, loaded as the daemon's interpreter starts.
CONFINE = """
import ctypes.util, errno, mmap, socket
import pyseccomp as seccomp

def load(default, rules):
    loaded = seccomp.SyscallFilter(default)
    for rule in rules:
        loaded.add_rule(*rule)
    loaded.load()

refuse = seccomp.ERRNO(errno.EPERM)
kept = [getattr(socket, name) for name in {families}]
families = [seccomp.Arg(0, seccomp.EQ, family) for family in range(46) if family not in kept]
load(seccomp.ALLOW, [(seccomp.ERRNO(errno.EAFNOSUPPORT), "socket", arg) for arg in families])
both, run = mmap.PROT_EXEC | mmap.PROT_WRITE, mmap.PROT_EXEC
load(seccomp.ALLOW, [
    (refuse, "mmap", seccomp.Arg(2, seccomp.MASKED_EQ, both, both)),
    (refuse, "mprotect", seccomp.Arg(2, seccomp.MASKED_EQ, run, run)),
])
known = [name for name in {calls} if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0]
load(refuse, [(seccomp.ALLOW, name) for name in known])
"""


def analyze(*arguments, **options):
    command = ["systemd-analyze", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def setting(name):
    lines = (UNITS / "system/anyrt.service").read_text().splitlines()
    return [line.partition("=")[2] for line in lines if line.startswith(f"{name}=")]


def system_calls(names):
    groups = [name for name in names if name.startswith("@")]
    listed = analyze("syscall-filter", *groups).stdout.splitlines() if groups else []
    members = [line.strip() for line in listed if line.startswith(" ") and "#" not in line]
    return (set(names) - set(groups)) | (system_calls(members) if members else set())


@pytest.mark.parametrize(
    ("manager", "program"),
    [("system", "/opt/anyrt/bin/anyrt"), ("user", "%h/anyrt/.venv/bin/anyrt")],
)
def test_the_units_pass_verify(manager, program, tmp_path):
    unit = tmp_path / "anyrt.service"
    unit.write_text((UNITS / manager / unit.name).read_text().replace(program, ANYRT))
    env = os.environ | {"XDG_RUNTIME_DIR": str(tmp_path)}
    done = analyze("verify", f"--{manager}", unit, env=env)
    assert (done.returncode, unit.name in done.stderr) == (0, False), done.stderr


def test_the_daemon_works_under_the_system_units_filters(start_daemon, tmp_path):
    allowed, denied = setting("SystemCallFilter")
    calls = system_calls(allowed.split()) - system_calls(denied.removeprefix("~").split())
    families = setting("RestrictAddressFamilies")[0].split()
    (tmp_path / "sitecustomize.py").write_text(CONFINE.format(calls=calls, families=families))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(address := str(tmp_path / "notify"))
        manager.settimeout(60)
        env = {"PYTHONPATH": str(tmp_path), "NOTIFY_SOCKET": address, "WATCHDOG_USEC": "30000000"}
        daemon = start_daemon(env=env)
        status = Path(f"/proc/{daemon.process.pid}/status").read_text()
        assert "Seccomp:\t2" in status
        assert "sitecustomize" not in daemon.log
        assert daemon.value("def main(args): return 6 * 7") == 42
        hog = daemon.run("def main(args): return len(bytes(2**29))", limits={"memoryMb": 64})
        assert hog["error"]["type"] == "MemoryLimit"
        assert daemon.stop() == 0
        said = set()
        until(lambda: said.update(manager.recv(4096).split()) or b"STOPPING=1" in said)
        assert {b"READY=1", b"WATCHDOG=1"} <= said
