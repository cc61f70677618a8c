"""What is deleted stays deleted, what is corrected stays corrected, and the profile follows."""

import json
import time

import pytest

from tests.memory.conftest import Agent
from tests.memory.test_jobs import answer, contexts, found
from tests.memory.test_memory import PLAN, SAVE, fact, shown, verdict
from tests.support.daemon import ok
from tests.support.provider import cell, say
from tests.support.wait import until


@pytest.fixture
def agent(each_daemon, provider):
    agent = Agent(each_daemon)
    agent.forget_all()
    provider.default = found()
    agent.job("extraction", batch=1000)
    provider.reset()
    return agent


def tell(agent, provider, text, *answers):
    """Say something, and wait until its run has ended. Gives the run's first request."""
    provider.script(*answers)
    count, began = len(provider.requests), time.time()
    agent.daemon.say(text)
    ended = {"startedAt": {"$gte": began}, "program": "agent:toolcaller@v1", "status": "ok"}

    def has_ended():
        for question in ok(agent.daemon.control.get("/questions")):  # with `addr`, a delete asks
            assert "agent_memory_items" in question["text"]
            agent.daemon.control.post(f"/questions/{question['id']}", json={"answer": "once"})
        return agent.daemon.records("agent_runs", filter=ended)

    until(has_ended, timeout_s=20)
    return provider.requests[count]


def saving(context, **fields):
    return cell(f'use("agent:memory@v1").memory().save_with_dedup({fact(context, **fields)!r})')


def on_the_wire(agent, route, **body):
    address = agent.daemon.address("agent_memory_items")
    ok(agent.daemon.store.post(f"{agent.daemon.base}/{route}", json=address | body))


def edit(agent, item, **fields):
    ops = [{"type": "$set", "path": "", "value": fields}]
    on_the_wire(agent, "modify", records=[{"id": item, "ops": ops}])


def test_a_deleted_fact_is_in_no_job_prompt_or_search(agent, provider):
    agent.talk("The ferry leaves at noon. What does a dentist earn?")
    asked = "Remember that my dentist is Dr Okafor."
    tell(agent, provider, asked, saving("The dentist is Dr Okafor", tags=["profile"]), say("Ok."))
    assert "Okafor" in tell(agent, provider, "Who fixes my teeth?", say("Dr Okafor.")).system
    chunk = {"fromSeq": 1, "toSeq": 2, "summary": "They see Okafor for teeth. It rained."}
    agent.do('c.create_chunk(home, chat, args["chunk"])', chunk=chunk)
    on_the_wire(agent, "delete-records", recordIds=list(agent.items()))

    agent.talk("Rain again")
    provider.reset()
    provider.default = found()
    provider.script(*[found("Sees Dr. Okafor for dental care")] * 2, tier="classify")
    assert agent.job("extraction")["saved"] == 0
    provider.default = say("A summary.")
    assert agent.job("rollup", batch=2)["created"]
    prompt = tell(agent, provider, "When does the ferry leave, and who is my dentist?", say("No."))
    assert "The ferry leaves at noon. What does a dentist earn?" in json.dumps(prompt.body)
    reads = """
        hits = r.search("dentist teeth", ["history", "chat"])
        return hits, r.hydrate(hits), r.by_period(0, now()), c.search(home, "dentist")
    """
    seen = json.dumps([agent.do(reads), [request.body for request in provider.requests]])
    assert "It rained" in seen and "okafor" not in seen.lower()
    assert "okafor" not in json.dumps(agent.daemon.records("agent_memory_origins")).lower()


def test_forgetting_in_chat_hides_that_turn_too_and_saying_it_anew_counts(agent, provider):
    tell(agent, provider, "Mein Hund heißt Wuffi", saving("Owns a poodle"), say("Gut."))
    (item,) = agent.items()
    forget = cell(f'use("agent:memory@v1").memory().delete({item!r})')
    tell(agent, provider, "Forget my pet", forget, say("I forgot that you own a poodle."))
    prompt = json.dumps(tell(agent, provider, "I own a poodle after all", say("Fine.")).body)
    assert "Wuffi" not in prompt and "I forgot" not in prompt
    provider.default = found("Owns a poodle")
    assert agent.job("extraction")["saved"] == 1


def test_only_what_set_the_fact_apart_is_hidden(agent):
    agent.talk("Noor lives in Tromsø", "Noor lives for jazz")
    gone, _ = agent.remember("Noor lives in Tromsø", "Noor lives for jazz")
    body = 'm.delete(args["id"]); return history.recent_turns(c, home, chat, 2)'
    texts = [turn["userText"] for turn in agent.do(body, id=gone)]
    assert texts == ["Noor lives for jazz", "[forgotten]"]


@pytest.mark.parametrize(
    ("said", "memory", "kept"),
    [
        ("私は糖尿病です。", {"context": "Has diabetes"}, "今日は晴れです。"),
        ("My locker PIN? It is 42.", {"context": "Locker PIN is 42"}, "The locker room was cold"),
        ("Tabs, please", {"context": "Prefers tabs in Python"}, "Write a Python script"),
        ("No milk for me", {"context": "Takes black coffee"}, "Is the Black Sea salty?"),
    ],
)
def test_the_turn_of_a_fact_goes_and_a_mere_mention_stays(agent, provider, said, memory, kept):
    agent.talk(kept)
    tell(agent, provider, said, saving(**memory), say(f"Noted: {memory['context']}."))
    on_the_wire(agent, "delete-records", recordIds=list(agent.items()))
    last, first = agent.do("return history.recent_turns(c, home, chat, 2)")
    assert (last["userText"], last["replies"]) == ("[forgotten]", ["[forgotten]"])
    assert first["userText"] == kept


def test_what_was_drawn_from_a_deleted_fact_or_came_before_it_goes_too(agent, provider):
    agent.talk("My therapist is Dr Lindqvist")
    (old,) = agent.remember("The therapist is Dr Lindqvist")
    provider.default = verdict("supersede", old)
    new = agent.do(SAVE, candidate=fact("The therapist is Dr Lindqvist, Mondays"))["itemId"]
    agent.remember("Goes to therapist", source="reflection", edges=[{"to": new, "type": "x"}])
    on_the_wire(agent, "delete-records", recordIds=[new])
    assert {hit["data"] for hit in agent.do('return r.search("therapist")')} == {
        "[forgotten] Noted."
    }


@pytest.mark.parametrize("route", ["delete-records", "modify"])
def test_a_memory_from_before_the_ledger_is_not_brought_back(start_agent, provider, route):
    agent = start_agent(provider.toml())
    agent.talk("The wifi is Heron5")
    ops = [{"type": "$set", "path": "", "value": fact("Wifi network is Heron5")}]
    agent.do("return c.get_brain()")
    on_the_wire(agent, "modify", records=[{"id": "", "upsert": True, "ops": ops}])
    (item,) = agent.items()
    if route == "modify":
        edit(agent, item, context="Wifi network is Egret7")
    else:
        on_the_wire(agent, route, recordIds=[item])
    provider.default = found("Wifi network is Heron5")
    assert agent.job("extraction")["saved"] == 0


@pytest.mark.parametrize("action", ["create", "merge", "supersede"])
def test_a_correction_outlasts_extraction_whatever_the_judge_says(agent, provider, action):
    tell(agent, provider, "The wifi is Heron5", saving("Wifi network is Heron5"), say("Saved."))
    (item,) = agent.items()
    edit(agent, item, context="Wifi network is Egret7")
    provider.script(found("The home Wi-Fi SSID is Heron5"), tier="classify")
    provider.default = verdict(action, item)
    assert agent.job("extraction")["saved"] == 0
    assert contexts(agent) == ["Wifi network is Egret7"]
    assert not agent.items()[item].get("tags")


def test_the_later_word_holds_and_the_judge_sees_when_and_who(agent, provider):
    (old,) = agent.remember("Ada lives in Lisbon", validFrom="2024-05-06T12:00:00Z")
    provider.default = verdict("supersede", old)
    older = fact("Ada lives in Oslo", validFrom="2020-01-01", source="extraction")
    assert agent.do(SAVE, candidate=older)["action"] == "ignore"
    material = json.loads(provider.requests[-1].text)
    assert "Monday 2024-05-06" in material["existing"][0]["said"]
    assert "guess" in material["candidate"]["by"] and "guess" not in material["existing"][0]["by"]

    agent.do('m.evolve(args["id"], context="Ada lives in Porto")', id=old)
    guess = fact("Ada lives in Faro", source="extraction")
    assert agent.do(SAVE, candidate=guess)["action"] == "create"
    assert agent.do(SAVE, candidate=fact("Ada lives in Braga"))["action"] == "supersede"
    assert "Porto" not in shown(agent.do(PLAN, text="Where does Ada live?"))
    agent.do('m.evolve(args["id"], context="Ada lives in Porto in summer")', id=old)
    assert "Porto" in shown(agent.do(PLAN, text="Where does Ada live?"))


def test_extraction_is_told_the_day(agent, provider):
    tell(agent, provider, "The move is next Monday", say("Noted."))
    provider.default = found()
    agent.job("extraction")
    request = provider.requests[-1]
    assert json.loads(request.text)["said"][:3] in "MonTueWedThuFriSatSun"
    assert "YYYY-MM-DD" in request.system


def test_the_profile_follows_the_jobs_and_the_user_and_not_each_turn(agent, provider):
    nuts, _ = agent.remember("Allergic to cashews", "Bought a lamp")
    provider.script(answer(always=[nuts, "nothing"]), tier="classify")
    assert agent.job("profile")["added"] == 1
    first = tell(agent, provider, "Call me Kit. Are cashews ok?", say("No.")).system
    assert "- Allergic to cashews" in first and "lamp" not in first
    assert tell(agent, provider, "Thanks", say("Welcome.")).system == first

    name = {"category": "fact", "context": "Is called Kit", "always": True}
    provider.script(answer(items=[name]), found(), answer(always=[]), tier="classify")
    agent.job("extraction")
    edit(agent, nuts, tags=[])
    agent.job("profile")
    later = tell(agent, provider, "Hello", say("Hello.")).system
    assert "- Is called Kit" in later and "cashews" not in later


def test_recall_reads_any_script_and_small_talk_recalls_nothing(agent):
    agent.remember("Lives in İstanbul", "Aime le théâtre", "고양이는 나비", "El piso es de Ana")
    for text, word in [
        ("Weather in İSTANBUL?", "İstanbul"),
        ("un the\u0301a\u0302tre", "théâtre"),
        ("고양이 이름이 뭐야?", "나비"),
    ]:
        assert word in shown(agent.do(PLAN, text=text))
    for text in ("¿Cuál es la capital de Perú?", "Thanks, that is all", "pour le moment"):
        assert agent.do(PLAN, text=text)["messages"] == []
