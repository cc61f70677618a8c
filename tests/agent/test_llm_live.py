"""Opt-in: llm@v1 and the loop against a real OpenAI-compatible server. See docs/models.md."""

import os
from urllib.parse import urlsplit

import pytest

URL = os.environ.get("ANYRT_TEST_LLM_URL", "")
MODEL = os.environ.get("ANYRT_TEST_LLM_MODEL", "SmolLM2-135M-Instruct")

pytestmark = [
    pytest.mark.skipif(not URL, reason="set ANYRT_TEST_LLM_URL to a local model server"),
    pytest.mark.timeout(900),
]

ASK = """
def main(args):
    llm = use("agent:llm@v1")
    message = {"role": "user", "parts": [{"type": "text", "text": args["text"]}]}
    try:
        return llm.chat([message], tier=args["tier"], max_tokens=args["max_tokens"])
    except llm.ContextOverflow:
        return "overflow"
"""


@pytest.fixture(scope="module")
def daemon_toml():
    row = (
        f'provider = "openai-compat", backend = "llamacpp", model = "{MODEL}", base_url = "{URL}", '
        "options = { temperature = 0 }, traits = { max_output = 48 }"
    )
    return f"""
    http.allow = ["{urlsplit(URL).netloc}"]
    [config]
    "llm.tier.codegen" = {{ {row} }}
    "llm.tier.streamed" = {{ {row}, stream = true }}
    """


@pytest.mark.parametrize("name", ["codegen", "streamed"])
def test_it_answers_and_counts_tokens(daemon, name):
    args = {"text": "What is the capital of France?", "tier": name}
    reply = daemon.value(ASK, args=args | {"max_tokens": 40})
    assert "Paris" in reply["parts"][-1]["text"]
    assert reply["usage"]["out"] > 0
    assert reply["usage"]["in"] + reply["usage"]["cacheRead"] > 5
    assert daemon.value(ASK, args=args | {"max_tokens": 2})["stop"] == "length"


def test_a_prompt_past_the_window_is_recognised(daemon):
    args = {"text": "one two three " * 100_000, "tier": "codegen", "max_tokens": 2}
    assert daemon.value(ASK, args=args) == "overflow"


def test_a_conversation_ends_with_an_answer(daemon):
    answer = daemon.ask("What is the capital of France?")
    assert "outcome" not in answer["agent"], answer["text"]
