"""Questions, signals and children on the command line."""

import json
import os
import pty
import select
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.daemon import ANYRT, cli
from tests.support.provider import cell, held, say
from tests.support.wait import until
from tests.support.waiting import Api, program

ASK = cell('use("agent:runs@v1").ask("Send it?", ["yes", "no"])')


@pytest.fixture(scope="module")
def daemon_toml(module_provider):
    """With that timeout, a conversation that waits is parked after a second."""
    return "limits.timeoutS = 4\n" + module_provider.toml()


class Terminal:
    def __init__(self, descriptor):
        self._descriptor, self._seen = descriptor, b""

    def expect(self, text):
        while text.encode() not in self._seen:
            ready = select.select([self._descriptor], [], [], 60)[0]
            assert ready, f"no {text!r} in {self._seen!r}"
            self._seen += os.read(self._descriptor, 65536)
        self._seen = self._seen.partition(text.encode())[2]

    def enter(self, prompt, text):
        self.expect(f"{prompt} ›")
        self.type(f"{text}\r")
        self.expect("\x1b[?2004l")  # the prompt has let go of the terminal

    def type(self, text):
        os.write(self._descriptor, text.encode())


@contextmanager
def on_terminal(folder, *args):
    near, far = pty.openpty()
    env = {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), far)
    with subprocess.Popen(["setsid", "--ctty", ANYRT, *args], cwd=folder, env=env, **streams) as it:
        os.close(far)
        try:
            yield Terminal(near)
            assert it.wait(60) == 0
        finally:
            it.kill()
            os.close(near)


def test_answer_and_signal(daemon):
    api = Api(daemon)
    run_id = api.begin('return runs.ask("Name?\\nChoices: \\x1b[2J"), runs.wait("go")')
    question = api.asked(run_id)
    assert "\n    Name?\n    Choices: \\x1b[2J\n" in daemon.cli("answer").stdout
    assert daemon.cli("answer", question.id, input="Ada L.\n").returncode == 0
    until(lambda: getattr(api.parked(run_id).waiting_for, "name", None) == "go")
    assert "for the signal 'go'" in daemon.cli("status").stdout
    assert daemon.cli("signal", run_id, "go", '{"n": 1}').returncode == 0
    assert api.value(run_id) == ["Ada L.", {"n": 1}]


def test_a_piped_chat_says_how_to_answer_and_prints_only_the_end(daemon, provider):
    provider.script(ASK, say("That is no answer."), say("Sent."))
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([ANYRT, "chat", "go"], cwd=daemon.folder, text=True, **pipes) as chat:
        line = next(line for line in chat.stderr if "anyrt answer" in line)
        (question,) = Api(daemon).questions()
        assert question.id in line
        assert daemon.cli("chat", "yes").stdout == "That is no answer.\n"
        Api(daemon).answer(question.id, "yes")
        assert (chat.communicate()[0], chat.returncode) == ("Sent.\n", 0)


def test_a_question_has_its_own_prompt_in_the_chat(daemon, provider):
    provider.script(asking := held(ASK), say("Kept."))
    with on_terminal(daemon.folder, "chat") as terminal:
        terminal.enter("you", "send it")
        provider.wait(1)
        terminal.type("yes\r")  # before there is a question
        asking.release()
        terminal.expect("Choices: yes | no")
        terminal.enter("answer", "maybe")
        terminal.expect("must be one of")
        terminal.enter("answer", "")
        terminal.expect("It stays open")
        terminal.enter("you", "/answer")
        terminal.enter("answer", "NO")
        terminal.expect("Kept.")
        terminal.expect("you ›")
        terminal.type("\x04")
    assert "'no'" in str(provider.requests[-1].body)
    assert [m["text"] for m in daemon.messages() if "agent" not in m][-1] == "send it"


def test_run_makes_children_and_asks(tmp_path):
    body = """
        if args:
            time.sleep(0.01)
            return runs.ask("Go?", ["Yes", "No"]) if args == "ask" else 2 * args
        return runs.ask("Name?"), [each["value"] for each in runs.map("job@v1", [1, "ask", 3])]
    """
    (tmp_path / "job@v1.py").write_text(program(body))
    done = cli("run", "job@v1.py", folder=tmp_path, input="Ada\nyes\n")
    assert json.loads(done.stdout)["value"] == ["Ada", [2, "Yes", 6]]
    with on_terminal(tmp_path, "run", "job@v1.py", "--args", '"ask"') as terminal:
        terminal.enter("answer", "no")
        terminal.expect('"value":"No"')


@pytest.mark.parametrize(
    ("body", "advice"),
    [('runs.ask("Go?")', "pipe in a line"), ('runs.wait("go")', "nothing can send")],
)
def test_run_does_not_wait_for_what_cannot_come(tmp_path, body, advice):
    (tmp_path / "job.py").write_text(program(body))
    done = cli("run", "job.py", folder=tmp_path)
    assert done.returncode == 1
    assert advice in json.loads(done.stdout)["error"]["message"]
