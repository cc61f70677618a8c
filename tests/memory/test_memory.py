import json

import pytest

from tests.support.provider import cell, say
from tests.support.wait import until

SAVE = 'return m.save_with_dedup(args["candidate"], r)'
PLAN = 'return auto.plan(c, home, args["text"], args.get("first_raw"), args.get("policy"))'


def verdict(action, item=None):
    return say(f"```json\n{json.dumps({'action': action, 'mergedInto': item})}\n```")


def fact(context, **fields):
    return {"category": "fact", "context": context, **fields}


def shown(plan):
    return plan["messages"][1]["parts"][0]["content"]


def test_a_new_fact_and_its_exact_repeat_need_no_model(agent, provider):
    made = agent.do(SAVE, candidate=fact("Ada keeps bees"))
    again = agent.do(SAVE, candidate=fact("ada  keeps bees"))
    assert made["action"] == "create"
    assert again == {"deduplicated": True, "mergedInto": made["itemId"], "action": "merge"}
    assert provider.requests == []


@pytest.mark.parametrize(
    ("source", "context"), [("chat", "Ada has two hives"), ("extraction", "Ada keeps bees")]
)
def test_a_merge_unites_tags_and_a_guess_rewords_nothing(agent, provider, source, context):
    (old,) = agent.remember("Ada keeps bees", tags=["ada"], confidence=9)
    provider.script(verdict("merge", old), tier="classify")
    candidate = fact("Ada has two hives", tags=["hobby", "ada"], confidence=3, source=source)
    assert agent.do(SAVE, candidate=candidate)["mergedInto"] == old
    (item,) = agent.items().values()
    assert (item["context"], item["tags"], item["confidence"]) == (context, ["ada", "hobby"], 9)


def test_a_superseded_fact_is_kept_but_no_longer_recalled(agent, provider):
    (old,) = agent.remember("Ada lives in Oslo")
    provider.script(verdict("supersede", old), tier="classify")
    new = agent.do(SAVE, candidate=fact("Ada lives in Lisbon"))["itemId"]
    assert agent.items()[new]["edges"] == [{"to": old, "type": "supersedes"}]
    assert old in agent.items()
    recalled = shown(agent.do(PLAN, text="Where does Ada live? Oslo?"))
    assert "Lisbon" in recalled and "Oslo" not in recalled


@pytest.mark.parametrize("answer", [say("Merge it."), verdict("merge", "nope"), verdict("keep")])
def test_an_unusable_verdict_is_a_value_error_and_writes_nothing(agent, provider, answer):
    agent.remember("Ada keeps bees")
    provider.script(answer, tier="classify")
    body = f"try:\n    {SAVE}\nexcept ValueError as error:\n    return str(error)"
    assert "the model's" in agent.do(body, candidate=fact("Ada sells honey"))
    assert len(agent.items()) == 1


@pytest.mark.parametrize(
    ("call", "says"),
    [
        ('m.add("fact", " ")', "context"),
        ('m.save_with_dedup({"context": "x"}, r)', "category"),
        ('m.evolve("x")', "no fields"),
        ('m.evolve("x", category="y")', "category cannot be changed"),
        ('r.search("  ")', "blank"),
    ],
)
def test_bad_calls_say_what_is_wrong(agent, call, says):
    assert says in agent.do(f"try:\n    {call}\nexcept ValueError as error:\n    return str(error)")


def test_evolve_bump_and_delete(agent):
    kept, dropped = agent.remember("one", "two")
    body = (
        'm.evolve(args["a"], body="more"); m.delete(args["b"]); return m.bump_access(args["a"], 4)'
    )
    assert agent.do(body, a=kept, b=dropped) == {"itemId": kept, "accessCount": 5}
    assert [(item["body"], item["accessCount"]) for item in agent.items().values()] == [("more", 5)]


def test_hits_are_hydrated_in_order_and_lost_ones_dropped(agent):
    _, gone = agent.remember("kumquat jam", "kumquat tree")
    agent.talk("Is a kumquat sour?")
    body = """
        c.create_object(home, {"name": "Kumquat notes"})
        hits = r.search("kumquat")
        m.delete(args["gone"])
        return hits, r.hydrate(hits)
    """
    hits, pairs = agent.do(body, gone=gone)
    assert [hit for hit, _ in pairs] == [hit for hit in hits if hit["recordId"] != gone]
    records = {hit["scope"]: record for hit, record in pairs}
    assert records["agent"]["context"] == "kumquat jam"
    assert records["history"]["userText"] == "Is a kumquat sour?"
    assert records["basic"]["any"]["name"] == "Kumquat notes"


def test_memory_is_found_from_another_space(agent):
    (item,) = agent.remember("The gate code is in the blue book")
    body = """
        c.create_space("Garden")
        elsewhere = use("agent:recall@v1").recall(c, "Garden")
        return [record["id"] for _, record in elsewhere.hydrate(elsewhere.search("gate code"))]
    """
    assert agent.do(body) == [item]


def test_by_period_has_inclusive_bounds_and_keeps_time_order(agent):
    for context, day in ("late", 20), ("early", 10), ("outside", 21):
        agent.remember(context, validFrom=f"2020-01-{day}")
    body = """
        period = {"periodStart": "2020-01-12", "periodEnd": "2020-01-25"}
        c.create_chunk(home, chat, {"level": 1, "fromSeq": 1, "toSeq": 1, "summary": "s", **period})
        return r.by_period("2020-01-10", ts_s(instant("2020-01-20")))
    """
    found = [(record["source"], record.get("context")) for record in agent.do(body)]
    assert found == [("memory", "early"), ("chunk", None), ("memory", "late")]


def test_neighbors_follow_the_links_in_an_objects_properties(agent):
    body = """
        c.create_type(home, {"xKey": "task", "properties": [{"xKey": "about", "kind": "array"}]})
        page = c.create_object(home, {"name": "Plan"})["objectId"]
        about = {"task": {"about": [f"any://o/{home['spaceId']}/{page}", "plain text"]}}
        task = c.create_object(home, {"type": "task", "initialProperties": about})["objectId"]
        return page, task, r.neighbors(task), r.neighbors(page), r.neighbors("(.*")
    """
    page, task, of_task, of_page, of_nothing = agent.do(body)
    via = {"type": "task", "prop": "about"}
    assert of_task == {"forward": [{**via, "targetId": page}], "backlinks": []}
    assert of_page == {"forward": [], "backlinks": [{**via, "sourceId": task, "kind": "prop"}]}
    assert of_nothing == {"forward": [], "backlinks": []}


def test_auto_recall_shows_the_best_few_as_a_cell_and_logs_their_use(agent, daemon):
    agent.remember(*(f"Walnut fact number {n}" for n in range(8)))
    (best,) = agent.remember("Grace is allergic to walnut")
    plan = agent.do(PLAN, text='Can Grace eat this "walnut* cake?')
    call, result = (message["parts"][0] for message in plan["messages"])
    assert (call["id"], call["name"], result["call_id"]) == ("recall000", "run_cell", call["id"])
    injected = [item["id"] for _, item in plan["injected"]]
    assert (len(injected), injected[0]) == (5, best)

    body = 'return auto.log_roi(c, home, args["injected"], ["No: she is ALLERGIC."], 1800000000.5)'
    assert agent.do(body, injected=plan["injected"]) == 5
    assert {key for key, item in agent.items().items() if item["accessCount"]} == set(injected)
    rows = daemon.records("agent_roi_injections", filter={"referenced": True})
    assert [(row["id"], row["ts"]) for row in rows] == [(f"{best}:1800000000", 1800000000)]


def test_auto_recall_leaves_out_turns_that_the_model_has(agent):
    old, new = agent.talk("The quince is ripe", "The quince is picked")
    recalled = shown(agent.do(PLAN, text="quince", first_raw=new))
    assert f"turn {old}," in recalled and "picked" not in recalled
    assert agent.do(PLAN, text="quince", first_raw=old)["messages"] == []


def test_auto_recall_keeps_to_its_budget_and_puts_faded_memories_last(agent):
    agent.remember("Medlar medlar medlar", salience=1)
    (fresh,) = agent.remember("A medlar must soften before it is eaten")
    plan = agent.do(PLAN, text="medlar", policy={"max_memory": 1})
    assert [item["id"] for _, item in plan["injected"]] == [fresh]
    assert agent.do(PLAN, text="medlar", policy={"token_budget": 10})["injected"] == []


@pytest.mark.parametrize("text", ["", "?!", "the", "nothingmatchesthis"])
def test_auto_recall_with_nothing_to_say_is_silent(agent, text):
    agent.remember("The sky")
    assert agent.do(PLAN, text=text) == {"messages": [], "injected": []}


def test_auto_recall_injects_nothing_when_it_fails(agent):
    plan = agent.do('return auto.plan(c, "no such space", "hello")')
    assert plan["messages"] == plan["injected"] == [] and "no such space" in plan["error"]


def test_an_extracted_fact_is_recalled_after_a_restart(start_agent, start_daemon, provider):
    agent = start_agent(provider.toml())
    agent.daemon.ask("My sister is called Imogen")
    offered = {"items": [{"category": "fact", "context": "The user's sister is Imogen"}]}
    provider.script(say(json.dumps(offered)), tier="classify")
    until(lambda: agent.daemon.records("agent_turns"))
    assert agent.job("extraction")["saved"] == 1
    agent.daemon.kill()

    start_daemon(provider.toml(), folder=agent.daemon.folder).ask("When is my sister's birthday?")
    assert "The user's sister is Imogen" in provider.requests[-1].results[0]


def test_auto_recall_reads_past_superseded_and_faded_memories(agent):
    agent.remember(*["Loquat loquat"] * 4, tags=["superseded"])
    agent.remember(*["Loquat loquat"] * 4, salience=1)
    fresh = agent.remember(*(f"A loquat ripens early, says book {n}" for n in range(5)))
    assert {item["id"] for _, item in agent.do(PLAN, text="loquat")["injected"]} == set(fresh)


def test_by_period_leaves_nothing_out(agent):
    body = """
        period = {"periodStart": instant("1999-01-01"), "periodEnd": instant("1999-01-02")}
        fields = {"level": 9, "fromSeq": 1, "toSeq": 1, "summary": "s", **period}
        rows = [{"id": f"{seq:08d}", "fields": {"seq": seq, **fields}} for seq in range(100, 700)]
        c.upsert_records(home, c.chat_log(home, chat)["objectId"], "agent_chunks", rows)
        return len(r.by_period("1999-01-01", "1999-01-03"))
    """
    assert agent.do(body) == 600


def test_the_models_first_cell_can_use_rec(agent, daemon, provider):
    agent.remember("The persimmon tree is by the gate")
    provider.script(cell('rec.search("persimmon", ["agent"])[0]["scope"]'), say("By the gate."))
    daemon.ask("Where is the persimmon?")
    assert "agent" in provider.requests[-1].results[-1]
    assert "Error" not in provider.requests[-1].results[-1]
