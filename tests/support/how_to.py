"""Follow a page of docs/how-to/ as its reader would, starting in an empty folder.

The line that opens a fenced block says what is done with it:

    python title=PATH  Saved as PATH, which the paragraph above must name. Any language will do.
    sh                 Run with bash, and must succeed. Variables and `cd` last to the page's end.
    sh fails           The same, but it must fail.
    sh retry           Repeated until it prints what the page shows: for work in the background.
    sh background      Left running, as in a terminal of its own, once it has printed what the
                       page shows. The same command again stops the first, so it is a restart.
    text, json         What the `sh` block above prints, on standard output and error together.
                       `...` stands for any text, and the amount of white space does not matter.

Any other block is an error, so a page cannot hold an example that is never run. Each port that a
page writes as `127.0.0.1:PORT` is replaced by a free one, as are the daemon's two.
"""

import os
import re
import signal
import socket
import subprocess
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

from tests.support.daemon import ANYRT
from tests.support.wait import until

CONTROL_PORT, STORE_PORT = "7010", "7001"


@dataclass
class Step:
    line: int
    action: str  # "save", or the words that open an `sh` block
    text: str
    path: str = ""
    shown: str | None = None

    def shows(self, printed):
        if self.shown is None:
            return True
        pieces = "".join(self.shown.split()).split("...")
        return bool(re.fullmatch(".*".join(map(re.escape, pieces)), "".join(printed.split())))

    def report(self, printed):
        return f"line {self.line}:\n{self.text}\nprinted:\n{printed}\nthe page shows:\n{self.shown}"


def read_steps(page):
    steps, paragraph = [], ""
    for token in MarkdownIt().parse(page):
        if token.type == "inline":
            paragraph = token.content
        if token.type not in ("fence", "code_block"):
            continue
        line = token.map[0] + 1
        if path := token.info.partition(" title=")[2]:
            assert f"`{path}`" in paragraph, f"line {line}: tell the reader to save `{path}`"
            steps.append(Step(line, "save", token.content, path))
        elif token.info in ("sh", "sh fails", "sh retry", "sh background"):
            steps.append(Step(line, token.info, token.content))
        else:
            assert token.info in ("text", "json"), f"line {line}: this block would not be run"
            assert steps[-1].action != "save", f"line {line}: no command prints this"
            assert steps[-1].shown is None, f"line {line}: no command prints this"
            steps[-1].shown = token.content
    return steps


def with_free_ports(page):
    named = {CONTROL_PORT, STORE_PORT, *re.findall(r"127\.0\.0\.1:(\d+)", page)}
    with ExitStack() as stack:
        sockets = {
            port: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for port in named
        }
        free = {port: str(held.getsockname()[1]) for port, held in sockets.items()}
    flags = f" --control-port {CONTROL_PORT} --store-port {STORE_PORT}"
    page = re.sub(r"^anyrt serve\b", rf"\g<0>{flags}", page, flags=re.MULTILINE)
    return re.sub(r"\b\d+\b", lambda number: free.get(number[0], number[0]), page)


class Reader:
    """The reader's terminals. They work in `root / "project"`; our own files stay in `root`."""

    def __init__(self, root):
        self._root = root
        self._background = {}
        (root / "project").mkdir()
        path = f"{Path(ANYRT).parent}:{os.environ['PATH']}"
        self._env = os.environ | {"PATH": path, "PWD": str(root / "project")}

    def follow(self, page):
        try:
            for step in read_steps(with_free_ports(page)):
                self._take(step)
        finally:
            for process in self._background.values():
                _stop(process, signal.SIGKILL)

    def _take(self, step):
        match step.action:
            case "save":
                file = Path(self._env["PWD"], step.path)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(step.text)
            case "sh background":
                self._start(step)
            case "sh retry":
                _wait(step, lambda: self._run(step).stdout)
            case _:
                done = self._run(step)
                failed = done.returncode != 0
                assert failed == (step.action == "sh fails"), step.report(done.stdout)
                assert step.shows(done.stdout), step.report(done.stdout)

    def _run(self, step):
        variables = self._root / "variables"
        script = f"trap 'env -0 > {variables}' EXIT\n{step.text}"
        done = subprocess.run(**self._bash(script), stdout=subprocess.PIPE, text=True)
        self._env = dict(pair.split("=", 1) for pair in variables.read_text().split("\0")[:-1])
        return done

    def _start(self, step):
        assert step.shown, f"line {step.line}: show what this prints once it is ready"
        if earlier := self._background.pop(step.text, None):
            _stop(earlier, signal.SIGINT)
        log = self._root / f"line{step.line}.log"
        with log.open("w") as file:
            self._background[step.text] = subprocess.Popen(
                **self._bash(step.text), stdout=file, start_new_session=True
            )
        _wait(step, log.read_text)

    def _bash(self, script):
        return {
            "args": ["bash", "-aeuo", "pipefail", "-c", script],
            "cwd": self._env["PWD"],
            "env": self._env,
            "stdin": subprocess.DEVNULL,
            "stderr": subprocess.STDOUT,
        }


def _wait(step, read):
    try:
        until(lambda: step.shows(read()))
    except AssertionError:
        raise AssertionError(step.report(read())) from None


def _stop(process, signal_number):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal_number)
    process.wait()
