"""progress, config, status, remind, ui and programs, against a real daemon in both store modes."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cells import cell
from tests.support.daemon import ok
from tests.support.provider import raw, say, status
from tests.support.provider_wire import anthropic_body
from tests.support.wait import until

TOOL = '''"""Do sums."""
__any_tool__ = True

@span(kind="getter")
def double(n):
    """Twice n."""
    return n * 2

def main(args):
    return double(args["n"])
'''
_names = (f"mine{n}" for n in itertools.count())


@pytest.fixture(scope="module")
def daemon_toml(module_provider):
    return '[agent]\nname = "Miso"\n' + module_provider.toml()


@pytest.fixture
def programs(run):
    """Like `run`, with `p` bound, and an unused program `name` and `spec`."""
    name = next(_names)
    bound = f"p = use('agent:programs@v1'); name, spec = '{name}', '{name}@v1'"
    return lambda body, **args: run(f"\n        {bound}\n{body}", tool=TOOL, **args)


def message_with(daemon, text):
    return until(lambda: next((m for m in daemon.messages() if text in m.get("text", "")), None))


def test_a_bar_is_a_row_of_the_process_registry(each_daemon, run):
    process_id, [job] = run("""
        pg = use("agent:progress@v1")
        pg.start(space, "sync", "Syncing", total=10, program="ignored")
        pg.tick(space, "sync", 4, detail="é" * 900)
        process_id = pg.tick(baoSpaceConfig, "sync", 5.5)
        return process_id, [job for job in pg.jobs(space) if job["job"] == "sync"]
    """)
    rows = {row["id"]: row for row in ok(each_daemon.store.get("/v1/processes"))["processes"]}
    row = rows[process_id]
    assert process_id == f"sync.{each_daemon.space}"
    assert (row["kind"], row["scope"], row["target"]) == ("agent", "account", each_daemon.space)
    assert job == {
        "job": "sync",
        "label": "Syncing",
        "status": "running",
        "current": 5,
        "total": 10,
        "detail": "é" * 512,
        "error": None,
    }


def test_a_later_run_relabels_a_bar_and_ends_it_with_a_notice(each_daemon, run):
    run("use('agent:progress@v1').start(space, 'copy', 'Copying', total=8, detail='first')")
    [job], asked = run("""
        pg = use("agent:progress@v1")
        pg.tick(space, "copy", 8, label="Checking")
        jobs = [j for j in pg.jobs(space) if j["job"] == "copy"]
        return jobs, c.cancel_process(f"copy.{space}")
    """)
    assert (job["label"], job["total"], job["detail"]) == ("Checking", 8, "first")
    assert "subscribers" in asked
    assert run("return use('agent:progress@v1').done(space, 'copy', notify=space)") == 1
    notice = message_with(each_daemon, "Job copy is DONE — 8/8")
    assert notice["agent"] == {"name": "trigger:copy", "done": True}


def test_a_missing_row_is_registered_and_a_lost_notice_fails_nothing(each_daemon, run):
    jobs, finished, (kind, _) = run("""
        pg = use("agent:progress@v1")
        pg.tick(space, "late", 3, total=9)
        pg.fail(space, "broken", ValueError("quota exceeded"), "page 2", notify=baoSpaceConfig)
        finished = pg.done(space, "never", notify="no such space")
        return {j["job"]: j for j in pg.jobs(space)}, finished, refusal(pg.start, space, "a b", "x")
    """)
    assert (jobs["late"]["current"], jobs["late"]["total"]) == (3, 9)
    broken = jobs["broken"]
    assert (broken["status"], broken["error"], broken["detail"]) == (
        "failed",
        "quota exceeded",
        "page 2",
    )
    assert (finished, kind) == (0, "ValueError")
    assert message_with(each_daemon, "Job broken FAILED: quota exceeded")


def test_config_is_read_and_changed_but_never_a_secret(run):
    listed, refusals = run("""
        config = use("agent:config@v1")
        assert config.set("my.colour", ["teal"]) == {"key": "my.colour", "value": ["teal"]}
        assert config.get("my.colour") == ["teal"]
        config.set_model("llm.tier.vision", "another")
        return config.list(space), [
            refusal(config.get, "my.unset"),
            refusal(config.get, "llm.key.anthropic"),
            refusal(config.set, "llm.key.anthropic", "x"),
            refusal(config.set_model, "my.colour", "x"),
        ]
    """)
    assert listed["my.colour"] == ["teal"]
    assert listed["llm.tier.vision"]["model"] == "another"
    assert listed["llm.tier.vision"]["provider"] == "anthropic"
    assert [kind for kind, _ in refusals] == ["ConfigError"] * 3 + ["ValueError"]


def test_the_status_line_reaches_presence(each_daemon, run):
    assert run("return use('agent:status@v1').set('Sorting mail')")["line"] == "Sorting mail"
    assert ok(each_daemon.control.get("/status"))["envelope"]["data"]["line"] == "Sorting mail"


def test_a_reminder_arrives_under_the_agents_name_and_can_be_set_again(each_daemon, programs):
    ids = [programs("        return p.remind(baoSpaceConfig, 'tea', 0.1)['id']") for _ in range(2)]
    assert len(set(ids)) == 2

    def reminders():
        found = [m for m in each_daemon.messages() if m.get("text") == "⏰ Reminder: tea"]
        return found if len(found) == 2 else None

    assert [m["agent"] for m in until(reminders)] == [{"name": "Miso", "done": True}] * 2
    listed = "        return [row['id'] for row in p.list_schedules(args['all'])]"
    until(lambda: not set(ids) & set(programs(listed, all=False)))
    assert set(ids) <= set(programs(listed, all=True))
    assert each_daemon.run(program="agent:remind@v1", args={})["error"]["type"] == "ValueError"


def test_a_program_is_created_edited_and_deleted(programs):
    made, values, listed, gone = programs("""
        made = p.create_program(space, {"name": name, "source": args["tool"]})
        values = [use(spec).double(4)]
        p.edit_program(space, spec, [{"oldText": "n * 2", "newText": "n * 3"}])
        values.append(use(spec).double(4))
        listed = [row for row in c.list_programs(space) if row["spec"] == spec]
        p.delete_program(space, spec)
        gone = refusal(use, spec)
        assert p.create_program(space, {"name": name, "source": args["tool"]})["ok"]
        return made, values, listed, gone
    """)
    assert (made["ok"], made["anyTool"], made["probe"], values) == (True, True, "ok", [8, 12])
    assert [(row["summary"], row["anyTool"]) for row in listed] == [("Do sums.", True)]
    assert "program not found" in gone[1]


@pytest.fixture
def package(programs):
    """Like `programs`, with `spec` a package whose main gives 1 + 10."""
    programs("""
        made = p.create_program(space, {"name": name, "source": args["tool"]})
        modules = [
            {"path": "run.py", "code": "from .ten import n\\ndef main(args): return 1 + n\\n"},
            {"path": "ten.py", "code": "n = 10\\n"},
        ]
        fields = {"code": "'Add.'\\nfrom .run import main\\n", "modules": modules}
        c.upsert_record(space, made["objectId"], "program_source", "main", fields)
    """)
    return programs


def test_a_package_shows_its_modules_and_keeps_them_when_it_is_updated(package):
    spec, shown, again, module, value, trigger = package("""
        shown = p.get_source(space, spec)
        p.update_program(space, spec, shown.replace("Add", "Sum"))
        trigger = p.schedule(spec, in_s=3600)["id"]
        texts = p.get_source(space, spec), p.get_source(space, f"{spec}/ten.py")
        return spec, shown, *texts, use(spec).main({}), p.unschedule(trigger)
    """)
    assert shown.startswith("'Add.'\nfrom .run import main\n")
    assert shown.endswith(f"{spec}/run.py, {spec}/ten.py")
    assert (again, module, value) == (shown.replace("Add", "Sum"), "n = 10\n", 11)
    assert trigger["ok"]


def test_a_module_is_changed_by_its_path_and_checked_with_its_package(package):
    refusals, value = package("""
        p.edit_program(space, f"{spec}/run.py", [{"oldText": "1 +", "newText": "2 +"}])
        p.update_program(space, f"{spec}/ten.py", "n = 20")
        return {
            "ten.py, line 1": refusal(p.update_program, space, f"{spec}/ten.py", "import socket"),
            "'run.py', 'ten.py'": refusal(p.get_source, space, f"{spec}/absent.py"),
            "not among": refusal(p.delete_program, space, f"{spec}/ten.py"),
        }, use(spec).main({})
    """)
    assert [word for word, (_, message) in refusals.items() if word not in message] == []
    assert value == 22


def test_a_schedule_whose_id_was_used_before_is_found(each_daemon, programs):
    record = {"kind": "cron", "spec": {"every_s": 3600}, "program": "agent:remind@v1"}
    each_daemon.put("agent_triggers", ":2:again", record)
    assert programs("        return p.unschedule('again')") == {"ok": True, "id": "again"}
    assert each_daemon.records("agent_triggers", filter={"id": ":2:again"}) == []


def test_edits_made_at_the_same_time_are_all_kept(programs):
    programs("""
        p.create_program(space, {"name": name, "source": args["tool"] + "# a b c d\\n"})
    """)
    edit = """
        old, new = f" {args['letter']} ", f" {args['letter'].upper()} "
        p.edit_program(space, spec, [{"oldText": old, "newText": new}])
    """
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda letter: programs(edit, letter=letter), "abc"))
    assert programs("        return p.get_source(space, spec)").endswith("# A B C d\n")


def test_an_editor_that_was_stopped_holds_up_no_other_for_long(programs):
    source = programs("""
        made = p.create_program(space, {"name": name, "source": args["tool"]})
        c.upsert_record(space, made["objectId"], "program_source", "main", {"editors": ["gone"]})
        p.now = iter(range(0, 600, 15)).__next__  # a clock that leaps
        p.edit_program(space, spec, [{"oldText": "n * 2", "newText": "n * 3"}])
        return p.get_source(space, spec)
    """)
    assert "n * 3" in source


def test_a_bad_program_is_refused_with_the_reason_and_nothing_is_written(programs):
    doc = '"""Fine."""\n'
    sources = {
        "line 2": doc + "def main(:\n",
        "socket": doc + "import socket\n",
        "async": doc + "async def main(args): pass\n",
        "docstring": TOOL.partition("\n")[2],
        "80": TOOL.replace("Do sums.", "x" * 81),
        "half needs @span": TOOL + 'def half(n):\n    """Half."""\n',
        "double needs a docstring": TOOL.replace('    """Twice n."""\n', ""),
    }
    refusals, unchanged = programs(
        """
        def create(**body):
            return refusal(p.create_program, space, {"name": name, "source": args["tool"]} | body)
        def edit(old, new):
            return refusal(p.edit_program, space, spec, [{"oldText": old, "newText": new}])
        refusals = {word: create(source=source) for word, source in args["sources"].items()}
        refusals |= {"daily-digest": create(name="my/tool"), "v1": create(version="two")}
        refusals |= {"agent:any@v1": create(name="any"), "bytes": create(source="\\n" * 600_000)}
        refusals["not among"] = refusal(p.update_program, space, spec, args["tool"])
        p.create_program(space, {"name": name, "source": args["tool"]})
        refusals |= {"exists": create(), "does not occur": edit("triple", "x")}
        refusals |= {"more than once": edit("double", "x"), "main": edit("def main", "def _main")}
        return refusals, p.get_source(space, spec) == args["tool"]
        """,
        sources=sources,
    )
    for word, (kind, message) in refusals.items():
        assert kind == "ValueError", message
        assert word in message
    assert unchanged


def test_a_program_that_fails_to_load_is_saved_but_no_tool_until_mended(programs):
    broken, tools, mended = programs("""
        broken = p.create_program(space, {"name": name, "source": args["tool"] + "1 / 0\\n"})
        tools = [row["spec"] for row in c.list_programs(space, tools_only=True)]
        mended = p.edit_program(space, spec, [{"oldText": "1 / 0", "newText": ""}])
        return broken, spec in tools, mended
    """)
    assert (broken["ok"], broken["saved"], broken["anyTool"], tools) == (False, True, False, False)
    assert broken["probe"].startswith("ZeroDivisionError")
    assert (mended["ok"], mended["anyTool"]) == (True, True)


def test_a_program_that_exits_as_it_loads_does_not_end_its_author(programs):
    made = programs("""
        return p.create_program(space, {"name": name, "source": args["tool"] + "raise SystemExit"})
    """)
    assert (made["ok"], made["anyTool"], made["probe"]) == (False, False, "SystemExit: ")


def test_runs_that_race_to_create_a_program_leave_one(programs):
    create = """
        try:
            return p.create_program(space, {"name": name, "source": args["tool"]})["ok"]
        except ValueError:
            return False
    """
    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(programs, [create] * 3)) == [False, False, True]
    assert programs("        return [r['spec'] for r in c.list_programs(space)].count(spec)") == 1


def test_a_program_is_scheduled_paused_and_unscheduled(each_daemon, programs):
    trigger = programs("""
        p.create_program(space, {"name": name, "source": args["tool"]})
        return p.schedule(spec, {"n": 1}, every_s=0.2, name="Sums, often")["id"]
    """)
    assert trigger.startswith("sums-often-")
    runs = until(lambda: each_daemon.records("agent_runs", filter={"triggerId": trigger}))
    assert runs[0]["status"] == "ok"
    paused, left = programs(
        """
        p.enable_schedule(args["id"], False)
        [paused] = [row for row in p.list_schedules() if row["id"] == args["id"]]
        p.unschedule(args["id"])
        return paused, [row["id"] for row in p.list_schedules(True)]
        """,
        id=trigger,
    )
    assert (paused["enabled"], paused["spec"]) == (False, {"every_s": 0.2})
    assert not {trigger, "chat-watch"} & set(left)


def test_a_schedule_is_checked_before_it_is_written(programs):
    due, refusals, added = programs("""
        due = p.remind(space, "x", at="2090-07-01 09:00", tz="Europe/Berlin")
        before = len(p.list_schedules(True))
        def schedule(program="agent:remind@v1", **timing):
            return refusal(p.schedule, program, **timing)
        return due["nextRunAt"], {
            "exactly one": schedule(in_s=1, cron="@daily"),
            "in_s": schedule(in_s="2 minutes"),
            "spec.cron": schedule(cron="61 * * * *"),
            "time zone": schedule(cron="@daily", tz="Mars/Olympus"),
            "every_s": schedule(every_s=0),
            "past": schedule(at="2001-01-01"),
            "milliseconds": schedule(at=now() * 1000),
            "objectId": schedule(event={"dataset": "chat_messages"}),
            "filters": schedule(event={"objectId": chat, "dataset": "a", "filters": {}}),
            "another key": schedule(args={"event": 1}, event={"objectId": chat, "dataset": "a"}),
            "timeoutSeconds": schedule(in_s=1, limits={"timeoutSeconds": 5}),
            "program not found": schedule("absent@v1", in_s=1),
            "no main": schedule("agent:config@v1", in_s=1),
            "no schedule": refusal(p.unschedule, "absent"),
            "built in": refusal(p.unschedule, "rollup"),
            "text": refusal(p.remind, space, " ", 1),
        }, len(p.list_schedules(True)) - before
    """)
    assert due == 3802575600  # 07:00 UTC
    for word, (kind, message) in refusals.items():
        assert kind == "ValueError", message
        assert word in message
    assert added == 0


@pytest.fixture
def mail(each_daemon, run, provider):
    """Call emailSummary on a new email; give the result and the summary that is then stored."""
    provider.reset()
    mailbox = run("""
        emails = {"key": "email_messages", "idRule": "user", "dynamic": True}
        c.create_type(space, {"xKey": "mailbox", "datasets": [emails]})
        mailbox = c.create_object(space, {"type": "mailbox"})["objectId"]
        email = {"subject": "Lunch", "from": "ana@example.com", "date": instant(0)}
        email["body"] = "z" * 20000
        c.upsert_record(space, mailbox, "email_messages", "m1", email)
        return mailbox
    """)
    usual = {"method": "emailSummary", "space": each_daemon.space, "mailbox_id": mailbox}

    def summarise(**args):
        result = each_daemon.value(program="agent:ui@v1", args=usual | {"record_id": "m1"} | args)
        [email] = run("return c.query(space, args['box'], 'email_messages')", box=mailbox)
        return result, email.get("summary")

    return summarise


def test_an_email_is_summarised_once_unless_forced(mail, provider):
    provider.script(say(" Ana asks to lunch. "), say("Lunch."), tier="classify")
    assert mail() == ({"ok": True, "summary": "Ana asks to lunch."}, "Ana asks to lunch.")
    assert mail()[0] == {"ok": True, "summary": "Ana asks to lunch.", "cached": True}
    [request] = [request for request in provider.requests if request.tier == "classify"]
    assert "Subject: Lunch\nFrom: ana@example.com\nDate: " in request.text
    assert request.text.count("z") == 12_000
    assert mail(force=True) == ({"ok": True, "summary": "Lunch."}, "Lunch.")


def test_a_failed_summary_writes_nothing(mail, provider):
    provider.script(status(400, "no thanks"), say(" "), tier="classify")
    cases = {
        "no thanks": {},
        "empty": {"force": True},
        "unknown method": {"method": "other"},
        "needs mailbox_id": {"mailbox_id": None},
        "no email": {"record_id": "m2"},
        "must be text": {"record_id": {"$ne": ""}},
    }
    for word, args in cases.items():
        result, stored = mail(**args)
        assert (result["ok"], stored) == (False, None)
        assert word in result["error"]


def test_an_answer_that_the_provider_withheld_is_no_summary(mail, provider):
    reply = anthropic_body(say("Ana asks"), "m", []) | {"stop_reason": "refusal"}
    provider.script(raw(reply), tier="classify")
    result, stored = mail()
    assert (result["ok"], stored) == (False, None)


@pytest.mark.parametrize(
    ("given", "spec"),
    [
        ({"name": "count-pages"}, "count-pages@v1"),
        ({"name": " Daily  Digest "}, "Daily-Digest@v1"),
        ({"name": "2fa.check.py"}, "2fa.check@v1"),
        ({"name": "météo@v3"}, "météo@v3"),
        ({"name": "import", "version": 2}, "import@v2"),
    ],
)
def test_a_program_goes_by_the_name_that_it_was_given(daemon, given, spec):
    source = """
from dataclasses import dataclass

@dataclass
class Pair:
    n: "int"

def main(args):
    return Pair(args["n"]).n * 2
"""
    code = """
    p, name = use("agent:programs@v1"), args["given"]["name"]
    made = p.create_program(space, {**args["given"], "source": args["source"]})
    p.edit_program(space, name, [{"oldText": "* 2", "newText": "* 3"}])
    job = p.schedule(name, {"n": 1}, in_s=datetime.timedelta())
    return made["spec"], use(made["spec"]).main({"n": 2}), job["id"]
    """
    saved, value, job = cell(daemon, code, given=given, source=source)
    assert (saved, value, daemon.value(program=spec, args={"n": 3})) == (spec, 6, 9)
    (run,) = until(lambda: daemon.records("agent_runs", filter={"triggerId": job}))
    assert (run["program"], run["status"]) == (spec, "ok")
    delete = 'return use("agent:programs@v1").delete_program(space, args["name"])["spec"]'
    assert cell(daemon, delete, name=given["name"]) == spec
