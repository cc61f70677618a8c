"""The system prompt, and the truth of the shipped skills."""

import hashlib
import re
from pathlib import Path

import pytest

from tests.support.provider import cell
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


def test_the_prompt_is_in_order_and_byte_stable(room, prompt):
    first = prompt()
    room.do('c.create_object(space, {"name": "Unrelated"})')
    assert prompt() == first
    order = ("_soul", "_core", "_any", "_memory", "_space_context", "_meta_skill", "_programs")
    marks = [SKILLS[name].partition("\n")[0] for name in order]
    marks += ['## use("agent:any@v1")', "create_object(sc", '## use("agent:llm@v1")', "# Runtime"]
    places = [first.index(mark) for mark in marks]
    assert places == sorted(places)
    assert places[0] == 0
    assert 'use("agent:toolcaller@v1")' not in first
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
    assert re.search(r"^- baking \(.*\): When asked for bread$", text, re.MULTILINE)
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


def test_tools_of_the_space_show_at_once_and_cannot_break_the_chat(room, prompt):
    prompt()
    create = (
        'use("agent:programs@v1").create_program(space, {"name": "hi", "source": args["text"]})'
    )
    tool = room.do(f'return {create}["objectId"]', text=TOOL)
    text = prompt()
    assert '## use("hi@v1")\n\nGreet people.' in text
    assert "greet(name, loud=False) [getter] — Say hello.\n" in text
    edit = 'c.upsert_record(space, args["tool"], "program_source", "main", {"code": "1 / 0"})'
    room.do(edit, tool=tool)
    assert "Greet people.\nIt fails to load: ZeroDivisionError" in prompt()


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


def test_the_compact_prompt_is_small_and_names_every_tool(prompt, tier):
    full, compact = prompt(), prompt(tier=tier(traits={"prompt_style": "compact"}))
    assert len(compact) < 4000
    assert len(full) < 28_000
    assert all(f"\n{call}: " in compact for call in re.findall(r"^## (use\(.*\))$", full, re.M))


def test_every_example_in_the_skills_runs(daemon, provider):
    examples = [code for text in SKILLS.values() for code in EXAMPLE.findall(text)]
    provider.script(cell(*examples, 'use("count_pages@v1").main({"home": baoSpaceConfig})'))
    daemon.ask("Run them", context={"spaceId": daemon.space, "objectId": daemon.chat})
    results = provider.wait(2).results[-len(examples) - 1 :]
    assert len(examples) >= 7
    assert [result for result in results if "Error" in result] == []
    until(lambda: "count-pages is DONE" in provider.requests[-1].text)


def test_the_clock_time_that_the_skills_show_is_accepted(room):
    (at,) = re.findall(r'`at="(.*?)"`', SKILLS["_core"])
    home = '{"spaceId": space, "chatId": chat}'
    made = room.do(f'return use("agent:programs@v1").remind({home}, "tea", at=args["at"])', at=at)
    assert made["next"]


def test_every_function_that_the_skills_name_exists(room, provider):
    prose = " ".join(EXAMPLE.sub("", text) for text in SKILLS.values())
    quoted = re.findall(r"`([^`]+)`", prose)
    names = {m[1] for text in quoted if (m := re.match(r"(\w[\w.]*)\(", text))}
    names |= {text for text in quoted if re.fullmatch(r"(c|m|p|rec)\.\w+", text)}
    handles = """
c, p = use("agent:any@v1"), use("agent:programs@v1")
m, rec = use("agent:memory@v1").memory(c), use("agent:recall@v1").recall(c, baoSpaceConfig)
import bs4, markdownify
"""
    checks = f"all(map(callable, [{', '.join(names)}]))"
    listed = [name[2:] for name in names if name.startswith("c.")]
    provider.script(cell(handles, f"{checks} and set({listed}) <= set(dir(c))"))
    room.ask("check")
    assert len(names) > 12
    assert provider.requests[-1].results[-1] == "Last value: True"
