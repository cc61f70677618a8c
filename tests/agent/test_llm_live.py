"""Opt-in: init, doctor, llm@v1, the loop and rollup against a real server. See docs/models.md."""

import os
import tomllib

import httpx2
import pytest

from tests.support.daemon import Daemon, cli, write_settings
from tests.support.provider import status
from tests.support.provider_talk import converse, make_a_past
from tests.support.wait import until

URL = os.environ.get("ANYRT_TEST_LLM_URL", "")
MODEL = os.environ.get("ANYRT_TEST_LLM_MODEL")  # needed if the server has several
WINDOW = int(os.environ.get("ANYRT_TEST_LLM_WINDOW", "4096"))  # that the server was started with
TIER = "llm.tier.codegen"

pytestmark = [
    pytest.mark.skipif(not URL, reason="set ANYRT_TEST_LLM_URL to a local model server"),
    pytest.mark.timeout(1800),
]

CHAT = """
def main(args):
    llm = use("agent:llm@v1")
    tools = [use("agent:toolcaller@v1").RUN_CELL] if args.pop("tools", False) else None
    try:
        return llm.chat(tools=tools, **args)
    except llm.ContextOverflow:
        return "overflow"
"""


def said(text, role="user"):
    return {"role": role, "parts": [{"type": "text", "text": text}]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, module_provider):
    folder = tmp_path_factory.mktemp("live")
    write_settings(folder, f'http.allow = ["{module_provider.host}"]')
    model = ("--model", MODEL) if MODEL else ()
    done = cli("init", "--provider", "local", "--base-url", URL, *model, folder=folder)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module")
def row(folder):
    return tomllib.loads((folder / "anybao.toml").read_text())["config"][TIER]


@pytest.fixture(scope="module")
def daemon(folder):
    with Daemon(folder, (folder / "anybao.toml").read_text()) as daemon:
        daemon.control.timeout = 1500
        yield daemon


@pytest.fixture(autouse=True)
def change_tier(daemon, row):
    """Each test starts with the tier that init wrote, made repeatable and brief.

    A tiny model calls tools by chance, so the mode that init chose for them is not kept.
    """

    def change(**fields):
        traits = row.get("traits", {}) | {"max_output": 200, "tool_mode": "native"}
        value = row | {"options": {"temperature": 0}, "traits": traits} | fields
        daemon.put("agent_config", TIER, {"value": value})

    change()
    return change


def test_init_and_doctor_learn_the_window(daemon, row):
    assert row["traits"]["context_window"] == WINDOW
    report = daemon.cli("doctor")
    assert report.returncode == 0, report.stdout
    assert f"its window is {WINDOW:,} tokens" in report.stdout


@pytest.mark.parametrize("stream", [False, True])
def test_it_answers_and_counts_tokens(daemon, change_tier, stream):
    change_tier(stream=stream)
    args = {"messages": [said("What is the capital of France?")]}
    reply = daemon.value(CHAT, args=args | {"max_tokens": 40})
    assert "Paris" in reply["parts"][-1]["text"]
    assert reply["usage"]["out"] > 0
    assert reply["usage"]["in"] + reply["usage"]["cacheRead"] > 5
    assert daemon.value(CHAT, args=args | {"max_tokens": 2})["stop"] == "length"


@pytest.mark.parametrize("stream", [False, True])
def test_its_tool_call_is_read(daemon, change_tier, stream):
    change_tier(stream=stream)
    messages = []
    for number, code in enumerate(["2 + 3", "9 - 4"]):  # examples, which a tiny model needs
        call = {"type": "tool_call", "id": f"c{number}", "name": "run_cell", "args": {"code": code}}
        result = {"type": "tool_result", "call_id": call["id"], "content": "5"}
        messages += [said(code), {"role": "assistant", "parts": [call]}]
        messages += [{"role": "user", "parts": [result]}, said("It is 5.", "assistant")]
    reply = daemon.value(CHAT, args={"messages": [*messages, said("6 * 7")], "tools": True})
    assert reply["stop"] == "tool", reply
    assert "6 * 7" in reply["parts"][-1]["args"]["code"]


def test_a_prompt_past_the_window_is_recognised(daemon):
    assert daemon.value(CHAT, args={"messages": [said("one two " * WINDOW)]}) == "overflow"


def test_a_conversation_ends_with_an_answer(daemon):
    daemon.say("What is the capital of France?")
    (turn,) = until(lambda: daemon.records("agent_turns"), 900)
    assert turn["llm"]["stopReason"] in ("done", "wrapup"), turn["replies"]


def test_the_server_takes_every_kind_of_turn(daemon, provider, change_tier, monkeypatch):
    """A script says what comes next, since a tiny model cannot. Each request goes to both."""
    scripted, sizes = provider.answer, []

    def answer_once_accepted(request):
        body = request.body | {"max_tokens": 1, "stream": False, "stream_options": None}
        reply = httpx2.post(f"{URL}/chat/completions", json=body, timeout=900, trust_env=False)
        if reply.status_code != 200:
            return status(400, reply.text)
        sizes.append(reply.json()["usage"]["prompt_tokens"])
        return scripted(request)

    change_tier(base_url=f"http://{provider.host}/codegen/v1")
    make_a_past(daemon)
    monkeypatch.setattr(provider, "answer", answer_once_accepted)
    converse(daemon, provider, "a real server")
    assert len(sizes) >= 3
    assert sizes == sorted(set(sizes)) and sizes[-1] < WINDOW  # the server dropped none of it


def test_rollup_gets_through_turns_that_exceed_the_window(daemon):
    source = """
    def main(args):
        c = use("agent:any@v1")
        room = c.create_space("room")["id"]
        where = {"space": room, "chatId": c.general_chat(room)}
        for day in range(10):
            turn = {"userText": f"How was day {day}?", "replies": [args["reply"]]}
            c.append_turn(*where.values(), turn)
        return [use("agent:rollup@v1").main(where) for _ in range(3)]
    """
    results = daemon.value(source, args={"reply": "We walked along the coast. " * (WINDOW // 55)})
    assert sum(result["created"] for result in results) == 1, results
    assert all("cut off" in result.get("error", "cut off") for result in results)
