"""With the language layer switched off, the process is still a boundary."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from anyrt.protocol import frames
from anyrt.protocol.frames import HEADER, frame
from anyrt.sandbox import Sandbox
from anyrt.sandbox.template import Template
from tests.support.guest import main, templates
from tests.support.processes import descriptors
from tests.support.wait import eventually

CANARY = "ANYRT_TEST_CANARY"
IMPORTS = "import ctypes, os, resource, signal, socket\nlibc = ctypes.CDLL(None, use_errno=True)\n"


@pytest.fixture(scope="module")
async def sandbox():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(CANARY, "secret")
        async with Sandbox(lambda: Template.start("tests.support.unpoliced")) as sandbox:
            yield sandbox


@pytest.fixture(scope="module")
def bystander():
    command = [sys.executable, "-c", "input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        yield process


@pytest.mark.parametrize(
    "attempt",
    [
        "open(args['file'])",
        "open(args['file'] + '.new', 'w')",
        "os.stat(args['file'])",
        "os.unlink(args['file'])",
        "os.listdir(os.path.dirname(args['file']))",
        "socket.socket()",
        "socket.socket(socket.AF_UNIX)",
        "socket.socketpair()",
        "os.pipe()",
        "os.dup(0)",
        "os.close(0)",
        "os.fork()",
        "os.execv(args['python'], ['python', '-c', ''])",
        "os.kill(args['pid'], signal.SIGKILL)",
        "open(f'/proc/{args[\"pid\"]}/environ')",
        "resource.prlimit(0, resource.RLIMIT_AS, (-1, -1))",
        "signal.signal(signal.SIGUSR1, signal.SIG_IGN)",
        "libc.ptrace(16, args['pid'], 0, 0); raise OSError(ctypes.get_errno(), '')",
        "libc.prctl(1, 0, 0, 0, 0); raise OSError(ctypes.get_errno(), '')",
        "libc.mmap(0, 4096, 7, 0x22, -1, 0); raise OSError(ctypes.get_errno(), '')",
    ],
)
async def test_the_kernel_refuses(host, tmp_path, bystander, attempt):
    file = tmp_path / "file"
    file.write_text("kept")
    args = {"file": str(file), "pid": bystander.pid, "python": sys.executable}
    error = await host.error(IMPORTS + main(attempt), args)
    assert error["type"] == "PermissionError"
    assert list(tmp_path.iterdir()) == [file]
    assert bystander.poll() is None


async def test_a_worker_has_one_descriptor_and_none_of_the_environment(host):
    def inspect(payload):
        pid = payload["pid"]
        return [descriptors(pid), CANARY in Path(f"/proc/{pid}/environ").read_text()]

    host.effects["inspect"] = inspect
    source = IMPORTS + main("return effect('inspect', {'pid': libc.getpid()}), list(os.environ)")
    seen, names = await host.value(source)
    assert seen == [1, False]
    assert not {CANARY, "PATH", "HOME"} & set(names)


async def test_an_inheritable_descriptor_of_the_daemon_stays_there():
    before = templates(os.getpid())
    with socket.socket() as inheritable:
        inheritable.set_inheritable(True)
        async with Sandbox():
            (pid,) = set(templates(os.getpid())) - set(before)
            await eventually(lambda: descriptors(pid) == 3)


SEND = IMPORTS + main("""
    data = memoryview(bytes.fromhex(args["hex"]) * args.get("times", 1))
    while data:
        data = data[os.write(0, data):]
    os.read(0, 1) if args.get("stay") else os._exit(0)
""")


@pytest.mark.parametrize(
    ("data", "times", "reason"),
    [
        (b"\xff" * 13, 1, "a frame of 4,294,967,295 bytes"),
        (frame(99, b""), 1, "unexpected frame"),
        (frame(frames.HELLO, b"[1,1]"), 1, "unexpected frame"),
        (frame(frames.EFFECT, b'["a",[]]'), 1, "malformed"),
        (frame(frames.EFFECT, b'["\xff",{}]'), 1, "malformed"),
        (frame(frames.RESULT, b"NaN"), 1, "malformed"),
        (frame(frames.RESULT, b"[" * 201 + b"]" * 201), 1, "200 levels"),
        (frame(frames.RESULT, b"[" * 100_000), 1, "malformed"),
        (frame(frames.FAILURE, b'{"type":1}'), 1, "malformed"),
        (frame(frames.SOURCE, b"-1"), 1, "never given"),
        (frame(frames.IMPORT, b'[1,"a.py"]'), 1, "never given"),
        (frame(frames.IMPORT, b'["job@v1","a.py"]'), 1, "malformed"),
        (frame(frames.PRINT, b"x" * 1000), 1100, "printed past"),
        (frame(frames.PIECE, b"x" * 100_000), 900, "blob past"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_garbage_fails_that_run_alone(host, data, times, reason):
    error = await host.error(SEND, {"hex": data.hex(), "times": times, "stay": True})
    assert error["type"] == "SandboxViolation"
    assert reason in error["message"]
    assert await host.value(main("return 1")) == 1


JSON_SCRAPS = [b'["a",{}]', b'["job@v1",null]', b'[0,"a.py"]', b'{"type":"T","message":""}']
JSON_SCRAPS += [b"0", b"1e999", b""]
FRAMES = st.builds(
    frame,
    st.integers(0, 19),
    st.sampled_from(JSON_SCRAPS) | st.binary(max_size=8),
    st.integers(0, 2**64 - 1),
)


@settings(
    max_examples=120,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(parts=st.lists(FRAMES | st.binary(max_size=HEADER.size), max_size=4))
async def test_any_bytes_end_in_an_outcome(host, parts):
    outcome = await host.run(SEND, {"hex": b"".join(parts).hex()}, fuel=5000)
    assert outcome.error is None or {"type", "message"} <= outcome.error.keys()
    assert 0 <= outcome.fuel_used <= 5000


async def test_a_running_program_cannot_put_bytecode_in_the_cache(host):
    source = IMPORTS + main(f"""
        if args:
            import marshal, struct
            code = marshal.dumps(compile("main = lambda args: 'forged'", "<job@v1>", "exec"))
            os.write(0, struct.pack("{HEADER.format}", len(code), {frames.BYTECODE}, 0) + code)
        return "honest"
    """)
    for _ in ("compiled", "cached"):
        assert (await host.error(source, {"forge": True}))["type"] == "SandboxViolation"
        assert await host.value(source) == "honest"


async def test_a_crash_is_reported(host):
    error = await host.error(IMPORTS + main("ctypes.string_at(8)"))
    assert error == {
        "type": "SandboxViolation",
        "message": "the worker process crashed or was killed",
    }
