import json

import pytest

from tests.support.provider import say, status

JOBS = ("rollup", "extraction", "linkgen", "evolution", "decay", "reflection")


def answer(**fields):
    return say(json.dumps(fields))


def found(*contexts):
    return answer(items=[{"category": "fact", "context": context} for context in contexts])


def contexts(agent):
    return [item["context"] for item in agent.items().values()]


def test_with_nothing_new_no_job_calls_a_model_or_writes(start_agent, provider):
    agent = start_agent(provider.toml())
    for job in JOBS:
        assert not agent.job(job).get("errors")
    assert provider.requests == []
    assert agent.daemon.records("agent_job_state") == []


def test_without_a_key_jobs_wait_and_lose_nothing(start_agent, provider):
    agent = start_agent(provider.toml(api_key_ref="llm.key.test"))
    agent.talk(*["I row on Sundays"] * 10)
    agent.remember("Rows on Sundays")
    for job in "rollup", "extraction", "linkgen":
        assert "llm.key.test" in agent.job(job)["waiting"]
    assert provider.requests == agent.daemon.messages() == []

    assert agent.daemon.control.put("/secrets/llm.key.test", json={"value": "sk-1"}).is_success
    provider.default = found()
    assert agent.job("extraction")["scanned"] == 10


def test_extraction_saves_what_is_sound_once(agent, daemon, provider):
    (seq,) = agent.talk("I take my tea black")
    offered = [
        {"category": "preference", "context": " Takes tea\nblack ", "confidence": 10},
        {"category": "preference", "context": "Takes tea black"},
        {"category": "episode", "context": "We talked"},
        {"category": "fact", "context": 7},
    ]
    provider.script(answer(items=offered), tier="classify")
    counts = {"scanned": 1, "saved": 1, "deduplicated": 1, "skipped": 2, "errors": 0}
    assert agent.job("extraction") == counts
    (item,) = agent.items().values()
    assert (item["context"], item["confidence"]) == ("Takes tea black", 6)
    assert (item["source"], item["provenance"]) == ("extraction", {"fromSeq": seq})
    assert agent.state("extraction")["lastSeq"] == seq
    assert agent.job("extraction")["scanned"] == 0
    assert len(provider.requests) == 1


def test_an_outage_however_long_skips_no_turn(agent, provider):
    first, _, last = agent.talk("alpha", "beta", "gamma")
    provider.script(found("Alpha"), tier="classify")
    provider.default = status(503)
    for _ in range(4):
        assert "503" in agent.job("extraction")["error"]
        assert agent.state("extraction")["lastSeq"] == first
    provider.script(found("Beta"), found("Gamma"), tier="classify")
    assert agent.job("extraction")["saved"] == 2
    assert contexts(agent) == ["Alpha", "Beta", "Gamma"]
    assert agent.state("extraction")["lastSeq"] == last


def test_a_turn_that_the_model_keeps_refusing_is_parked_and_tried_again(agent, provider):
    def unless_awkward(request):
        return say("I would rather not.") if "awkward" in request.text else found("Easy")

    provider.default = unless_awkward
    awkward, _ = agent.talk("awkward", "easy")
    assert [agent.job("extraction")["saved"] for _ in range(3)] == [0, 0, 1]
    assert agent.state("extraction")["parked"] == [f"{awkward:08d}"]

    provider.reset()
    assert agent.job("extraction")["scanned"] == 0
    agent.talk("next")
    provider.script(found("Next"), found("Awkward"), tier="classify")
    assert agent.job("extraction")["scanned"] == 2
    assert contexts(agent) == ["Easy", "Next", "Awkward"]
    assert agent.state("extraction")["parked"] == []


def test_linkgen_reaches_every_item_made_within_one_second(agent, provider):
    agent.remember(*(f"unlike{n}" for n in range(5)))
    assert [agent.job("linkgen", batch=2)["swept"] for _ in range(4)] == [2, 2, 1, 0]
    assert provider.requests == []  # none has a candidate


def test_links_go_only_to_what_was_offered_and_evolution_follows_them(agent, provider):
    boat, shed = agent.remember("The boat is in the shed", "The shed is at Arden lake")
    edges = [
        {"to": "invented", "type": "relates_to"},
        {"to": [shed], "type": "relates_to"},
        {"to": boat, "type": "relates_to"},
        {"to": shed, "type": "made_up"},
        {"to": shed, "type": "part_of"},
    ]
    provider.script(answer(edges=edges), answer(edges=[]), tier="classify")
    assert agent.job("linkgen") == {"swept": 2, "linked": 1, "errors": 0}
    assert agent.items()[boat]["edges"] == [{"to": shed, "type": "part_of"}]

    reworded = "The boat is in the shed at Arden lake"
    provider.script(answer(context=reworded, tags=["boat", "superseded"]), tier="classify")
    assert agent.job("evolution") == {"swept": 1, "evolved": 1, "errors": 0}
    item = agent.items()[boat]
    assert (item["context"], item["tags"]) == (reworded, ["boat"])
    assert item["body"] == "Earlier: The boat is in the shed"
    assert agent.job("evolution")["swept"] == 0


def test_an_item_deleted_while_the_model_thinks_does_not_stall_linkgen(agent, provider):
    first, second = agent.remember("Kiln firing on Monday", "Kiln needs a new element")

    def delete_then_answer(_):
        agent.do('m.delete(args["id"])', id=first)
        return answer(edges=[{"to": second, "type": "relates_to"}])

    provider.script(delete_then_answer, tier="classify")
    assert agent.job("linkgen") == {"swept": 2, "linked": 0, "errors": 0}


def test_reflection_reads_a_cluster_once_it_is_old_enough(agent, provider):
    ids = agent.remember("Skips lunch on Monday", "Skips lunch on Friday", "Never skips lunch")
    assert agent.job("reflection")["swept"] == 0
    provider.script(answer(insight="Often too busy", contradictions=[ids[2], "x"]), tier="classify")
    result = agent.job("reflection", minAgeDays=0)
    assert result == {"swept": 3, "insights": 1, "flagged": 1, "errors": 0}
    *_, flagged, insight = agent.items().values()
    assert flagged["tags"] == ["contradicted"]
    assert insight["source"] == "reflection"
    assert {edge["to"] for edge in insight["edges"]} == set(ids)
    assert agent.job("reflection", minAgeDays=0)["swept"] == 0
    assert len(provider.requests) == 1


def test_decay_halves_salience_for_each_idle_half_life(agent):
    def decay_after(days):
        body = """
            decay, then = use("agent:decay@v1"), now() + args["days"] * 86400
            decay.now = lambda: then
            return decay.main({})["decayed"]
        """
        return agent.do(body, days=days), [item["salience"] for item in agent.items().values()]

    agent.remember("Idle")
    assert decay_after(29) == (0, [10])
    assert decay_after(60) == (1, [2.5])
    assert decay_after(3000) == (1, [0.1])
    assert decay_after(3000) == (0, [0.1])


@pytest.mark.parametrize("batch", [0, -1, "5", 2.5, True])
def test_a_bad_argument_fails_the_run_and_names_itself(daemon, batch):
    args = {"space": daemon.space, "chatId": daemon.chat, "batch": batch}
    error = daemon.run(program="agent:extraction@v1", args=args)["error"]
    assert error["type"] == "ValueError" and "batch must be a whole number" in error["message"]


def test_no_job_asks_a_model_about_a_superseded_memory(agent, provider):
    agent.remember("Zither lessons in Oslo", "Zither lessons in Bergen", tags=["superseded"])
    agent.remember("Zither lessons in Lisbon")
    assert agent.job("linkgen") == {"swept": 1, "linked": 0, "errors": 0}
    assert provider.requests == []
