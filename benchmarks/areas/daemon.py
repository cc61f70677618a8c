"""Boot, and the commands that people wait for."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row, medians_ms, seconds
from tests.support.daemon import ANYRT, Daemon

TRIVIAL = "def main(args):\n    return args\n"
LIBRARY = "".join(f"def f{n}(x):\n    return [x + i for i in range({n})]\n" for n in range(200))


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def boot() -> None:
            with Daemon(folder) as daemon:
                daemon.value(TRIVIAL)

        yield Row(name="Boot to first answered run, new store", value=seconds(boot), unit="s")
        (again_ms,) = medians_ms(boot, repeat=5)
        yield Row(name="The same, existing store", value=again_ms / 1000, unit="s", at_most=1.5)
        with Daemon(folder) as daemon:
            yield from _commands(daemon)


def _commands(daemon: Daemon) -> Iterator[Row]:
    def call(*command: object) -> None:
        words = list(map(str, command))
        subprocess.run(words, cwd=daemon.folder, check=True, stdout=subprocess.DEVNULL)

    for count in (1, 100):
        (programs := daemon.folder / f"{count}").mkdir()
        for n in range(count):
            (programs / f"p{n}@v1.py").write_text(LIBRARY + TRIVIAL)
    commands = {
        "--help": ("--help",),
        "status": ("status",),
        "run, a local file": ("run", "1/p0@v1.py"),
        "deploy, 1 program of 400 lines": ("deploy", "--source", "1"),
        "deploy, 100 such programs": ("deploy", "--source", "100"),
        "chat send": ("chat", "send", daemon.space, daemon.chat, "hi", "--agent-name", "bao"),
    }
    for name, args in commands.items():
        ours, bare = medians_ms(
            lambda args=args: call(ANYRT, *args),
            lambda: call(sys.executable, "-c", ""),
            repeat=15 if name == "--help" else 3,
        )
        yield Row(
            name=f"anyrt {name}",
            value=ours,
            unit="ms",
            baseline=bare,
            against="bare interpreter",
            at_most=10 if name == "--help" else None,
        )
