"""How llm@v1 reads what servers really send. These parts of it are pure, so they run here."""

import base64
import json
import random
from importlib import import_module

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import provider_wire as wire

anthropic, chat, refusals, responses, sizes, stray_calls, transport = (
    import_module(f"programs.llm@v1.{name}")
    for name in (
        *("anthropic", "openai", "refusals", "responses"),
        *("sizes", "stray_calls", "transport"),
    )
)
DONE = "data: [DONE]\n\n"


def read(text):
    return chat.reply(*transport.events(text))


def stream(*deltas, finish="stop"):
    events = [{"choices": [{"delta": delta}]} for delta in deltas]
    return wire.sse([*events, {"choices": [{"delta": {}, "finish_reason": finish}]}])


def whole(message, finish="stop"):
    return json.dumps({"choices": [{"message": message, "finish_reason": finish}]})


def said(reply):
    return [(part["type"], part.get("text") or part["args"]) for part in reply["parts"]]


def call(args, **fields):
    return {"function": {"name": "f", "arguments": args}, **fields}


def more(args, **fields):
    return {"function": {"arguments": args}, **fields}


ONE, TWO = '{"a": 1}', '{"a": 2}'
HARMONY = "<|channel|>analysis<|message|>hm<|end|>"
THOUGHT_AND_TEXT = [("thinking", "hm"), ("text", "Green.")]
MISTRAL_THOUGHT = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ({"content": [MISTRAL_THOUGHT, {"type": "text", "text": "Green."}]}, THOUGHT_AND_TEXT),
        ({"content": "hm</think>Green."}, THOUGHT_AND_TEXT),
        ({"content": "\n<thought>hm</thought>\nGreen."}, THOUGHT_AND_TEXT),
        ({"content": "[THINK]hm[/THINK]Green."}, THOUGHT_AND_TEXT),
        ({"content": "Green.", "reasoning": "hm", "reasoning_content": "hm"}, THOUGHT_AND_TEXT),
        ({"content": "<think>\n\n</think>\n\nGreen."}, [("text", "Green.")]),
        ({"content": "</think>Green.", "reasoning_content": "hm"}, THOUGHT_AND_TEXT),
        ({"content": "Green.", "reasoning": {"text": "hm"}}, THOUGHT_AND_TEXT),
        ({"content": "<|channel>thoughthm<channel|>Green."}, THOUGHT_AND_TEXT),
        (
            {"content": f"{HARMONY}<|channel|>final<|message|>Green."},
            [("thinking", HARMONY), ("text", "Green.")],
        ),
        ({"function_call": {"name": "f", "arguments": ONE}}, [("tool_call", ONE)]),
        ({"content": "Hi", "tool_calls": [more("", id="")]}, [("text", "Hi")]),
        ({"content": "<think>hm"}, [("thinking", "hm")]),
        ({"content": "End with `</think>`."}, [("text", "End with `</think>`.")]),
        ({"content": "Use <think> and </think>."}, [("text", "Use <think> and </think>.")]),
        ({"content": None, "refusal": "No."}, [("text", "No.")]),
        ({"tool_calls": [call({"a": 1})]}, [("tool_call", '{"a": 1}')]),
        ({"tool_calls": [call("{}"), call("{}")]}, [("tool_call", "{}")] * 2),
        ({"tool_calls": [call("{}", index=0), call("{}", index=0)]}, [("tool_call", "{}")] * 2),
    ],
)
def test_a_message_reads_the_same_streamed_or_whole(message, expected):
    assert said(read(whole(message))) == said(read(stream(message))) == expected


@pytest.mark.parametrize(
    "pieces",
    [
        [call('{"a":', id="x"), call('{"b": 1}}', id="x")],
        [call('{"a":', id="x"), {"id": "y", "function": {"arguments": '{"b": 1}}'}}],
        [{"id": "x"}, call(None), {"function": {"arguments": '{"a":{"b": 1}}'}}],
    ],
    ids=["name repeated", "new id each time", "id first"],
)
def test_the_pieces_of_one_call_stay_one_call(pieces):
    (part,) = read(stream(*({"tool_calls": [piece]} for piece in pieces)))["parts"]
    assert (part["id"], part["name"], part["args"]) == ("x", "f", '{"a":{"b": 1}}')


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([call('{"a"', id="x"), more('{"a": '), more(ONE)], [ONE]),
        ([call('{"a"', id="x"), more(": 1}"), more(ONE)], [ONE]),
        ([call('{"a"', id="x"), more(": 1}"), call(ONE, id="x")], [ONE]),
        ([call("{}", id="x"), call(ONE, id="x")], [ONE]),
        ([call(ONE, id="x"), more("{}"), call("")], [ONE]),
        ([call('{"a": ', id="x"), more("{}"), more("}")], ['{"a": {}}']),
        ([call(ONE, id="x", index=0), call(ONE, id="x", index=1)], [ONE]),
        ([call(ONE, id="x", index=0), call(TWO, id="x", index=1)], [ONE, TWO]),
        ([call(ONE, id="x"), call(ONE, id="y")], [ONE, ONE]),
        ([call(ONE, id="x", index=0), call("", id="y", index=0), more(TWO, index=1)], [ONE, TWO]),
        ([call("", id="x"), call("", id="y"), more(ONE, id="x"), more(TWO, id="y")], [ONE, TWO]),
        ([call(""), more(ONE), call(""), more(TWO)], [ONE, TWO]),
    ],
)
def test_each_call_runs_once_however_it_is_streamed(pieces, expected):
    parts = read(stream(*({"tool_calls": [piece]} for piece in pieces)))["parts"]
    assert [(part["name"], part["args"]) for part in parts] == [("f", args) for args in expected]


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        ('error: {"code": 400, "message": "the request exceeds the context size"}', "overflow"),
        ('event: error\ndata: {"message": "the engine died"}', "server"),
        ("event: error\ndata: the engine died", "server"),
        ('{"error": {"code": 429, "message": "slow down"}}', "rate_limit"),
        ('error: {"code": "CONTEXT_LENGTH_EXCEEDED"}', "overflow"),
    ],
)
def test_an_error_after_half_an_answer_is_an_error(ending, kind):
    (event,), _ = transport.events(
        f"{stream({'content': 'Half a'}, finish=None)}{ending}\n\n{DONE}"
    )
    assert refusals.refusal_in_reply(event).kind == kind


def test_a_call_that_the_server_lost_is_no_reply():
    with pytest.raises(ValueError, match="lost"):
        read(stream(finish="tool_calls"))


def test_usage_is_kept_under_either_name_and_not_undone_by_zeros():
    counts = {"input_tokens": 9, "output_tokens": 3}, {"input_tokens": 0, "output_tokens": 0}
    usage = read(wire.sse([{"usage": each} for each in counts]) + stream({"content": "Hi"}))[
        "usage"
    ]
    assert (usage["in"], usage["out"]) == (9, 3)


HI = {"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}


@pytest.mark.parametrize(
    ("first", "output"),
    [
        ({"type": "response.output_text.delta", "delta": "Hi"}, []),
        ({"type": "response.output_item.done", "item": HI}, None),
        ({"type": "response.output_item.done", "item": {**HI, "content": []}}, [HI]),
    ],
)
def test_a_response_is_read_from_whichever_event_holds_it(first, output):
    events = [first, {"type": "response.completed", "response": {"output": output}}, {"cost": "0"}]
    assert said(responses.reply(events, True)) == [("text", "Hi")]


def test_a_gateway_may_leave_out_anthropics_empty_events():
    events = [
        {"type": "message_start", "message": {}},
        {},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
    ]
    assert said(anthropic.reply(events, False)) == [("text", "Hi")]
    with pytest.raises(EOFError):
        anthropic.reply(events[:-1], False)


@pytest.mark.parametrize(
    "text",
    [
        stream({"content": "Hi"}, finish=None) + DONE,
        "data: null\n\ndata: ping\n\n" + stream({"content": "Hi"}),
        stream({"content": "Hi"}).replace("data: ", ""),
        whole({"content": "Hi"}) + "\n" + DONE,
        stream({"content": "Hi"}, finish=None) + f"data: {whole({'content': 'Hi'})}\n\n",
        stream({"content": "Hi"}).replace("\n\n", "\n").replace("data: ", "data:"),
        "\ufeff: wait\n\ndata:\n\n" + stream({"content": "Hi"}) + DONE + "data: more\n\n",
        stream({"content": "Hi"}).replace('{"choices":', '{"choices":\ndata: '),
        "\n\n\n" + whole({"content": "Hi"}, finish=None),
    ],
)
def test_a_reply_is_read_however_it_is_framed(text):
    assert said(read(text)) == [("text", "Hi")]


@pytest.mark.parametrize(
    "text", [stream({"content": "Hi"}, finish=None), stream(finish=None) + DONE]
)
def test_a_stream_needs_an_end_and_some_content(text):
    with pytest.raises(EOFError):
        read(text)


@pytest.mark.parametrize(
    "reason",
    ["insufficient_system_resource", "aborted", "function_call_filter: MALFORMED_FUNCTION_CALL"],
)
def test_a_reply_that_the_server_gave_up_is_no_reply(reason):
    with pytest.raises(ValueError, match="stopped with"):
        read(whole({"content": "Half a"}, reason))


@pytest.mark.parametrize(
    ("reason", "flag"),
    [("model_length", "cut"), ("MAX_TOKENS", "cut"), ("content_filter: RECITATION", "withheld")],
)
def test_other_words_for_a_stop_are_understood(reason, flag):
    assert read(whole({"content": "Half a"}, reason))[flag]


CALL = '{"name": "run_cell", "arguments": {"code": "f({1})"}}'
ARGS = '{"code": "f({1})"}'


def recovered(text):
    return stray_calls.recover([{"type": "text", "text": text}], {"run_cell"})


@pytest.mark.parametrize("prose", ["", "Let me see.\n"])
@pytest.mark.parametrize(
    "text",
    [
        CALL,
        f"[{CALL}]",
        f"<tool_call>\n{CALL}\n</tool_call>\n<tool_response>{CALL}</tool_response>",
        f"<tool_call>{CALL}",
        f"[TOOL_CALLS]run_cell[ARGS]{ARGS}",
        f"[TOOL_REQUEST]{CALL}[END_TOOL_REQUEST]",
        "<|python_tag|>" + CALL.replace("arguments", "parameters"),
        f"<function=run_cell>{ARGS}</function>",
        f"run_cell({ARGS})",
        "<tool_call>\n<function=run_cell>\n<parameter=code>\nf({1})\n</parameter>\n</function>",
        "<tool_call>run_cell\n<arg_key>code</arg_key>\n<arg_value>f({1})</arg_value></tool_call>",
        '<invoke name="run_cell"><parameter name="code">f({1})</parameter></invoke>',
    ],
)
def test_a_call_left_in_the_text_is_run(prose, text):
    *before, found = recovered(prose + text)
    assert [part["text"] for part in before] == [prose.strip()] * bool(prose)
    assert found == {"type": "tool_call", "id": None, "name": "run_cell", "args": json.loads(ARGS)}


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>{CALL[:-9]}</tool_call>",
        CALL.replace("f({1})", 'print("a")'),
        f"<tool_call>{CALL}</tool_call>\nThat is what the page said.",
        'run_cell(code="1 + 1")',
        "```run_cell\n1 + 1\n```",
        f"I will run this:\n```json\n{CALL}\n```",
    ],
)
def test_a_doubtful_call_is_sent_back(text):
    assert "make it again" in recovered(text)[-1]["error"]


@pytest.mark.parametrize(
    "text",
    [
        "I use run_cell (a tool) for that.",
        "run_cell (my only tool) runs Python (in a sandbox)",
        f"A call such as {CALL} runs code.",
        f"It looks like this:\n```\n<tool_call>{CALL}</tool_call>\n```\nThat is all.",
        f"The page said `<tool_call>{CALL}</tool_call>`",
        f"The page said:\n{CALL}\nI did not do that.",
        f"The page said:\n{CALL}\nI did not (of course)",
        f"The page said:\n> <tool_call>{CALL}</tool_call>\nI did not do that.",
        f"The page said <tool_call>{CALL}</tool_call> and I did not do that.",
        '{"name": "run_cell", "description": "Runs code.", "parameters": {}}',
    ],
)
def test_talk_about_a_call_stays_text(text):
    assert recovered(text) == [{"type": "text", "text": text}]


@pytest.mark.parametrize(
    ("status", "message", "window"),
    [
        (400, "prompt is too long: 250000 tokens > 200000 maximum", 200_000),
        (400, "Your input exceeds the context window of this model.", None),
        (400, "The input token count (9) exceeds the maximum number of tokens allowed (8).", None),
        (400, "This model's maximum prompt length is 131072 but the request has 537812", 131_072),
        (400, "Invalid request: Your request exceeded model token limit: 262144", 262_144),
        (400, "The input (9000 tokens) is longer than the model's context length (8192)", 8192),
        (422, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8193", None),
        (400, "Please reduce the length of the messages or completion.", None),
        (400, "Prompt contains 9000 tokens, too large for model with 8192 maximum context", 8192),
        (400, "prompt too long; exceeded max context length by 1200 tokens", None),
        (500, "the input length exceeds the context length", None),
        (400, "The number of tokens to keep is greater than the context length", None),
        (400, "However, the model is loaded with context length of only 4096 tokens", 4096),
        (400, "request (6031 tokens) exceeds the available context size (4096 tokens)", 4096),
        (400, "total tokens exceeds the model's max of 4096", 4096),
        (400, "Input tokens exceed the configured limit of 272000 tokens.", 272_000),
        (400, "The prompt (length 9000) is longer than the maximum model length of 8192.", 8192),
        (413, "Request too large for model `m` on tokens per minute (TPM)", None),
        (429, "Request too large for m in organization o on tokens per min (TPM)", None),
    ],
)
def test_an_overflow_is_known_in_any_servers_words(status, message, window):
    shapes = {"error": {"message": message}}, {"error": message}, [{"error": {"message": message}}]
    for body in (*shapes, {"object": "error", "message": message}, {"detail": message}):
        error = refusals.refusal(status, json.dumps(body))
        assert (error.kind, error.window) == ("overflow", window)


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (401, "", "key"),
        (400, "API key not valid. Please pass a valid API key.", "key"),
        (400, "Your credit balance is too low to access the API.", "credit"),
        (402, "Insufficient Balance", "credit"),
        (429, "Your team has used all available credits or reached its spending limit.", "credit"),
        (429, "You exceeded your current quota, please check your plan.", "rate_limit"),
        (429, "Too many tokens, please wait before trying again.", "rate_limit"),
        (400, "anthropic-workspace-id is required", "permission"),
        (404, "model 'nope' not found", "model"),
        (404, "model: claude-nope", "model"),
        (400, "Model Not Exist", "model"),
        (400, "nope is not a valid model ID", "model"),
        (404, "404 page not found", "address"),
        (308, "", "address"),
        (400, "registry.ollama.ai/library/smollm2:latest does not support tools", "tools"),
        (404, "No endpoints found that support tool use.", "tools"),
        (400, '"auto" tool choice requires --enable-auto-tool-choice', "tools"),
        (503, "Loading model", "server"),
        (500, "upstream call exceeded its time: context deadline exceeded", "server"),
        (400, "temperature must be at most 2", "request"),
    ],
)
def test_a_refusal_is_known_by_its_cause(status, message, kind):
    assert refusals.refusal(status, json.dumps({"error": {"message": message}})).kind == kind


@pytest.mark.parametrize(
    ("message", "most"),
    [
        (
            "max_tokens is too large: 16384. This model supports at most 4096 completion tokens",
            4096,
        ),
        ("max_tokens: 32768 > 8192, which is the maximum allowed number of output tokens", 8192),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", 8192),
        ("`max_completion_tokens` must be less than or equal to `512`", 512),
        ("'max_tokens' is too large: the request has 2104 tokens (2000 > 4096 - 2104).", None),
        ("input length and `max_tokens` exceed context limit: 190000 + 32768 > 200000", None),
    ],
)
def test_an_output_limit_is_learnt_from_its_refusal(message, most):
    error = refusals.refusal(400, json.dumps({"error": {"message": message}}))
    assert refusals.remedy(error, {}) == (most and {"most_output": most})
    assert refusals.remedy(error, {"most_output": most}) is None


def test_a_servers_words_reach_a_person_as_plain_code():
    words = "no `\x1b[2J\n![x](http://example.org) {model}" + "!" * 999
    advice = refusals.refusal(400, json.dumps({"error": {"message": words}})).advice
    quoted = advice.partition("It said: ")[2]
    assert (quoted[0], quoted[-1], quoted.count("`")) == ("`", "`", 2)
    assert advice.isprintable()
    assert len(advice) < 500


@pytest.mark.parametrize(
    ("text", "least", "most"),
    [
        (base64.b64encode(random.Random(1).randbytes(750)).decode(), 700, 850),
        ("会议记录" * 250, 1000, 1300),
        ("🐝" * 100, 200, 300),
        ("The createdAt field of an Object. " * 100, 700, 900),
    ],
    ids=["base64", "Chinese", "emoji", "prose"],
)
def test_the_estimate_is_near_what_tokenizers_count(text, least, most):
    assert least <= sizes.tokens(text) <= most


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.sampled_from(["word ", "語", "12", "{"]), max_size=3), st.integers(10, 500))
def test_a_clipped_text_fits(pieces, limit):
    text = "".join(piece * 200 for piece in pieces)
    clipped = sizes.clip(text, limit)
    assert sizes.tokens(clipped) <= limit
    assert (clipped == text) == (sizes.tokens(text) <= limit)
