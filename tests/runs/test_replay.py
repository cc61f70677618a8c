import json

import pytest

from anyrt.runs.mocks import MockError, Mocks
from anyrt.testing import EffectError
from tests.support.daemon import cli

BUSY = """
import random, uuid
@span()
def draw(n):
    return [random.random(), str(uuid.uuid4()), uuid4(), now()]
def main(args):
    given = effect("pair")
    batch = effect("batch", {"name": "uuid4", "payloads": [{}] * 40})
    data = blob.from_bytes(b"bytes").text()
    return [draw(1), list(args), list(given), batch, data, effect("fuel.state")]
"""
ASK = """
def ask(n):
    try:
        return effect("ask", {"n": n})
    except EffectError as error:
        return error.type
"""


def edit(ran, old, new):
    text = ran.trace.path.read_text()
    assert old in text
    ran.trace.path.write_text(text.replace(old, new))


def test_a_replay_has_the_same_value_and_fuel(anyrt):
    ran = anyrt.run(source=BUSY, args={"z": 1, "a": 2}, effects={"pair": {"z": 1, "a": 2}})
    again = anyrt.replay(ran.trace.path)
    assert (again.value, again.result.fuel_used) == (ran.value, ran.result.fuel_used)
    assert ran.value[1] == ["z", "a"]
    assert again.trace.run.replay_of == ran.result.run_id
    assert all(r["meta"]["mocked"] for r in again.records[2:] if r["kind"] == "effect")
    assert anyrt.replay(again.trace.path).value == ran.value


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("ask(1)", "ask(5)", 'expected #4 ask {"n":1}, got ask {"n":5}'),
        ("ask(2)", "now()", 'expected #5 ask {"n":2}, got time.now {}'),
        ("ask(2)", "2", 'expected #5 ask {"n":2}, got the end'),
        ("7]", "8]", "expected #6 the end, with value [0,0,7]"),
        ("7]", "ask(3)]", 'got ask {"n":3}'),
    ],
)
def test_a_divergence_names_the_first_record_that_differs(anyrt, old, new, named):
    source = ASK + "def main(args):\n    return [ask(1), ask(2), 7]\n"
    ran = anyrt.run(source=source, effects={"ask": 0})
    edit(ran, old + "\\n" * old.endswith("]"), new + "\\n" * old.endswith("]"))
    message = anyrt.replay(ran.trace.path).error["message"]
    assert message.startswith("DivergenceError: replay divergence: ")
    assert named in message


@pytest.mark.parametrize("stuck", ["effect('sleep', {'seconds': 200})", "sum(range(10**13))"])
def test_a_run_that_timed_out_replays_to_the_same_end(anyrt, stuck):
    ran = anyrt.run(source=f"def main(args):\n    {stuck}", limits={"timeoutS": 0.3})
    edit(ran, '"timeoutS":0.3', '"timeoutS":1000')
    again = anyrt.replay(ran.trace.path)
    assert (again.error, again.result.fuel_used) == (ran.error, ran.result.fuel_used)
    assert ran.error["type"] == "Timeout"


def test_the_command_replays_a_deleted_program_and_mocks_an_edited_one(tmp_path):
    program = tmp_path / "programs" / "id@v1.py"
    program.parent.mkdir()
    program.write_text("def main(args):\n    return [uuid4()]")
    first = json.loads(cli("run", "id@v1", folder=tmp_path).stdout)

    program.write_text("def main(args):\n    return [uuid4(), now() > 0]")
    mock = ("run", "id@v1", "--mock", first["traceRef"])
    assert "mock_unmatched" in cli(*mock, folder=tmp_path).stdout
    mocked = json.loads(cli(*mock, "--mock-only", "uuid*", folder=tmp_path).stdout)
    assert mocked["value"] == [*first["value"], True]

    program.unlink()
    again = json.loads(cli("replay", first["traceRef"], folder=tmp_path).stdout)
    assert (again["value"], again["fuelUsed"]) == (first["value"], first["fuelUsed"])


def test_inline_records_match_by_input_then_by_effect(anyrt):
    records = [
        {"effect": "ask", "output": "any"},
        {"effect": "ask", "input": {"n": 1}, "error": {"type": "Down", "message": ""}},
        {"effect": "ask", "input": {"n": 2}, "output": None, "repeat": True},
    ]
    source = ASK + "def main(args):\n    return [ask(n) for n in (1, 2, 2, 1, 1)]"
    ran = anyrt.run(source=source, mock={"records": records})
    assert ran.value == ["Down", None, None, "any", "mock_unmatched"]
    assert [r["meta"]["mock"] for r in ran.records[6:8]] == [{"inline": 0}, {"unmatched": True}]
    live = anyrt.run(source=source, effects={"ask": 9}, mock={"unmatched": "live"})
    assert live.value == [9] * 5


def test_a_span_mocks_until_it_ends_and_globs_match_span_names(anyrt):
    source = (
        ASK
        + """
@span("kept.live")
def kept():
    return ask(0)
def main(args):
    effect("span.begin", {"name": "trial", "input": {"mock": args}})
    inside = [ask(0), kept()]
    return inside, effect("span.end", {"ok": True})["mockFilter"], ask(0)
"""
    )
    spec = {"except": ["kept.*"], "records": [{"effect": "ask", "output": 1, "repeat": True}]}
    ran = anyrt.run(source=source, args=spec, effects={"ask": 9})
    assert ran.value == [[1, 9], {"kept.*": 1}, 9]
    assert anyrt.replay(ran.trace.path).value == ran.value


@pytest.mark.parametrize(
    "spec", [{"form": []}, {"records": [{"effect": "a"}]}, {"unmatched": "no"}, "run_absent", 5]
)
def test_a_bad_mock_spec_is_refused(tmp_path, spec):
    with pytest.raises(MockError):
        Mocks(spec, tmp_path)


def test_a_divergence_shows_where_long_inputs_differ(anyrt):
    source = "def main(args):\n    effect('ask', {'text': 'x' * 5000 + 'old' + 'y' * 5000})\n"
    ran = anyrt.run(source=source, effects={"ask": 0})
    edit(ran, "'old'", "'new'")
    message = anyrt.replay(ran.trace.path).error["message"]
    assert ("xoldy" in message, "xnewy" in message, len(message) < 1000) == (True, True, True)


def test_effects_recorded_in_another_form_keep_their_key_order(anyrt):
    source = """
    def main(args):
        ref = effect("blob.put", {"data": "aGk="})
        module = effect("module.resolve", {"spec": "adhoc@v1"})
        return [list(o) for o in (ref, effect("blob.read", {"hash": ref["__blob"]}), module)]
    """
    ran = anyrt.run(source=source)
    assert anyrt.replay(ran.trace.path).value == ran.value == list(map(sorted, ran.value))


def test_an_effect_error_has_its_type_live_in_a_batch_mocked_and_replayed(anyrt):
    source = """
    def main(args):
        try:
            effect("http.get", {"url": "u"})
        except EffectError as error:
            return [[e.type, e.message, str(e)] for e in (error, *http.get_many(["u"]))]
    """

    def refuse(payload):
        raise EffectError("URLError", "u: no route")

    live = anyrt.run(source=source, effects={"http.get": refuse})
    assert live.value == [["URLError", "u: no route", "URLError: u: no route"]] * 2
    assert anyrt.run(source=source, mock=live.result.run_id).value == live.value
    assert anyrt.replay(live.trace.path).value == live.value


def test_the_fuel_must_be_the_same_only_on_the_same_kernel(anyrt):
    ran = anyrt.run(source="def main(args):\n    return 7\n")
    edit(ran, f'"fuel_used":{ran.result.fuel_used}', '"fuel_used":77000')
    assert "after 77000 fuel" in anyrt.replay(ran.trace.path).error["message"]
    edit(ran, ran.records[0]["key"], "sha256:other")
    assert anyrt.replay(ran.trace.path).value == 7


def test_a_long_replay_with_every_kind_of_call_gives_the_same(anyrt):
    source = """
    @span()
    def step(n):
        print(n)
        if n % 50 == 0:
            return effect("batch", {"name": "ask", "payloads": [{"n": n}, {"n": -n}]})
        if n % 70 == 0:
            return blob.from_bytes(str(n)).text(), subcell("1 / 0", "c")["error"]["type"]
        try:
            return effect("ask", {"n": n, "padding": "x" * (70_000 if n == 333 else n)})
        except EffectError as error:
            return error.message
    def main(args):
        return [step(n) for n in range(1200)]
    """

    def ask(payload):
        if payload["n"] % 7 == 0:
            raise EffectError("Seventh", str(payload["n"]))
        return payload["n"]

    ran = anyrt.run(source=source, effects={"ask": ask})
    again = anyrt.replay(ran.trace.path)
    assert (again.value, again.result.fuel_used) == (ran.value, ran.result.fuel_used)
    assert [r.get("printed") for r in again.records] == [r.get("printed") for r in ran.records]
    edit(ran, '{\\"n\\": n, \\"padding', '{\\"n\\": n + (n == 801), \\"padding')
    assert 'got ask {"n":802' in anyrt.replay(ran.trace.path).error["message"]
