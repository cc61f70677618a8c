import json
import stat

import pytest

from anyrt.effects.base import EffectError


def main(*lines):
    return "def main(args):\n" + "".join(f"    {line}\n" for line in lines)


def test_a_trace_is_canonical_numbered_lines_for_its_owner_alone(anyrt):
    ran = anyrt.run(source=main("print('a', 1)", "now()", "print('b')", "return 7"))
    lines = ran.trace.path.read_text().splitlines()
    header, *records = map(json.loads, lines)
    compact = {"sort_keys": True, "separators": (",", ":"), "ensure_ascii": False}
    assert lines == [json.dumps(record, **compact) for record in (header, *records)]
    assert (header["schema"], len(header["run"]["seed"])) == (2, 64)
    assert [(r["seq"], r.get("effect", r["kind"])) for r in records] == [
        *enumerate(["kernel.boot", "runtime.get", "module.resolve", "time.now", "cell"], 1)
    ]
    assert records[3]["key"].endswith("f730617c847f9bb0070817df9cf64e170")
    assert [r.get("printed") for r in records[3:]] == ["a 1\n", "b\n"]
    assert records[4]["metrics"]["fuel_used"] == ran.result.fuel_used
    modes = {stat.S_IMODE(path.stat().st_mode) for path in anyrt.traces.rglob("*")}
    assert modes == {0o600, 0o700}


@pytest.mark.parametrize(("size", "raw"), [(70_000, False), (800_000, True)])
def test_large_values_spill_and_come_back(anyrt, size, raw):
    source = main("return effect('echo', {'text': 'é' * args})")
    ran = anyrt.run(source=source, args=size, effects={"echo": lambda payload: payload})
    assert ran.trace.path.stat().st_size < 5000
    assert (anyrt.traces / "blobs").exists() == raw
    assert ran.calls("echo") == [ran.value] == [{"text": "é" * size}]
    assert anyrt.replay(ran.trace.path).value == ran.value


def test_a_value_that_looks_like_a_spill_stays_itself(anyrt):
    ref = {"__blob": "sha256:" + "0" * 64, "bytes": 3}
    ran = anyrt.run(source=main("return effect('x', args)"), args=ref, effects={"x": ref})
    assert ran.calls("x") == [anyrt.replay(ran.trace.path).value] == [ref]


@pytest.mark.parametrize(
    ("name", "payload", "error"),
    [
        ("no.such", {}, "unknown_effect"),
        ("sleep", {"seconds": -1}, "TypeError"),
        ("runtime.get", {"key": "nothing"}, "KeyError"),
        ("config.get", {"key": "llm.key.anthropic"}, "ConfigError"),
        ("config.set", {"key": "a"}, "TypeError"),
        ("module.resolve", {"spec": 1}, "TypeError"),
        ("span.end", {"ok": True}, "no_open_span"),
        ("span.begin", {"name": "a", "input": {"mock": {"typo": 1}}}, "mock_spec"),
        ("batch", {"name": "batch", "payloads": []}, "TypeError"),
        ("batch", {"name": "uuid4", "payloads": [{}] * 1001}, "TypeError"),
        ("bao.status", {"line": "x"}, "not_configured"),
        ("oauth.refresh", {}, "host_only"),
        ("trace.effect_get", {"seq": 1, "run": "../x"}, "ValueError"),
        ("trace.effect_get", {"seq": 99}, "KeyError"),
        ("trace.query", {"pipeline": [{"$out": "x"}]}, "ValueError"),
    ],
)
def test_a_refusal_is_recorded_raised_and_replayed(anyrt, name, payload, error):
    ran = anyrt.run(source=main("effect(*args)"), args=[name, payload])
    assert ran.error["message"].startswith(f"{error}: ")
    assert ran.records[-2]["error"]["type"] == error
    assert anyrt.replay(ran.trace.path).error == ran.error


def test_spans_count_what_is_inside_and_are_closed_at_the_end(anyrt):
    source = main(
        "outer = effect('span.begin', {'name': 'cell', 'input': {'id': 'c1', 'code': ''}})",
        "effect('span.begin', {'name': 'inner', 'input': {}, 'kind': 'mutator'})",
        "effect('batch', {'name': 'config.set', 'payloads': [{'key': 'a', 'value': 1}]})",
        "meta = effect('span.end', {'ok': True})",
        "now()",
        "return meta, effects.of('c1'), effects.of(span=outer['span']), effects.get(5)",
    )
    ran = anyrt.run(source=source)
    meta, by_cell, by_span, record = ran.value
    assert (meta["effects"], meta["mutations"], meta["kind"]) == (2, 1, "mutator")
    assert [(r.get("name") or r["effect"], r["class"]) for r in by_cell] == [
        ("inner", "mutate"),
        ("time.now", "read"),
    ]
    assert (by_span[:2], record["name"]) == (by_cell, "inner")
    assert ran.records[-2]["error"]["type"] == "unclosed_span"
    assert anyrt.replay(ran.trace.path).value == ran.value


def test_a_module_is_recorded_once_and_resolves_from_its_own_place(anyrt):
    ran = anyrt.run(source=main("return [use('any@v1') is use('any@v1')]"))
    resolved = (r for r in ran.records if r.get("effect") == "module.resolve")
    outputs = [r["output"] for r in resolved if "file" not in r["input"]]  # not its own imports
    assert [(o["cache"], "source" in o) for o in outputs[1:]] == [("miss", True), ("hit", False)]
    assert anyrt.replay(ran.trace.path).value == ran.value == [True]


def test_a_program_asks_about_earlier_runs(anyrt):
    first = anyrt.run("first@v1", source=main("uuid4(), uuid4(), now()", "raise ValueError"))
    source = main(
        "by_effect = {'$group': {'_id': '$effect', 'n': {'$sum': 1}}}",
        "mine = {'$match': {'runId': args, 'seq': {'$gt': 3}, 'kind': 'effect'}}",
        "return (effects.runs(filter={'status': 'FAILED'}), effects.stats(args)['total'],",
        "        effects.query([mine, by_effect, {'$sort': {'n': -1}}]))",
    )
    runs, total, counts = anyrt.run(source=source, args=first.result.run_id).value
    assert [(run["program"], run["errorType"]) for run in runs] == [("first@v1", "ValueError")]
    assert (total["turns"], total["costUsd"]) == (0, None)
    assert counts == [{"_id": "uuid4", "n": 2}, {"_id": "time.now", "n": 1}]


def test_a_fake_effect_may_fail_the_program_or_the_test(anyrt):
    def unreachable(payload):
        raise EffectError("URLError", "no route")

    source = main("return http.get('https://example.com').text")
    assert "mock_unmatched" in anyrt.run(source=source).error["message"]
    ran = anyrt.run(source=source, effects={"http.get": unreachable})
    with pytest.raises(AssertionError, match="URLError: no route"):
        ran.value  # noqa: B018
    with pytest.raises(KeyError):
        anyrt.run(source=source, effects={"http.get": lambda payload: payload["absent"]})


def test_the_fixture_has_the_daemon_s_effects_and_their_classes(anyrt):
    source = main(
        "effect('http.post', {'url': 'https://example.com/'})",
        "return effect('trigger.check', {'record': args})",
    )
    record = {"kind": "once", "spec": {"at": 5}, "program": "a@v1"}
    ran = anyrt.run(source=source, args=record, effects={"http.post": {}})
    assert (ran.value, ran.result.summary["mutations"]) == ({"nextRunAt": 5}, 1)


def test_a_fake_effect_may_use_pytest_fail_and_must_give_json(anyrt):
    source = main("effect('ask', {})")
    with pytest.raises(pytest.fail.Exception, match="not wanted"):
        anyrt.run(source=source, effects={"ask": lambda _: pytest.fail("not wanted")})
    with pytest.raises(TypeError, match="object"):
        anyrt.run(source=source, effects={"ask": object()})
