"""Stand-ins for real providers: what each refuses, and how its replies differ from OpenAI's.

The fields are those of the providers' SDK types; the rules come from their documents and from
public reports of their errors. Nothing here is read from the library under test.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from tests.support import provider_wire as wire

SIGNATURE = {"google": {"thought_signature": "c2lnbmVk"}}


def turns(request, role):
    return [turn for turn in request.body.get("messages", []) if turn["role"] == role]


def only_fields(*, body, assistant, calls=()):
    """A server that refuses the fields that its schema lacks."""

    def rule(request):
        extra = request.body.keys() - {"model", "messages", "tools", "stream", *body}
        for turn in turns(request, "assistant"):
            extra |= turn.keys() - {"role", "content", "tool_calls", *assistant}
            for call in turn.get("tool_calls", []):
                extra |= call.keys() - {"id", "type", "function", *calls}
        return extra and f"Extra inputs are not permitted: {sorted(extra)}"

    return rule


def ids_like(pattern, message):
    def rule(request):
        ids = [block[2] for block in wire.blocks(request.body) if block[2]]
        return not all(re.fullmatch(pattern, each) for each in ids) and message

    return rule


def openai_reasoning_model(request):
    body = request.body
    if request.endpoint == "completions":
        if "max_tokens" in body:
            return "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
        refused = "tools" in body and body.get("reasoning_effort") != "none"
        return refused and "Function tools are not supported here. Please use /v1/responses."
    if body["max_output_tokens"] < 16:
        return "Invalid 'max_output_tokens': integer below minimum value."
    for item, following in pairwise([*body["input"], {"role": "user"}]):
        if "id" in item and item.get("encrypted_content") != "sealed":
            return "Item not found. Items are not persisted when `store` is set to false."
        if item.get("type") == "reasoning" and following.get("role") == "user":
            return "Item of type 'reasoning' was provided without its required following item."
    return body["store"] and "This organization keeps no data."


def anthropic_signatures(request):
    blocks = [block for turn in turns(request, "assistant") for block in turn["content"]]
    if any(block["type"] == "thinking" and block["signature"] != "signed" for block in blocks):
        return "Invalid `signature` in `thinking` block"
    return json.dumps(request.body).count('"cache_control"') > 4 and "At most 4 cache_control"


def gemini_signatures(request):
    firsts = [turn["tool_calls"][0] for turn in turns(request, "assistant") if "tool_calls" in turn]
    unsigned = any("extra_content" not in call for call in firsts)
    return unsigned and "Function call is missing a thought_signature in functionCall parts."


def deepseek_reasoning(request):
    missing = any("reasoning_content" not in turn for turn in turns(request, "assistant"))
    message = "The `reasoning_content` in the thinking mode must be passed back to the API."
    return "tools" in request.body and missing and message


def alternating_roles(request):
    roles = [turn["role"] for turn in request.body["messages"]]
    wrong = {("tool", "user"), ("user", "user"), ("assistant", "assistant")} & {*pairwise(roles)}
    return wrong and "Unexpected role '{1}' after role '{0}'".format(*min(wrong))


def no_empty_content(request):
    empty = any(not (t["content"] or t.get("tool_calls")) for t in request.body["messages"])
    return empty and "An empty message was provided. Every message needs a content element."


def within_4096_tokens(request):
    size = len((request.system + request.text + json.dumps(request.body.get("tools"))).encode())
    return size / 4 > 4096 and "The prompt is greater than the context length"


def message_of(body):
    return body["choices"][0]["message"]


def plain(body):
    pass


def with_reasoning_field(body):
    if thought := message_of(body).pop("reasoning_content", None):
        message_of(body)["reasoning"] = thought


def thinking_only_in_total(body):
    message_of(body).pop("reasoning_content", None)
    body["usage"]["completion_tokens"] = 1


def gemini(body):
    thinking_only_in_total(body)
    for call in message_of(body).get("tool_calls", [])[:1]:
        call["extra_content"] = SIGNATURE
    if body["choices"][0]["finish_reason"] == "tool_calls":
        body["choices"][0]["finish_reason"] = "stop"


def mistral(body):
    message = message_of(body)
    if thought := message.pop("reasoning_content", None):
        thinking = {"type": "thinking", "thinking": [{"type": "text", "text": thought}]}
        message["content"] = [thinking, {"type": "text", "text": message["content"] or ""}]
    for call in message.get("tool_calls", []):
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])


def number_calls(body):
    for index, call in enumerate(message_of(body).get("tool_calls", [])):
        call["index"] = index


def together(body):
    with_reasoning_field(body)
    number_calls(body)
    body["prompt"] = []
    if body["choices"][0]["finish_reason"] == "stop":
        body["choices"][0]["finish_reason"] = "eos"


def openrouter(body):
    with_reasoning_field(body)
    body["system_fingerprint"] = None
    number_calls(body)
    if thought := message_of(body).get("reasoning"):
        detail = {"type": "reasoning.text", "text": thought, "signature": "signed", "index": 0}
        message_of(body)["reasoning_details"] = [detail]


def ollama(body):
    with_reasoning_field(body)
    body["system_fingerprint"] = "fp_ollama"


def thinking_in_text(body):
    """As from a server with no reasoning parser, whose template opens the tag."""
    message = message_of(body)
    if thought := message.pop("reasoning_content", None):
        message["content"] = f"{thought}</think>{message['content'] or ''}"


def one_chunk(body):
    """The whole message at once."""
    (choice,) = body["choices"]
    streamed = {"index": 0, "delta": choice["message"], "finish_reason": choice["finish_reason"]}
    return [body | {"object": "chat.completion.chunk", "choices": [streamed]}]


def groq_events(body):
    *events, last, _ = wire.openai_events(body)
    times = dict.fromkeys(("completion_time", "prompt_time", "queue_time", "total_time"), 0.1)
    return [*events, last | {"x_groq": {"usage": body["usage"] | times}}]


@dataclass(frozen=True)
class Kind:
    model: str
    rules: tuple = ()
    restyle: Callable = plain  # changes a chat completion in place
    events: Callable = wire.openai_events
    id_format: str = "call_{}"
    provider: str = "openai-compat"

    def fault(self, request):
        return next(filter(None, (rule(request) for rule in self.rules)), None)


OPENAI_RULES = (openai_reasoning_model, ids_like(".{1,40}", "tool_calls[0].id: string too long"))
MISTRAL_IDS = ids_like("[A-Za-z0-9]{9}", "Tool call id must be a-z, A-Z, 0-9, with a length of 9.")
ANTHROPIC_IDS = ids_like("[A-Za-z0-9_-]+", "tool_use.id: String should match pattern")
KINDS = {
    "anthropic": Kind(
        "claude-sonnet-5",
        (anthropic_signatures, ANTHROPIC_IDS),
        id_format="toolu_{}",
        provider="anthropic",
    ),
    "openai": Kind("gpt-6.2-sol", OPENAI_RULES),
    "azure": Kind("gpt-5.6-terra", OPENAI_RULES),
    "gemini": Kind(
        "gemini-3.8-flash",
        (gemini_signatures, no_empty_content),
        gemini,
        one_chunk,
        "function-call-{}",
    ),
    "deepseek": Kind("deepseek-flash", (deepseek_reasoning,), id_format="call_00_{}"),
    "mistral": Kind(
        "mistral-large-latest",
        (MISTRAL_IDS, alternating_roles, only_fields(body=["max_tokens"], assistant=[])),
        mistral,
        one_chunk,
        "D68{:06d}",
    ),
    "xai": Kind("grok-4.7", (no_empty_content,), thinking_only_in_total),
    "groq": Kind(
        "openai/gpt-oss-120b",
        (only_fields(body=["max_completion_tokens"], assistant=["reasoning"]),),
        with_reasoning_field,
        groq_events,
        "fc_{}",
    ),
    "together": Kind(
        "moonshotai/Kimi-K3",
        (only_fields(body=["max_tokens"], assistant=["reasoning"], calls=["index"]),),
        together,
        one_chunk,
        "functions.run_cell:{}",
    ),
    "openrouter": Kind("anthropic/claude-sonnet-5", (ANTHROPIC_IDS,), openrouter, one_chunk),
    # Ollama would cut such a prompt and answer. The refusal makes that visible.
    "ollama": Kind("qwen3", (within_4096_tokens,), ollama),
    "lmstudio": Kind("qwen/qwen3-8b", (within_4096_tokens,), id_format="{:09d}"),
    "llamacpp": Kind("model.gguf", (alternating_roles,), id_format="{:032d}"),
    "vllm": Kind(
        "mistralai/Devstral-Small-2",
        (MISTRAL_IDS, alternating_roles),
        thinking_in_text,
        id_format="chatcmpl-tool-{}",
    ),
}
