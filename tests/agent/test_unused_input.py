"""The shipped programs refuse what they would not use."""

import pytest

TEXT = {"type": "text", "text": "hi"}
ASK = {"role": "user", "parts": [TEXT]}


@pytest.mark.parametrize(
    ("word", "program", "function", "arguments"),
    [
        ("maxturns", "toolcaller", "main", "{'space': space, 'chatId': chat, 'maxturns': 1}"),
        ("chat_id", "remind", "main", "{'text': 'tea', 'chat_id': chat}"),
        ("halfLife", "decay", "main", "{'halfLife': 3}"),
        ("size", "rollup", "main", "{'space': space, 'chatId': chat, 'size': 3}"),
        ("max_memories", "autorecall", "plan", "c, space, 'hi', policy={'max_memories': 1}"),
        ("cache", "llm", "chat", [ASK | {"parts": [TEXT | {"cache": True}]}]),
        ("content", "llm", "chat", [ASK | {"content": "and this"}]),
        ("parameters", "llm", "chat", f"[{ASK}], tools=[dict(name='f', parameters={{}})]"),
        ("max_tokens", "llm", "chat", f"[{ASK}], max_tokens=0"),
        ("tz", "programs", "remind", "space, 'tea', every_s=60, tz='Asia/Tokyo'"),
        ("enabled", "programs", "enable_schedule", "'rollup', 'false'"),
    ],
)
def test_an_unknown_argument_is_named(room, word, program, function, arguments):
    kind, message = room.do(f"return refusal(use('agent:{program}@v1').{function}, {arguments})")
    assert (kind, word in message) == ("ValueError", True)


def test_an_unknown_field_of_a_tier_is_named_without_its_value(room, tier):
    name = tier(temperature="warm")
    kind, message = room.do(f'return refusal(use("agent:llm@v1").profile, "{name}")')
    assert (kind, "temperature" in message, "warm" in message) == ("ConfigError", True, False)
