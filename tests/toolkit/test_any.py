"""any@v1 in the real sandbox, on the embedded store and on a store over HTTP."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.daemon import ok
from tests.support.wait import until

NOTEBOOK = {
    "xKey": "notebook",
    "datasets": [
        {
            "key": "jots",
            "idRule": "user",
            "dynamic": True,
            "search": {"text": "line", "scope": "jots"},
            "fields": [
                {"key": "line", "kind": "string", "mutableBy": "any"},
                {"key": "origin", "kind": "string"},
                {"key": "due", "kind": "datetime", "mutableBy": "any"},
            ],
        }
    ],
}
TASK = {
    "xKey": "task",
    "name": "Task",
    "properties": [{"xKey": "status", "kind": "string"}, {"xKey": "due", "kind": "datetime"}],
}


@pytest.fixture
def fresh(run):
    """Like `run`, with `space` a new one."""
    space = run("return c.create_space('scratch')['id']")
    return lambda body, **args: run(body, space=space, **args)


@pytest.fixture
def jots(each_daemon, run):
    """Like `run`, with args["at"] the space, object and key of an empty dataset."""
    make = """
        c.create_type(space, args["type"])
        return c.create_object(space, {"type": "notebook", "name": "Garden"})["objectId"]
    """
    book = run(make, type=NOTEBOOK)
    return lambda body: run(body, at=[each_daemon.space, book, "jots"])


def effects_of(daemon, envelope):
    lines = (daemon.traces / f"{envelope['traceRef']}.jsonl").read_text().splitlines()
    return [record for record in map(json.loads, lines) if record["kind"] == "effect"]


def test_describe_lists_every_function_with_its_signature_and_summary(run):
    text, names, one = run("return describe(c), c.__all__, describe(c.upsert_records)")
    lines = {line.strip().partition("(")[0]: line for line in text.splitlines() if " — " in line}
    hidden = set(names) - set(lines)
    assert {"append_turn", "get_brain"} <= hidden
    assert not any(word in name for name in hidden for word in ("object", "record", "type"))
    assert "[getter]" in lines["query_objects"]
    assert "[mutator]" in lines["create_object"]
    assert "page_size" in one
    assert "Rejections" in one


def test_reading_one_record_loads_one_program_and_lists_nothing(each_daemon):
    each_daemon.put("agent_config", "a.b", {"key": "a.b", "value": 7})
    source = """
        def main(args):
            c = use("agent:any@v1")
            return [c.query(*args, filter={"id": "a.b"})[0]["value"] for _ in range(2)]
    """
    holder = each_daemon.address("agent_config")["objectId"]
    envelope = each_daemon.run(source, args=[each_daemon.space, holder, "agent_config"])
    assert envelope["value"] == [7, 7]
    records = effects_of(each_daemon, envelope)
    loaded = [r["input"] for r in records if r["effect"] == "module.resolve"][1:]
    assert [each.get("file", each["spec"]) for each in loaded] == ["agent:any@v1", "client.py"]
    sent = [r["effect"] for r in records if r["effect"].startswith("http.")]
    assert sent == ["http.get", "http.post", "http.post"]


@pytest.mark.parametrize(
    ("call", "module"),
    [("list_spaces()", "spaces.py"), ("general_chat(c.bao_space())", "agent.py")],
)
def test_a_call_loads_only_the_module_that_has_it(each_daemon, call, module):
    envelope = each_daemon.run(f'def main(args):\n    c = use("agent:any@v1")\n    c.{call}')
    assert envelope["status"] == "ok"
    records = effects_of(each_daemon, envelope)
    loaded = [r["input"] for r in records if r["effect"] == "module.resolve"]
    assert [each["file"] for each in loaded if "file" in each] == ["client.py", module]


def test_a_space_goes_by_name_id_or_mapping(run):
    made, found, refusals = run("""
        made = c.create_space("Work Notes", "for the office")
        ways = ["Work Notes", "work notes", made["id"], made, {"spaceId": made["id"]}]
        found = [c.get_space(way)["id"] for way in ways]
        c.create_space("twin"), c.create_space("twin")
        assert c.bao_space() == space and made["id"] in [row["id"] for row in c.list_spaces()]
        return made, found, [refusal(c.get_space, bad) for bad in ("nowhere", "twin", None, {})]
    """)
    assert found == [made["id"]] * 5
    assert [kind for kind, _ in refusals] == ["ValueError", "ValueError", "TypeError", "TypeError"]
    assert "Work Notes" in refusals[0][1]


def test_what_the_wire_lacks_says_so(run):
    refusals = run("""
        assert not hasattr(c, "no_such_function")
        calls = [c.links, c.restore, c.backlinks, c.trash]
        return [refusal(call, space, "x") for call in calls] + [
            refusal(c.create_object, space, {}, parent="x")
        ]
    """)
    assert {code for code, _ in refusals} == {"not_supported"}
    assert "links" in refusals[0][1]


def test_records_are_written_changed_read_and_deleted(jots):
    first, second, left = jots("""
        at = args["at"]
        c.upsert_record(*at, "j1", {"line": "water the ferns", "count": 1})
        [first] = c.query(*at)
        c.upsert_record(*at, "j1", first | {"line": "water the moss"})  # as read, id and all
        ops = [{"type": "$inc", "path": "count", "value": 2}]
        change = {"id": "j1", "ops": ops}
        c.modify(space, {"objectId": at[1], "dataset": "jots", "records": [change]})
        [second] = c.query(space, at[1], c.collection(space, "notebook", "jots"), limit=None)
        assert c.delete_records(*at, ["j1"])["recordIds"] == ["j1"]
        assert c.delete_records(*at, []) == {"recordIds": []}
        return first, second, [c.query(*at), len(c.query(*at, includeDeleted=True))]
    """)
    assert (first["id"], first["line"]) == ("j1", "water the ferns")
    assert (second["line"], second["count"]) == ("water the moss", 3)
    assert left == [[], 1]


def test_a_rejection_inside_a_200_raises(jots):
    burned, absent = jots("""
        at = args["at"]
        c.upsert_record(*at, "gone", {"line": "x"})
        c.delete_records(*at, "gone")
        change = {"id": "absent", "ops": [{"type": "$set", "path": "line", "value": "x"}]}
        body = {"objectId": at[1], "dataset": "jots", "records": [change]}
        return refusal(c.upsert_record, *at, "gone", {"line": "y"}), refusal(c.modify, space, body)
    """)
    assert burned[0] == absent[0] == "record.rejected"
    assert "gone" in burned[1]


def test_a_bulk_write_outgrows_the_body_limit_and_reports_rejections_by_position(jots):
    result, stored, message = jots("""
        at = args["at"]
        c.upsert_record(*at, "r650", {"origin": "fixed"})
        fields = {"origin": "bulk", "pad": "é" * 1500}
        rows = [{"id": f"r{n}", "fields": fields} for n in range(700)]
        try:
            c.upsert_records(*at, rows)
        except c.AnyError as error:
            return error.details, len(c.query(*at, projection={"id": 1})), error.message
    """)
    assert (result["created"], result["updated"], stored) == (699, 0, 700)
    assert [(r["index"], r["id"], r["code"]) for r in result["rejections"]] == [
        (650, "r650", "upsert.immutable_field")
    ]
    assert result["stored"] == [f"r{n}" for n in range(700) if n != 650]
    assert "r650: origin is write-once (699 of 700 records are stored)" in message


def test_mistakes_that_the_store_would_answer_with_nothing_are_refused(jots):
    found, refusals = jots("""
        at = args["at"]
        c.upsert_record(*at, "j1", {"due": instant(2000)})
        return len(c.query(*at, filter={"due": {"$gt": instant(1000)}})), [
            refusal(c.query, space, at[1], "jotz"),
            refusal(c.upsert_record, space, at[1], "jotz", "j1", {"a": 1}),
            refusal(c.query, *at, filter={"due": {"$gt": 1000}}),
            refusal(c.query, *at, filter={"$or": [{"id": "j1"}, {"due": "2020-01-01"}]}),
            refusal(c.query, *at, filter={"due": {"$ne": 5}}),
            refusal(c.query, space, chat, "chat_messages", filter={"createdAt": {"$gte": 5}}),
            refusal(c.query, *at, order=["id"]),
            refusal(c.upsert_records, *at, [{"id": "flat", "value": {"line": "no fields"}}]),
        ]
    """)
    assert found == 1
    assert {kind for kind, _ in refusals} == {"ValueError"}
    assert "'jots'" in refusals[0][1]
    assert "instant(1000)" in refusals[2][1]


def test_an_id_stays_one_path_segment(run):
    code, _ = run('return refusal(c.get_object, space, "../types?x=1")')
    assert code in ("object.not_found", "EffectError")


def test_objects_go_by_xkey(fresh):
    rows, changed, left, refusals = fresh(
        """
        c.create_type(space, args["type"])
        def task(name, **values):
            body = {"type": "task", "name": name, "initialProperties": {"task": values}}
            return c.create_object(space, body)["objectId"]
        a, b = task("a", status="open", due=100), task("b", status="open", due="2030-01-01")
        task("c", status="done"), c.create_object(space, {"name": "a page"})
        wanted = {"any.type": {"$in": ["task"]}, "task.status": "open"}
        rows = c.query_objects(space, filter=wanted, sort=["-task.due"])
        c.update_object(space, a, {"name": "A", "task": {"status": "done", "due": None}})
        c.delete_object(space, b)
        return rows, c.get_object(space, a), c.query_objects(space, sort=["any.name"]), [
            refusal(c.create_object, space, {"type": "tusk"}),
            refusal(c.create_object, space, {"type": "task", "status": "open"}),
            refusal(c.update_object, space, a, {"name": "lost", "task": {"state": 1}}),
            refusal(c.query_objects, space, filter={"status": "open"}),
            refusal(c.query_objects, space, filter={"task.due": {"$lt": 5}}),
            refusal(c.add_property, space, "task", {"xKey": "status", "kind": "number"}),
        ]
        """,
        type=TASK,
    )
    assert [row["any"] for row in rows] == [{"type": "task", "name": n} for n in "ba"]
    assert rows[1]["task"] == {"status": "open", "due": {"$date": "1970-01-01T00:01:40.000Z"}}
    assert (changed["any"]["name"], changed["task"]["status"]) == ("A", "done")
    assert changed["task"].get("due") is None
    assert [row["any"]["name"] for row in left] == ["A", "a page", "c"]
    assert {kind for kind, _ in refusals} == {"ValueError"}


def test_types_grow_and_list(fresh):
    types, properties, datasets, everywhere = fresh(
        """
        first = c.create_type(space, args["type"])
        assert c.create_type(space, args["type"]) == first
        c.add_property(space, "task", {"xKey": "size", "kind": "number"})
        made = c.create_dataset(space, "task", {"key": "log", "dynamic": True})
        assert made["collection"] == first["typeId"] + "_log"
        task = c.create_object(space, {"type": "task"})["objectId"]
        [picked] = c.upsert_record(space, task, "log", "", {"a": 1})["recordIds"]
        assert c.query(space, task, "log")[0]["id"] == picked
        listings = c.list_types(space), c.list_properties(space, "task")
        return *listings, c.list_datasets(space, "task"), c.list_datasets(space)
        """,
        type=TASK,
    )
    assert "task" in [row["xKey"] for row in types]
    assert {row["xKey"] for row in properties} == {"status", "due", "size"}
    assert {row["key"] for row in datasets} == {"editor_blocks", "log"}
    assert "log" in [row["key"] for row in everywhere]


def test_markdown_edits_are_all_or_none(fresh):
    text, refusals, objects = fresh("""
        page = c.create_object(space, {"markdown": "# Plan\\n\\ntea, tea"})["objectId"]
        assert c.append_markdown(space, page, "and cake")["inserted"]
        c.edit_markdown(space, page, [
            {"oldText": "tea", "newText": "cake", "replaceAll": True},
            {"oldText": "and cake", "newText": "and tea"},
        ])
        def edits(*olds):
            cuts = [{"oldText": old, "newText": ""} for old in olds]
            return refusal(c.edit_markdown, space, page, cuts)
        refusals = [edits("Plan", "jam"), edits("cake"), edits("and t", "tea"), edits("")]
        c.create_type(space, {"xKey": "bare", "body": False})
        refusals.append(refusal(c.create_object, space, {"type": "bare", "markdown": "x"}))
        return c.get_markdown(space, page), refusals, len(c.query_objects(space))
    """)
    assert text == "# Plan\n\ncake, cake\n\nand tea"
    assert [code for code, _ in refusals] == [
        "markdown.no_match",
        "markdown.ambiguous_match",
        "markdown.overlapping_edits",
        "ValueError",
        "ValueError",
    ]
    assert objects == 1


def test_search_names_the_dataset_and_the_object(jots):
    jots("c.upsert_record(*args['at'], 'j1', {'line': 'prune the quinces'})")
    [hit] = until(lambda: jots("return c.search(space, 'quince', scopes=['jots'])['hits']"))
    assert (hit["key"], hit["recordId"]) == ("jots", "j1")
    assert (hit["title"], hit["type"]) == ("Garden", "notebook")
    assert {"basic", "chat", "props", "jots"} <= set(jots("return c.list_search_scopes(space)"))


def test_bundles_and_their_children_are_found_again(fresh):
    installed, listed, refusals = fresh("""
        c.create_type(space, {"xKey": "shelf"})
        first, second = (c.ensure_bundle(space, "app/v1", "App") for _ in range(2))
        assert c.get_bundle(space, "app/v1")["rootId"] == first["bundle"]["rootId"]
        child = c.bundle_child(space, "app/v1", "app/shelf/v1", "shelf")["objectId"]
        assert c.get_object(space, child)["any"]["type"] == "shelf"
        assert c.general_chat(space) == c.general_chat(space)
        return [first["installed"], second["installed"]], c.list_bundles(space), [
            refusal(c.ensure_bundle, space, "bao/v1"),
            refusal(c.ensure_bundle, space, "system:mine"),
            refusal(c.get_bundle, space, "other/v1"),
            refusal(c.chat_log, space, child),
        ]
    """)
    assert installed == [True, False]
    assert {row["id"] for row in listed} == {"app/v1", "system:general-chat/v1"}
    codes = ["ValueError", "bundle.reserved", "bundle.not_found", "bundle.not_found"]
    assert [code for code, _ in refusals] == codes


def test_runs_that_race_to_declare_the_log_each_get_their_own_seq(fresh):
    fresh("c.general_chat(space)")
    append = """
        chat = c.general_chat(space)
        return [c.append_turn(space, chat, {"userText": "same"})["seq"] for _ in range(3)]
    """
    with ThreadPoolExecutor(4) as pool:
        seqs = [seq for each in pool.map(fresh, [append] * 4) for seq in each]
    assert sorted(seqs) == list(range(1, 13))


def test_the_log_never_reuses_a_seq_or_changes_a_turn(fresh):
    turn, later, chunk, refusals = fresh("""
        chat = c.general_chat(space)
        log = c.chat_log(space, chat)["objectId"]
        c.append_turn(space, chat, {"userText": "hi", "replies": ["hello", "there"], "think": None})
        [turn] = c.query(space, log, "agent_turns")
        refusals = [
            refusal(c.append_turn, space, chat, {"seq": 1, "userText": "other"}),
            refusal(c.append_turn, space, chat, {"mood": "odd"}),
            refusal(c.upsert_record, space, log, "agent_turns", turn["id"], {"userText": "no"}),
        ]
        c.delete_records(space, log, "agent_turns", [turn["id"]])
        c.upsert_record(space, log, "agent_turns", "by-hand", {"userText": "not numbered"})
        chunk = {"fromSeq": 1, "toSeq": 1, "summary": "Greetings.", "periodStart": 60}
        c.create_chunk(space, chat, chunk)
        later = c.append_turn(space, chat, {"userText": "again"})
        return turn, later, c.query(space, log, "agent_chunks")[0], refusals
    """)
    assert (turn["id"], turn["seq"], turn["searchText"]) == ("00000001", 1, "hi hello there")
    assert turn.keys() >= {"creator", "createdAt"}
    assert later == {"recordIds": ["00000002"], "seq": 2}
    assert (chunk["seq"], chunk["periodStart"]) == (1, {"$date": "1970-01-01T00:01:00.000Z"})
    codes = ["log.seq_collision", "record.rejected", "dataset.validation"]
    assert [code for code, _ in refusals] == codes


def test_memories_have_defaults_and_rules(run):
    item, refusals, left = run("""
        # Asking for the brain as a plain child must not make it a page.
        brain = c.bundle_child(space, "bao/v1", "bao/brain/v1")["objectId"]
        assert c.get_brain() == {"objectId": brain}
        [made] = c.create_memory({"category": "fact", "context": "Likes tea"})["recordIds"]
        c.evolve_memory(made, {"tags": ["drink"], "confidence": 9})
        [item] = c.query(space, brain, "agent_memory_items")
        c.upsert_record(space, brain, "agent_job_state", "mine", {"lastSeq": 3})
        refusals = [
            refusal(c.create_memory, {"category": "fact"}),
            refusal(c.create_memory, {"category": "fact", "context": " "}),
            refusal(c.evolve_memory, made, {"importance": 11}),
            refusal(c.evolve_memory, made, {"tags": "drink"}),
            refusal(c.evolve_memory, made, {"category": "other"}),
            refusal(c.evolve_memory, "absent", {"body": "x"}),
        ]
        c.delete_memory(made)
        return item, refusals, c.query(space, brain, "agent_memory_items")
    """)
    scores = [item[key] for key in ("confidence", "importance", "salience", "accessCount")]
    assert (scores, item["tags"], left) == ([9, 5, 10, 0], ["drink"], [])
    assert item.keys() >= {"validFrom", "creator", "createdAt", "modifiedAt"}
    assert [code.partition(".")[2] for code, _ in refusals] == [
        "missing_field",
        *["invalid_field"] * 3,
        "unknown_field",
        "rejected",
    ]


def test_a_message_from_a_program_is_the_agents(fresh):
    [message], (code, _) = fresh("""
        chat = c.general_chat(space)
        c.chat_send(space, chat, {"text": "hello"})
        nameless = {"text": "x", "agent": {"name": "", "done": True}}
        return c.query(space, chat, "chat_messages"), refusal(c.chat_send, space, chat, nameless)
    """)
    assert (message["text"], message["agent"]) == ("hello", {"name": "bao", "done": True})
    assert code == "chat.agent_invalid"


def test_the_newest_ui_context_wins(fresh):
    before, after = fresh("""
        before = c.get_ui_context(space)
        kinds = dict(space_id="string", object_id="string", view="string", updated_at="number")
        properties = [{"xKey": key, "kind": kind} for key, kind in kinds.items()]
        c.create_type(space, {"xKey": "ui_context", "properties": properties})
        for at in (2000, 3000, 1000):
            values = {"space_id": "S", "object_id": f"O{at}", "view": "page", "updated_at": at}
            pointer = {"type": "ui_context", "initialProperties": {"ui_context": values}}
            c.create_object(space, pointer)
        return before, c.get_ui_context(space)
    """)
    assert before is None
    assert after == {"spaceId": "S", "objectId": "O3000", "view": "page", "updatedAt": 3000}


def test_skills_and_programs_are_listed(fresh):
    skills, text, refusals, tools = fresh("""
        assert c.list_skills(space) == c.list_programs(space) == []
        c.create_skill(space, "brewing", "Warm the pot.", "How to make tea")
        refusals = refusal(c.create_skill, space, "brewing", ""), refusal(c.get_skill, space, "x")
        shipped = effect("runtime.get", {"key": "overlays.aliases"})["value"]["agent"]
        tools = [row["spec"] for row in c.list_programs(shipped, tools_only=True)]
        return c.list_skills(space), c.get_skill(space, "brewing"), refusals, tools
    """)
    assert [(s["name"], s["description"]) for s in skills] == [("brewing", "How to make tea")]
    assert (text, {kind for kind, _ in refusals}) == ("Warm the pot.", {"ValueError"})
    assert {f"{name}@v1" for name in ("any", "progress", "config", "status", "programs")} <= {
        *tools
    }
    assert not {"ui@v1", "remind@v1", "toolcaller@v1"} & {*tools}


def test_devices_are_listed(each_daemon, run):
    assert (
        run("return c.list_devices()['self']") == ok(each_daemon.store.get("/v1/devices"))["self"]
    )


def test_open_in_ui_reaches_a_listening_client(each_daemon, run):
    with each_daemon.store.stream("GET", "/v1/events/subscribe?type=ui.*") as stream:
        data = (line[5:] for line in stream.iter_lines() if line.startswith("data:"))
        next(data)  # ready
        assert run("return c.open_in_ui(space, chat)") == {"subscribers": 1}
        event = json.loads(next(data))
    assert event["type"] == "ui.open_object"
    assert event["data"] == {"spaceId": each_daemon.space, "objectId": each_daemon.chat}
