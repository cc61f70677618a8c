"""A whole conversation with a stand-in for each provider, and what a server tells of itself."""

import json
from dataclasses import replace

import pytest
from openai.types.chat import CompletionCreateParams
from openai.types.responses import ResponseCreateParams
from pydantic import TypeAdapter

from tests.agent.test_llm import TOOLS, follow_up, settled, user
from tests.support.provider import garbage, say, status
from tests.support.provider_kinds import KINDS, SIGNATURE
from tests.support.provider_talk import converse, make_a_past
from tests.support.replay import assert_replays

CALL = 'def main(args): return getattr(use("agent:llm@v1"), args[0])(*args[1:])'


@pytest.fixture
def llm(daemon):
    return lambda *args: daemon.value(CALL, args=args)


@pytest.fixture(scope="module")
def past(daemon):
    make_a_past(daemon)


@pytest.fixture(scope="module")
def sdk_types():
    return {
        "responses": TypeAdapter(ResponseCreateParams),
        "completions": TypeAdapter(CompletionCreateParams),
    }


def act_as(daemon, provider, name, **fields):
    provider.reset()
    kind = provider.acts_as = KINDS[name]
    row = provider.tier("codegen", kind.provider, model=kind.model, backend=name) | fields
    daemon.put("agent_config", "llm.tier.codegen", {"value": row})


@pytest.mark.parametrize("name", KINDS)
def test_each_provider_carries_a_conversation(daemon, provider, past, sdk_types, name):
    act_as(daemon, provider, name)
    turn = converse(daemon, provider, name)
    assert turn["llm"]["outTokens"] == 10 * len(provider.requests)
    sent = json.dumps(provider.requests[1].body)
    carried = {"gemini": SIGNATURE["google"]["thought_signature"], "openai": "sealed"}
    assert name in ("xai", "vllm") or carried.get(name, "Two at once.") in sent
    for request in provider.requests if name in ("openai", "azure") else ():
        assert settled(sdk_types[request.endpoint].validate_python(request.body)) == request.body


def test_those_conversations_replay(daemon, past):
    assert assert_replays(daemon)


@pytest.mark.parametrize("name", ["azure", "deepseek", "mistral"])
def test_an_unknown_server_teaches_its_rules_once_a_run(daemon, provider, name):
    act_as(daemon, provider, name, backend="generic", model="our-deployment")
    call = {"type": "tool_call", "id": "made_up_0", "name": "run_cell", "args": {}}
    source = """
    def main(args):
        return [use("agent:llm@v1").chat(**args)["stop"] for _ in range(2)]
    """
    args = {"messages": follow_up({"parts": [call]}), "tools": TOOLS}
    assert daemon.value(source, args=args) == ["done", "done"]
    assert len(provider.requests) == len(provider.refused) + 2 > 2
    assert provider.requests[-1].body == provider.requests[-2].body
    provider.refused.clear()


@pytest.mark.parametrize("name", ["deepseek", "gemini", "vllm"])
def test_a_model_keeps_its_makers_rules_behind_a_gateway(daemon, provider, llm, name):
    act_as(daemon, provider, name, backend="generic")
    call = {"type": "tool_call", "id": "made_up_0", "name": "run_cell", "args": {}}
    assert llm("chat", follow_up({"parts": [call]}), "", "codegen", TOOLS)["stop"] == "done"


@pytest.mark.parametrize(
    ("model", "tools", "options", "endpoint"),
    [
        ("gpt-6.2-sol", TOOLS, {}, "responses"),
        ("gpt-5.10", TOOLS, {}, "responses"),
        ("gpt-5.5-pro", None, {}, "responses"),
        ("gpt-5.5", TOOLS, {}, "completions"),
        ("gpt-6.2-sol", None, {}, "completions"),
        ("gpt-6.2-sol", TOOLS, {"reasoning_effort": "none"}, "completions"),
    ],
)
def test_responses_is_chosen_where_it_is_needed(
    llm, tier, provider, model, tools, options, endpoint
):
    name = tier("openai-compat", backend="openai", model=model, options=options)
    llm("chat", [user("hi")], "", name, tools)
    assert [request.endpoint for request in provider.requests] == [endpoint]


def test_a_backend_is_known_by_its_address(daemon, llm):
    known = llm("backends")
    assert known.keys() == KINDS.keys()
    urls = {row["base_url"]: name for name, row in known.items() if row["base_url"]}
    urls |= {
        known["llamacpp"]["base_url"]: "generic",  # any server may have these ports
        known["vllm"]["base_url"]: "generic",
        "https://eu.api.openai.com/v1": "openai",
        "https://ours.openai.azure.com/openai/v1": "azure",
        "https://notapi.openai.com.example.org/v1": "generic",
    }
    source = """
    def main(urls):
        for base_url in urls:
            row = {"provider": "openai-compat", "model": "m", "base_url": base_url}
            effect("config.set", {"key": "llm.tier.trial", "value": row})
            urls[base_url] = use("agent:llm@v1").profile("trial")["backend"]
        return urls
    """
    assert daemon.value(source, args=urls) == urls


@pytest.mark.parametrize(
    ("fields", "priced"),
    [
        ({"model": "deepseek-flash", "backend": "lmstudio"}, False),
        ({"model": "mistral-large-latest"}, False),
        ({"model": "claude-sonnet-5", "backend": "vllm"}, True),  # a gateway on this machine
    ],
    ids=json.dumps,
)
def test_a_local_model_costs_nothing(daemon, tier, fields, priced):
    source = """
    def main(args):
        use("agent:llm@v1").chat(args["messages"], tier=args["tier"])
        return effect("cost.state")["costUsd"]
    """
    args = {"messages": [user("hi")], "tier": tier("openai-compat", **fields)}
    assert bool(daemon.value(source, args=args)) is priced


OVERFLOW = """
def main(args):
    llm = use("agent:llm@v1")
    try:
        return llm.chat([{"role": "user", "parts": [{"type": "text", "text": "word " * 5000}]}],
                        tier=args["tier"])["stop"]
    except llm.ContextOverflow as error:
        return error.window
"""


def test_ollama_is_sent_nothing_that_it_would_cut(daemon, tier, provider):
    args = {"tier": tier("openai-compat", backend="ollama", model="qwen3")}
    assert daemon.value(OVERFLOW, args=args) == 4096
    assert provider.requests == []
    loaded = {"name": "qwen3:latest", "context_length": 32_768}
    provider.pages["/codegen/api/ps"] = {"models": [loaded]}
    assert daemon.value(OVERFLOW, args=args) == "done"


def test_ollamas_own_count_shows_a_window_smaller_than_the_tiers(daemon, tier, provider):
    name = tier("openai-compat", backend="ollama", model="m", traits={"context_window": 32_768})
    provider.pages["/codegen/api/ps"] = {"models": [{"name": "m", "context_length": 8192}]}
    provider.script(say("Whole.", tokens_in=7168), say("From half a prompt.", tokens_in=8192))
    assert [daemon.value(OVERFLOW, args={"tier": name}) for _ in range(2)] == ["done", 8192]


def test_an_ollama_that_nobody_named_is_known_by_its_reply(daemon, tier, provider):
    provider.acts_as = replace(KINDS["ollama"], rules=())
    provider.script(say("From half a prompt.", tokens_in=4096))
    assert daemon.value(OVERFLOW, args={"tier": tier("openai-compat", model="qwen3")}) == 4096


def listing(**fields):
    return {"data": [{"id": "other", "context_length": 7}, {"id": "m", **fields}]}


NATIVE_GEMINI = {"name": "models/m", "inputTokenLimit": 9000, "outputTokenLimit": 500}
LOADED_IN_LM_STUDIO = listing(max_context_length=262_144, loaded_context_length=9000)


@pytest.mark.parametrize(
    ("named", "pages", "found"),
    [
        ("anthropic", {"v1/models": listing(max_input_tokens=9000, max_tokens=500)}, (9000, 500)),
        ("openai", {"v1/models": listing()}, (None, None)),
        ("gemini", {"v1beta/models": {"models": [NATIVE_GEMINI]}}, (9000, 500)),
        ("mistral", {"v1/models": listing(max_context_length=9000)}, (9000, None)),
        (
            "groq",
            {"v1/models": listing(context_window=9000, max_completion_tokens=500)},
            (9000, 500),
        ),
        ("together", {"v1/models": listing(context_length=9000)["data"]}, (9000, None)),
        (
            "openrouter",
            {
                "v1/models": listing(
                    context_length=9000, top_provider={"max_completion_tokens": 500}
                )
            },
            (9000, 500),
        ),
        ("vllm", {"v1/models": listing(owned_by="vllm", max_model_len=9000)}, (9000, None)),
        (
            "llamacpp",
            {
                "v1/models": listing(owned_by="llamacpp", meta={"n_ctx_train": 262_144}),
                "props": {"default_generation_settings": {"n_ctx": 9000}},
            },
            (9000, None),
        ),
        (
            "lmstudio",
            {
                "v1/models": listing(owned_by="organization_owner"),
                "api/v0/models": LOADED_IN_LM_STUDIO,
            },
            (9000, None),
        ),
        (
            "ollama",
            {"v1/models": listing(owned_by="library"), "api/ps": {"models": []}},
            (None, None),
        ),
    ],
)
def test_a_server_tells_its_models_and_their_windows(llm, provider, named, pages, found):
    provider.pages |= {f"/codegen/{path}": page for path, page in pages.items()}
    row = provider.tier("codegen", KINDS[named].provider, model="m")
    if named not in ("vllm", "llamacpp", "lmstudio", "ollama"):
        row["backend"] = named
    assert llm("models", row)[-1]["id"] == "m"
    assert llm("discover", row) == {
        "backend": named,
        "context_window": found[0],
        "max_output": found[1],
    }


@pytest.mark.parametrize("page", [status(403), garbage(), {"hello": "there"}, {"data": 7}])
def test_a_server_that_lists_no_models_tells_nothing(daemon, llm, provider, page):
    provider.pages["/codegen/v1/models"] = page
    row = provider.tier("codegen", "openai-compat")
    assert daemon.run(CALL, args=["models", row])["error"]["type"] in (
        "LlmError",
        "IncompleteReply",
    )
    assert llm("discover", row) == {
        "backend": "generic",
        "context_window": None,
        "max_output": None,
    }
