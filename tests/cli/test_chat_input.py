"""`anyrt chat` uses what it is given, and never waits for nobody."""

import re
import subprocess

import pytest

from tests.support.daemon import ANYRT, Daemon, ok
from tests.support.provider import cell, hang, held, say, status
from tests.support.wait import until


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, module_provider):
    """Under a name that only its flag gives."""
    folder, toml = tmp_path_factory.mktemp("daemon"), module_provider.toml()
    with Daemon(folder, toml, args=("--agent-name", "Ada")) as daemon:
        yield daemon


def shell(daemon, line):
    command = ["sh", "-c", line.replace("anyrt", ANYRT)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, cwd=daemon.folder, text=True, **pipes)


def test_the_model_gets_the_text_and_the_input_however_slow(daemon, provider):
    provider.script(say("42"))
    (daemon.folder / "bank.csv").write_bytes("\ufeffwho;sum\r\nZoë;42\r\n".encode())
    with shell(daemon, '(read go; head bank.csv) | timeout 20 anyrt chat "Total?"') as chat:
        assert "Waiting for the piped input" in chat.stderr.readline()
        assert chat.communicate("go\n")[0] == "42\n"
    assert "Total?\\n\\nwho;sum\\nZoë;42" in str(provider.requests[0].body)


def test_files_go_with_the_message_and_those_of_the_answer_are_saved(daemon, provider):
    def copy(request):
        uris = re.findall(r"attachment file: (\S+)\]", request.texts[-1])
        return cell(f"""
c, home = use("agent:any@v1"), baoSpaceConfig
sizes = [c.file_content(home, uri)["size"] for uri in {uris}]
print(c.attach_file(home, home["chatId"], "..\\\\.sizes.txt", str(sizes))["uri"])""")

    (daemon.folder / "a b.pdf").write_bytes(b"%PDF-1.4")
    for piped, size, saved in [
        ("head -c 5000000 /dev/zero", 5000000, ""),
        (r"printf '\353'", 1, "-2"),
    ]:
        provider.script(
            copy, lambda request: say(re.search(r"any://f/\S+", request.results[-1])[0])
        )
        with shell(daemon, f"{piped} | timeout 60 anyrt chat Sizes? -f 'a b.pdf'") as chat:
            assert f"Saved anyrt-files/_.sizes{saved}.txt" in chat.communicate()[1]
        assert (daemon.folder / f"anyrt-files/_.sizes{saved}.txt").read_text() == f"[8, {size}]"
    assert '"a b.pdf", application/pdf, 8 bytes' in provider.requests[0].text


def test_input_that_is_open_but_silent_is_no_trap_and_late_input_no_secret(daemon, provider):
    provider.script(answer := held(say("Hello.")))
    with shell(daemon, "timeout 20 anyrt chat hi") as chat:
        provider.wait(1)
        chat.stdin.write("late")
        chat.stdin.flush()
        answer.release()
        assert (chat.wait(), chat.stdout.read()) == (1, "Hello.\n")
        assert "has not seen it" in chat.stderr.read()


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("yes | timeout 20 anyrt chat send a b -", "nothing was sent"),
        ("timeout 20 anyrt chat Total --file /proc/self/mem <&-", "cannot read mem"),
        ("timeout 20 anyrt chat --space Work hi <&-", "nobody answers in Work"),
        ("anyrt status --space Work", "the daemon serves bao"),
    ],
)
def test_what_cannot_be_used_is_refused_before_anything_is_posted(daemon, line, says):
    before = daemon.messages(), ok(daemon.store.get("/v1/spaces"))
    with shell(daemon, line) as chat:
        assert says in chat.communicate()[1]
    assert chat.returncode == 1
    assert (daemon.messages(), ok(daemon.store.get("/v1/spaces"))) == before


def test_on_a_shared_store_a_space_that_no_daemon_served_is_refused(daemon, tmp_path):
    ok(daemon.store.post("/v1/spaces", json={"name": "Idle"}))
    line = f"cd {tmp_path}; timeout 20 anyrt chat --addr {daemon.store_url} --space Idle hi"
    with shell(daemon, line) as chat:
        assert "no daemon has served" in chat.communicate()[1]


def test_a_disabled_responder_is_named(daemon):
    ok(daemon.control.post("/triggers/chat-watch/disable"))
    with shell(daemon, "timeout 20 anyrt chat hi") as chat:
        assert "anyrt trigger enable chat-watch" in chat.communicate()[1]
    ok(daemon.control.post("/triggers/chat-watch/enable"))


def test_the_wrap_up_of_a_stopped_run_is_not_the_answer_to_the_next_message(daemon, provider):
    provider.script(working := held(cell("1")), say("Wrapped up."), say("B is done."))
    daemon.say("do A")
    provider.wait(1)
    daemon.say(control={"kind": "break"})
    with shell(daemon, "timeout 20 anyrt chat 'do B' <&-") as chat:
        until(lambda: daemon.messages()[-1].get("text") == "do B")
        daemon.run("def main(args): pass")  # a round trip, in which the daemon hears of both
        working.release()
        assert chat.communicate()[0] == "B is done.\n"
    assert chat.returncode == 0


def test_a_key_request_that_follows_an_error_is_shown(daemon, provider):
    credential = {"ref": "local.key.a", "header": "X-Key", "about": {"hosts": ["api.example.com"]}}
    lacking = cell(f"http.get('https://api.example.com/', credential={credential})")
    provider.script(lacking, status(400, "the model says no"))
    done = daemon.cli("chat", "go")
    assert done.returncode == 1
    assert "the model says no" in done.stdout
    assert "anyrt secret set local.key.a" in done.stderr


def test_the_wait_ends_when_the_daemon_does(daemon, provider):
    provider.script(hang())
    with shell(daemon, "timeout 20 anyrt chat hi") as chat:
        chat.stdin.close()
        provider.wait(1)
        daemon.process.kill()
        assert "no answer came: no daemon is serving" in chat.stderr.read()
    assert chat.returncode == 1
