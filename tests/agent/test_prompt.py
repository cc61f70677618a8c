"""The system prompt, and the truth of the shipped skills."""

import hashlib
import json
import re
from pathlib import Path

import pytest

from tests.support.provider import cell, say
from tests.support.wait import until

SKILLS = {path.stem: path.read_text() for path in (Path(__file__).parents[2] / "skills").iterdir()}
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
TOOL = '''"""Greet people."""
__any_tool__ = True

@span(kind="getter")
def greet(name, loud=False):
    """Say hello.

    More."""
'''


@pytest.fixture
def prompt(room, provider):
    def build(**options):
        room.ask("hi", **options)
        return provider.requests[-1].system

    return build


@pytest.fixture
def helped(room, provider):
    """What `help` prints for each of these arguments, in a conversation."""

    def ask(*arguments, **options):
        provider.script(cell(*(f"help({argument})" for argument in arguments)))
        room.ask("help", **options)
        results = provider.requests[-1].results[-len(arguments) :]
        return [re.sub(r"^#\d+ |^Output:\n", "", text, flags=re.MULTILINE) for text in results]

    return ask


def test_the_prompt_is_in_order_and_byte_stable(room, prompt):
    first = prompt()
    room.do('c.create_object(space, {"name": "Unrelated"})')
    assert prompt() == first
    order = ("_soul", "_core", "_any", "_memory", "_space_context", "_meta_skill", "_programs")
    marks = [SKILLS[name].partition("\n")[0] for name in order]
    marks += ["- agent:any@v1: Read", "- agent:llm@v1: ", "- data: Edit", "# Runtime"]
    places = [first.index(mark) for mark in marks]
    assert places == sorted(places)
    assert places[0] == 0
    assert not re.search("toolcaller|history@|jobs@|append_turn", first)
    fingerprint = hashlib.sha256(first.encode()).hexdigest()[:16]
    assert [turn["llm"]["promptFingerprint"] for turn in room.turns()] == [fingerprint] * 2


def test_skills_of_the_space_show_at_once(room, prompt):
    prompt()
    soul = room.do("""
        c.create_skill(space, "_core", " ")
        c.create_skill(space, "_house", "Shoes off.")
        c.create_skill(space, "baking", "Secret steps.", "When asked for bread\\nand more")
        return c.create_skill(space, "_soul", "Arr. " * 3000)["objectId"]
    """)
    text = prompt()
    assert text.count("Arr. ") == 1600
    assert "# How you work" in text
    assert "Shoes off." in text
    assert re.search(r"^- baking: When asked for bread$", text, re.MULTILINE)
    assert "Secret steps." not in text
    room.do('c.put_markdown(space, args["soul"], "Beep.")', soul=soul)
    assert prompt().startswith("Beep.\n\n# How you work")


def test_the_kept_prompt_is_used_until_a_skill_changes(daemon, room, prompt):
    skill = room.do('return c.create_skill(space, "_house", "Coats up.")["objectId"]')

    def kept():
        prompt()
        return [r for r in daemon.records("agent_job_state") if "Coats" in r.get("text", "")]

    (record,) = until(kept)
    daemon.put("agent_job_state", record["id"], {"text": "As kept."})
    assert "As kept." in prompt()
    room.do('c.put_markdown(space, args["skill"], "Hats on.")', skill=skill)
    assert "Hats on." in prompt()


def test_tools_of_the_space_show_at_once_and_cannot_break_the_chat(room, prompt, helped):
    prompt()
    create = (
        'use("agent:programs@v1").create_program(space, {"name": "hi", "source": args["text"]})'
    )
    tool = room.do(f'return {create}["objectId"]', text=TOOL)
    assert "\n- hi@v1: Greet people.\n" in prompt()
    assert "greet(name, loud=False) [getter] — Say hello." in helped('"hi"')[0]
    edit = 'c.upsert_record(space, args["tool"], "program_source", "main", {"code": "1 / 0"})'
    room.do(edit, tool=tool)
    broken, other = helped('"hi"', '"c.query"')
    assert broken.startswith("Error: ZeroDivisionError")
    assert "query(sc, object_id" in other


def test_overlays_and_memory_categories_are_listed(room, prompt):
    other = room.do("""
        other = c.create_space("mail")["id"]
        c.create_object(other, {"name": "README", "markdown": "# Mail connectors\\n\\nMore."})
        c.create_memory({"category": "gardening", "context": "Ferns like shade"})
        return other
    """)
    text = prompt(overlays={"mail": other, "gone": "absent"})
    assert f"- gone (space absent)\n- mail (space {other}) Mail connectors\n" in text
    assert re.search(r"# Memory categories in use\n\n.*gardening", text)
    room.do('c.create_memory({"category": "baking", "context": "Rye needs more water"})')
    assert re.search(r"# Memory categories in use\n\nbaking, .*gardening", prompt())


@pytest.mark.parametrize(("window", "most"), [(200_000, 8000), (4096, 6000)])
def test_the_whole_first_request_is_small(room, provider, tier, window, most):
    room.ask("hi", tier=tier(traits={"context_window": window}))
    (request,) = provider.requests
    assert len(json.dumps(request.body)) <= most
    tools = room.do('return c.list_programs(args["codeSpace"], tools_only=True)')
    unnamed = [
        tool["spec"] for tool in tools if f"\n- agent:{tool['spec']}: " not in request.system
    ]
    assert unnamed == ["mcp@v1"]  # until there is a server


def test_a_small_window_holds_history_recall_help_and_long_output(daemon, room, provider, tier):
    small = {"tier": tier("openai-compat", traits={"context_window": 4096})}
    room.do("""
        c.create_skill(space, "_house", "Shoes off.")
        for n in range(30):
            c.create_skill(space, f"recipe-{n}", "Stir.", "When asked for a dish. " * 8)
        for n in range(8):
            c.create_memory({"category": "fact", "context": f"Wombat {n} digs. " * 30})
    """)
    for n in range(4):
        provider.script(say(f"Answer {n}. " + "Some words of it. " * 30))
        room.ask(f"Question {n}", **small)
    provider.reset()
    steps = ["help('data')", "for n in range(5000): print(n, n * n)", "6 * 7"]
    provider.script(*(cell(code, tokens_in=3000) for code in steps), say("Done."))
    assert room.ask("What about the wombat?", **small)["replies"] == ["Done."]
    first, guided, _, last = provider.requests
    assert "Shoes off." in first.system
    assert re.search(r"- and \d+ more, which help\(\) lists", first.system)
    assert "Answer 3." in first.text
    assert "Wombat" in first.results[0]
    assert SKILLS["data"].splitlines()[-1] in guided.results[-1]
    assert "What about the wombat?" in last.text
    count = 'return [use("agent:llm@v1").tokens(text) for text in args["texts"]]'
    sizes = room.do(count, texts=[each.system + each.text for each in provider.requests])
    for size, request in zip(sizes, provider.requests, strict=True):
        assert 512 <= request.body["max_tokens"] <= 4096 - size


def test_help_explains_everything_by_itself_or_by_its_name(room, helped):
    room.do('c.create_skill(space, "long", "A line of it.\\n\\n" * 600 + "The end.")')
    names = ('"any"', '"any@v1"', '"agent:any@v1"', 'use("agent:any@v1")')
    for text in helped(*names):
        assert "upsert_records(sc, object_id, dataset, records" in text
        assert not re.search("append_turn|bundle|get_brain|held back|read it in parts", text)
    asked = ("", '"nonsense"', '"long"', '"memory.save_with_dedup"', '"p.remind"', "http", '"_any"')
    overview, unknown, skill, method, function, own, standing = helped(*asked)
    assert "- agent:programs@v1: " in overview
    assert all(f"\n- {name}: " in overview for name in SKILLS if name[0] != "_")
    assert unknown == f"Nothing is named 'nonsense'. {overview}"
    assert (skill.count("A line of it."), "The end." in skill) == (600, True)
    assert method.startswith("In agent:memory@v1: save_with_dedup(candidate")
    assert "remind(sc, text, in_s=None" in function
    assert "get_many(items" in own
    assert standing.startswith("# The user's data")


def test_a_misused_tool_comes_with_its_help(room, provider):
    misuses = ['use("agent:any@v1").create_object(baoSpaceConfig, name="x")', "c", 'use("nope")']
    provider.script(cell(*misuses))
    room.ask("go")
    misused, *lost = provider.requests[-1].results
    assert "\n\nHelp: In agent:any@v1: create_object(sc, body" in misused
    assert "^^" not in misused
    assert all("\n\nHelp: help() lists" in text for text in lost)


def test_every_example_in_the_skills_runs(daemon, provider):
    examples = [code for _, text in sorted(SKILLS.items()) for code in EXAMPLE.findall(text)]
    provider.script(cell(*examples, 'use("count-pages@v1").main({"home": baoSpaceConfig})'))
    provider.script(*[say('{"action": "create"}')] * 2, tier="classify")
    daemon.say("Run them", context={"spaceId": daemon.space, "objectId": daemon.chat})
    report, *_ = until(lambda: [r for r in provider.requests if len(r.results) > len(examples)])
    results = report.results[-len(examples) - 1 :]
    assert len(examples) >= 10
    assert [result for result in results if "Error" in result] == []
    assert "Pack the tent.\n\nAnd the stove.\n#1 4.5\n#2 {'id': 'remind-call-ada" in results[0]
    until(lambda: "import-mail is DONE" in provider.requests[-1].text)
    assert any(re.fullmatch(r"You have \d+ pages.", each["text"]) for each in daemon.messages())


def test_what_the_prompt_says_of_imports_is_true(room, provider):
    present = re.search(r"as do (.*?); pandas may", SKILLS["_core"])[1]
    names = [*re.split(", | and ", present), "pandas"]
    provider.script(cell(*(f"import {name}" for name in names)))
    room.ask("go")
    assert ["Error" in text for text in provider.requests[-1].results] == [False] * 10


def test_every_function_that_the_skills_name_exists(room, provider):
    prose = " ".join(re.sub(r"(?s)```.*?```", "", text) for text in SKILLS.values())
    quoted = re.findall(r"`([^`]+)`", prose)
    names = {m[1] for text in quoted if (m := re.match(r"(\w[\w.]*)\(", text))}
    names |= {text for text in quoted if re.fullmatch(r"(c|m|p|rec|runs)\.\w+", text)}
    handles = """
c, p = use("agent:any@v1"), use("agent:programs@v1")
m, rec = use("agent:memory@v1").memory(c), use("agent:recall@v1").recall(c, baoSpaceConfig)
from datetime import datetime
import sqlite3, time, pandas as pd, matplotlib.pyplot as plt
df = pd.DataFrame()
runs = use("agent:runs@v1")
"""
    checks = f"all(map(callable, [{', '.join(names)}]))"
    listed = [name[2:] for name in names if name.startswith("c.")]
    provider.script(cell(handles, f"{checks} and set({listed}) <= set(dir(c))"))
    room.ask("check")
    assert len(names) > 12
    assert provider.requests[-1].results[-1] == "Last value: True"
