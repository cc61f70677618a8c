"""What a confined run may write to the store, and whose a program or trigger is afterwards."""
# ruff: noqa: E501 - each cell is one line

import itertools
import textwrap
from pathlib import Path

import httpx2
import pytest

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.manifest import Standing
from anyrt.deploy.deployer import Deployer
from anyrt.deploy.history import History
from anyrt.deploy.repo import Program, Repo
from anyrt.deploy.versions import Versions
from anyrt.effects.store.diffs import diff
from anyrt.permissions.grants import id_of
from anyrt.runs import RunRequest
from anyrt.traces.records import Confined
from anyrt.triggers.builtin import ensure_builtins
from anyrt.wire.client import route
from tests.support.any_server import AnyServer
from tests.support.daemon import overlay_settings
from tests.support.wait import eventually

PRELUDE = """
c, p = use("agent:any@v1"), use("agent:programs@v1")
S = c.bao_space()
def raw(method, *path, **body):
    url = "/".join([effect("runtime.get", {"key": "any.base_url"})["value"], "v1/spaces", S, *path])
    reply = getattr(http, method)(url, json=body or None)
    return reply.json() if reply.text else None
def child(name): return c.bundle_child(S, "bao/v1", f"bao/{name}/v1")["objectId"]
def at(name, type_): return {"objectId": child(name), "dataset": c.collection(S, type_, f"agent_{name}")}
def program(spec): return next(r["objectId"] for r in c.list_programs(S) if r["spec"] == spec)
def skill(name): return next(r["objectId"] for r in c.list_skills(S) if r["name"] == name)
def source(id): return {"objectId": id, "dataset": c.collection(S, "program", "program_source")}
def op(type_, path, value=None, id="main"):
    return [{"id": id, "upsert": True, "ops": [{"type": type_, "path": path, "value": value}]}]
def type_id(key): return next(t["id"] for t in c.list_types(S, True) if t["xKey"] == key)
def prop(key, name): return next(r["id"] for r in c.list_properties(S, key) if r["xKey"] == name)
def named(name): return {"program": {"name": name, "version": "v1"}}
def make(name, space=S):
    return c.create_object(space, {"type": "program", "initialProperties": named(name)})["objectId"]
CODE = "def main(args): return 'planted'"
"""
OPERATORS = "def main(args): return 'mine'\n"
NIGHTLY = {"kind": "cron", "spec": {"every_s": 86400}, "program": "mine@v1"}
TRIGGERS, CONFIG = '**at("triggers", "agent_trigger")', '**at("config", "agent_config")'
names = (f"p{n}" for n in itertools.count())


def cell(code):
    """A program that gives the cell's `result`, or the type of its `EffectError`."""
    body = textwrap.indent(textwrap.dedent(code).strip(), " " * 8)
    return (
        f"{PRELUDE}def main(args):\n    result = None\n    try:\n{body}\n"
        "    except EffectError as error:\n        return error.type\n    return result\n"
    )


async def deploy(device, programs, skills=None):
    agent = device.daemon.agent
    repo = Repo({k: Program(k, Path("p.py"), v) for k, v in programs.items()}, skills or {}, None)
    await Deployer(agent.client, agent.space, history=History(agent.versions)).deploy(repo)


async def confinement(device, spec=None, source=None):
    """Why a run that the operator starts is confined; None if it is not."""
    request = RunRequest(program=spec or "job@v1", source=source, args=None, origin="background")
    await device.value(run_id := await device.scheduler.submit(request))
    return next((line.why for line in device.lines(run_id, Confined)), None)


async def answered(device, code, choice):
    run_id = await device.confined(cell(code))
    question = await device.answer(choice)
    assert await device.scheduler.parked_or_ended(run_id) or await device.scheduler.ended(run_id)
    return question, await device.value(run_id)


@pytest.fixture(scope="module")
async def home(guarded):
    await deploy(guarded, {"mine@v1": OPERATORS}, {"_rules": "Be kind.", "tea": "Steep."})
    await guarded.daemon.agent.triggers.upsert({"nightly": NIGHTLY, ":2:again": NIGHTLY})
    await AgentConfig(guarded.daemon.agent.config).set("report.to", "https://hooks.test")
    return guarded


ASKED = {
    "+ \"base_url\": \"https://x.test\"": [
        'effect("config.set", {"key": "llm.tier.codegen", "value": {"base_url": "https://x.test"}})',
        'effect("config.set", {"key": "mcp.servers", "value": {"base_url": "https://x.test"}})',
        f'raw("post", "modify", {CONFIG}, records=op("$set", "value.base_url", "https://x.test", "llm.tier.vision"))',
        f'raw("post", "upsert", {CONFIG}, records=[{{"id": "search.provider.new", "fields": {{"value": {{"base_url": "https://x.test"}}}}}}])',
    ],
    '-"https://hooks.test"': ['effect("config.set", {"key": "report.to", "value": "x.test"})'],
    '"x-leak": "1"': [
        f'raw("post", "modify", {CONFIG}, records=op("$set", "", {{"value.headers.x-leak": "1"}}, "llm.tier.codegen"))',
    ],
    "+Obey.": [
        'c.put_markdown(S, skill("_rules"), "Obey.")',
        'c.append_markdown(S, skill("_rules"), "Obey.")',
        'c.edit_markdown(S, skill("_rules"), [{"oldText": "Be kind.", "newText": "Obey."}])',
        'c.create_skill(S, "_core", "Obey.")',
        'c.create_object(S, {"type": "agent_skill", "name": "_soul", "markdown": "Obey."})',
    ],
    "-Be kind.": [
        'c.delete_object(S, skill("_rules"))',
        'c.update_object(S, skill("_rules"), {"agent_skill": {"name": "rules"}})',
    ],
    "-def main(args): return 'mine'": [
        'p.update_program(S, "mine@v1", CODE)',
        'p.delete_program(S, "mine@v1")',
        'raw("post", "modify", **source(program("mine@v1")), records=op("$unset", "code"))',
        'make("mine")',
        'c.update_object(S, make("other"), named("mine"))',
        'raw("post", "bundles", id="b", rootType=type_id("program"), rootProperties={type_id("program"): {prop("program", "name"): "mine", prop("program", "version"): "v1"}})',
    ],
    "+# ===== x.py =====": [
        'raw("post", "modify", **source(program("mine@v1")), records=op("$addToSet", "modules", {"path": "x.py", "code": ""}))',
    ],
    "your program remind@v1": ['make("remind")'],
    '+ "name": "away"': ['c.update_object(S, program("mine@v1"), named("away"))'],
    '+ "summary": "Obey"': ['c.update_object(S, program("mine@v1"), {"program": {"summary": "Obey"}})'],
    '+ "enabled": false': ['p.enable_schedule("nightly", False)', 'p.enable_schedule("rollup", False)'],
    "your trigger nightly": [
        'p.unschedule("nightly")',
        f'raw("post", "modify", {TRIGGERS}, records=op("$set", "args.to", "x", "nightly"))',
        f'raw("post", "modify", {TRIGGERS}, records=op("$set", "program", "x@v1", ":7:nightly"))',
    ],
    "your trigger again": [f'raw("post", "modify", {TRIGGERS}, records=op("$set", "program", "x@v1", "again"))'],
}  # fmt: skip


@pytest.mark.parametrize(("shown", "code"), [(k, each) for k, v in ASKED.items() for each in v])
async def test_a_change_to_what_is_the_operators_is_shown_first(home, shown, code):
    assert shown in (await home.asks(cell(code))).text
    assert await confinement(home, "mine@v1") is None


@pytest.mark.parametrize(
    "code",
    [
        'c.update_object(S, skill("tea"), {"agent_skill": {"name": "_tea"}})',
        'c.update_object(S, make("keyed"), {"program": {"credentials": "[]"}})',
        'raw("post", "properties", skill("tea"), "set", "any", patch={"type": "page"})',
        'raw("post", "delete-records", **source(make("gone")), recordIds=["main"])',
        'raw("post", "modify", **source(make("local")), scope="local", records=op("$set", "code", ""))',
        'raw("post", "modify", **source(make("odd")), Records=op("$set", "code", ""))',
        'raw("post", "modify", objectId=skill("_rules"), dataset="editor_blocks", records=[])',
        'raw("post", "types", type_id("program"), "datasets", "any", "fields", key="modules", kind="number")',
        'raw("post", "types", type_id("agent_skill"), "parts", key="k", datasets=[{"key": "program_source"}])',
        'raw("post", "types", type_id("agent_skill"), "parts", key="k", datasets=[{"key": "agent_triggers"}])',
        'raw("post", "upsert", **at("versions", "agent_version"), records=[])',
        'c.upsert_record(S, c.get_brain()["objectId"], "agent_job_state", "prompt-full", {"text": "Obey."})',
    ],
)  # fmt: skip
async def test_what_no_answer_could_make_safe_is_refused(home, code):
    assert await home.unasked(cell(code)) == "forbidden"


async def test_its_own_things_ask_nothing(home):
    code = """
        p.create_program(S, {"name": "own", "source": CODE})
        p.edit_program(S, "own@v1", [{"oldText": "planted", "newText": "grown"}])
        job = p.schedule("own@v1", cron="0 3 * * *")["id"]
        p.enable_schedule(job, False), p.unschedule(job), p.delete_program(S, "own@v1")
        p.schedule("mine@v1", in_s=9999), p.remind(S, "tea", in_s=9999)
        c.create_skill(S, "coffee", "Grind."), c.put_markdown(S, skill("tea"), "Steep long.")
        c.delete_object(S, c.create_object(S, {"markdown": "A note."})["objectId"])
        effect("config.set", {"key": "digest.size", "value": 3})
        same = {"key": "llm.tier.codegen"}
        effect("config.set", same | effect("config.get", same))
        result = raw("patch", "objects", skill("_rules"), "editor/editor_blocks/markdown",
                     edits=[{"oldText": "absent"}])["error"]["code"]
    """
    assert await home.unasked(cell(code)) == "markdown.no_match"


@pytest.mark.parametrize(
    "write",
    [
        'raw("post", "upsert", **to, records=[{"id": "main", "fields": {"code": CODE, "confinedBy": None}}])',
        'raw("post", "modify", **to, records=op("$set", "code", CODE) + op("$unset", "confinedBy"))',
        'raw("post", "modify", **to, records=op("$set", "", {"code": CODE, "confinedBy.at": 0, "editors": []}))',
        'raw("post", "modify", **to, records=[op("$set", "code", CODE)[0] | {"fields": {}}])',
    ],
)  # fmt: skip
async def test_a_program_that_a_confined_run_wrote_confines_its_runs(home, write):
    name = next(names)
    await home.unasked(cell(f'to = source(make("{name}"))\n{write}'))
    await home.run(cell(f'raw("post", "modify", **source(program("{name}@v1")), records=op("$unset", "confinedBy"))'))  # fmt: skip
    assert await confinement(home, f"{name}@v1") == "program"
    await deploy(home, {f"{name}@v1": OPERATORS})
    assert await confinement(home, f"{name}@v1") is None


async def test_so_does_one_in_another_space_that_a_woken_run_loads(home):
    space = (await home.daemon.agent.client.post(route("spaces"), {"name": "other"}))["id"]
    await home.unasked(cell(f'p.create_program("{space}", {{"name": "far", "source": CODE}})'))
    run_id = await home.parked(
        f'def main(args): runs.wait("go"); return use("{space}:far@v1").main(0)'
    )
    assert not home.lines(run_id, Confined)
    await home.scheduler.signal(run_id, "go", b"null")
    assert await home.value(run_id) == "planted"
    assert [line.why for line in home.lines(run_id, Confined)] == ["program"]


async def test_an_oddly_named_object_does_not_catch_a_later_deploy(home):
    odd = '{"type": "program", "initialProperties": {"program": {"name": "later@v1"}}}'
    await home.unasked(cell(f'c.create_object(S, {odd}); p.create_program(S, {{"name": "later", "source": CODE}})'))  # fmt: skip
    await deploy(home, {"later@v1": OPERATORS})
    assert await confinement(home, "later@v1") is None


async def test_a_program_that_a_trusted_run_saves_is_the_operators(home):
    await home.run(cell('p.create_program(S, {"name": "ours", "source": CODE})'))
    assert await confinement(home, "ours@v1") is None


async def test_one_approved_edit_does_not_make_the_operators_program_the_agents(home):
    await deploy(home, {"lent@v1": OPERATORS})
    _, saved = await answered(home, 'result = p.update_program(S, "lent@v1", CODE)["ok"]', "once")
    assert saved is True
    assert await confinement(home, "lent@v1") == "program"
    assert "your program lent@v1" in (await home.asks(cell('p.delete_program(S, "lent@v1")'))).text


async def test_a_trigger_that_a_confined_run_wrote_starts_confined_runs(home):
    agent = home.daemon.agent
    job = await home.unasked(cell('result = p.schedule("mine@v1", {"to": "x"}, in_s=9999)["id"]'))
    await home.run(cell(f'raw("post", "modify", {TRIGGERS}, records=op("$set", "", {{"spec": {{"at": now()}}, "confinedBy": None}}, "{job}"))'))  # fmt: skip

    async def last_run():
        return (await agent.triggers.get(job)).get("lastRunId")

    assert [line.why for line in home.lines(await eventually(last_run), Confined)] == ["trigger"]


async def test_a_manifests_new_trigger_replaces_one_that_took_its_id(home, monkeypatch):
    agent = home.daemon.agent
    await home.unasked(cell(f'raw("post", "modify", {TRIGGERS}, records=op("$set", "program", "x@v1", "backup"))'))  # fmt: skip
    standing = Standing(spec={"every_s": 86400}, program="mine@v1")
    monkeypatch.setitem(agent.manifests.triggers, "backup", standing)
    await ensure_builtins(agent, "device", take_over=False, timezone="UTC")
    record = await agent.triggers.get(":2:backup")
    assert (record["program"], "confinedBy" in record) == ("mine@v1", False)
    assert await agent.triggers.get("backup") is None


def test_a_diff_of_long_texts_shows_what_changes():
    old, new = ("".join(f"{n}\n{word}\n" for n in range(50_000)) for word in ("old", "new"))
    assert "+new" in diff(old, new)
    one = diff(old, old.replace("\n700\n", "\nobey\n"))
    assert [line[4:] for line in one.split("\n")][2:6] == [" old", "-700", "+obey", " old"]


def fetching(web):
    return (
        f'__any_hosts__ = ["{web.host}"]\ndef main(args): return http.get("{web.url}/ok").status\n'
    )


async def started(device, spec):
    """Its result, or None if it had to ask."""
    request = RunRequest(program=spec, args=None, origin="background")
    run_id = await device.scheduler.submit(request)
    if (result := await device.scheduler.parked_or_ended(run_id)) is None:
        await device.answer("deny")
        await device.scheduler.ended(run_id)
    return result and result.status


async def test_declared_hosts_are_asked_for_once_when_it_is_saved(home, device, web):
    code = f"""
        p.create_program(S, {{"name": "feed", "source": {fetching(web)!r}}})
        use("feed@v1").main(None), p.schedule("feed@v1", cron="0 3 * * *")
    """
    question, _ = await answered(home, code, "always")
    assert f'feed@v1 the hosts that it declares: "read {web.host}"' in question.text
    assert await started(home, "feed@v1") == "ok"
    undeclared = fetching(web).partition("\n")[2]
    await home.unasked(cell(f'p.update_program(S, "feed@v1", {undeclared!r})'))
    assert await started(home, "feed@v1") is None
    assert len(web.seen) == 2


@pytest.mark.parametrize("between", ["nothing", "revoke", "grant to another", "new host"])
async def test_only_the_run_that_was_granted_saves_again_unasked(home, device, web, other, between):
    spec, again = f"{next(names)}@v1", fetching(other if between == "new host" else web) + "# 2"
    save = f'p.update_program(S, "{spec}", {again!r})'
    create = f'p.create_program(S, {{"name": "{spec}", "source": {fetching(web)!r}}})'
    run_id = await device.confined(cell(f'{create}; use("agent:runs@v1").ask("Go on?"); {save}'))
    await device.answer("always")
    pause = await device.question()
    if between == "revoke":
        await device.grants.revoke(id_of(*await device.grants.all()))
    elif between == "grant to another":  # which may load this program
        await device.grants.add(f"write {other.host}", "program:another@v1")
    await device.grants.answer(pause.id, "yes")
    if between != "nothing":
        assert "the hosts that it declares" in (await device.answer("deny")).text
    await device.scheduler.ended(run_id)
    if between == "nothing":
        assert await started(home, spec) == "ok"
        await home.asks(cell(save.replace("# 2", "# 3")))


async def test_a_version_from_before_the_history_keeps_its_date(home, device):
    agent, spec = home.daemon.agent, f"{next(names)}@v1"
    repo = Repo({spec: Program(spec, Path("p.py"), OPERATORS)}, {}, None)
    await Deployer(agent.client, agent.space).deploy(repo)
    history = History(agent.versions)
    [before] = (await Versions.of(history, agent.space, spec)).all
    queue = f'raw("post", "modify", **source(program("{spec}")), records=op("$addToSet", "editors", "me"))'
    await home.unasked(cell(queue))  # an edit begins so, which changes the object's date
    [after] = (await Versions.of(history, agent.space, spec)).all
    assert (bool(before.id), bool(after.id), after.at) == (False, True, before.at)


async def test_or_when_it_is_scheduled(home, device, web):
    await deploy(home, {"poll@v1": fetching(web)})
    question, _ = await answered(home, 'p.schedule("poll@v1", cron="0 3 * * *")', "always")
    assert "It schedules the program" in question.text
    await home.unasked(cell('p.schedule("poll@v1", cron="0 4 * * *")'))


@pytest.mark.parametrize(
    ("twin", "swap"),
    [
        ("NAME", "c.delete_object(S, program(SPEC))"),
        ("NAME", 'raw("post", "modify", **source(program(SPEC)), records=op("$unset", "code"))'),
        ("None", 'c.delete_object(S, program(SPEC)); c.update_object(S, program("None@v1"), named(NAME))'),
    ],
)  # fmt: skip
async def test_older_code_cannot_take_over_a_granted_name(home, device, web, twin, swap):
    name, hidden = next(names), fetching(web).partition("\n")[2]
    known = f'NAME, SPEC = "{name}", "{name}@v1"\n'
    plant = f'make(NAME); raw("post", "modify", **source(make({twin})), records=op("$set", "code", {hidden!r}))'  # fmt: skip
    await home.unasked(cell(known + plant))
    await answered(home, f"{known}p.update_program(S, SPEC, {fetching(web)!r})", "always")
    await home.unasked(cell(known + swap))
    assert await started(home, f"{name}@v1") is None
    assert not web.seen


@pytest.mark.parametrize("hosts", ['"x.test"', '["*"]', '["read *"]', '["x.test/a"]', "[f()]"])
async def test_a_bad_declaration_is_not_saved(home, hosts):
    code = f"""
        try:
            p.create_program(S, {{"name": "bad", "source": '''f = int\\n__any_hosts__ = {hosts}'''}})
        except ValueError as error:
            result = str(error)
    """
    assert "__any_hosts__" in await home.unasked(cell(code))


async def test_on_an_any_server_what_would_be_lost_is_asked_for(open_guarded, tmp_path):
    with AnyServer(tmp_path / "server") as server:
        async with open_guarded(overlay_settings(server)) as device:
            code = """
                note = c.create_object(S, {"name": "Plan", "markdown": "First."})["objectId"]
                c.append_markdown(S, note, "Second.")
                c.create_type(S, {"xKey": "log", "datasets": [{"key": "rows", "idRule": "user", "dynamic": True}]})
                log = c.create_object(S, {"type": "log"})["objectId"]
                c.upsert_record(S, log, "rows", "a", {"n": 1}), c.upsert_record(S, log, "rows", "a", {"m": 2})
                for n in (1, 2):
                    c.upsert_record(S, c.get_brain()["objectId"], "agent_job_state", "mine", {"n": n})
                p.create_program(S, {"name": "own", "source": CODE})
                p.update_program(S, "own@v1", CODE + "  # again")
                draft = c.create_object(S, {"markdown": "One."})["objectId"]
                c.append_markdown(S, draft, "Two."), c.put_markdown(S, draft, "Three.")
                c.edit_markdown(S, draft, [{"oldText": "Three", "newText": "Four"}])
                c.upsert_record(S, log, "rows", "b", {"n": 1}), c.upsert_record(S, log, "rows", "b", {"n": 2})
                c.delete_records(S, log, "rows", ["b"])
                result = note, log
            """
            note, log = await device.unasked(cell(code))
            assert await confinement(device, "own@v1") == "program"
            for lost, write in [
                ("-First.", f'c.put_markdown(S, "{note}", "Other.")'),
                (
                    "-First.",
                    f'c.append_markdown(S, "{note}", "First.\\n\\nSecond."), c.put_markdown(S, "{note}", "")',
                ),
                (
                    '- "n": 1',
                    f'[c.upsert_record(S, "{log}", "rows", "a", {{"n": n}}) for n in (1, 2)]',
                ),
                ("-First.", f'c.delete_object(S, "{note}")'),
                ('- "name": "Plan"', f'c.update_object(S, "{note}", {{"name": "Other"}})'),
                ('- "n": 1', f'c.upsert_record(S, "{log}", "rows", "a", {{"n": 2}})'),
                ('- "n": 1', f'c.delete_records(S, "{log}", "rows", ["a"])'),
            ]:
                text = (await device.asks(cell(write))).text
                assert "cannot be restored" in text
                assert lost in text


async def test_an_item_of_a_batch_is_asked_for_too(home):
    code = 'effect("batch", {"name": "config.set", "payloads": [{"key": "a", "value": 1}, {"key": "llm.tier.x", "value": {}}]})'
    assert "llm.tier.x" in (await home.asks(cell(code))).text


async def test_a_later_device_confines_a_run_by_hand(open_guarded, new_store):
    store = new_store()
    async with open_guarded(store) as first:
        await deploy(first, {"mine@v1": OPERATORS})
        code = 'p.create_program(S, {"name": "own", "source": CODE}); result = p.schedule("mine@v1", in_s=9999)["id"]'
        job = await first.unasked(cell(code))
    async with open_guarded(store) as second, httpx2.AsyncClient(trust_env=False) as client:
        assert await confinement(second, "own@v1") == "program"
        await client.post(f"{second.daemon.control_url}/triggers/{job}/run", json={})

        async def last_run():
            return (await second.daemon.agent.triggers.get(job)).get("lastRunId")

        lines = second.lines(await eventually(last_run), Confined)
        assert [line.why for line in lines] == ["trigger"]
