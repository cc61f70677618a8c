from tests.support.provider import say, status


def turn(seq, chars=40):
    return {
        "seq": seq,
        "userText": "q".ljust(chars, "x"),
        "replies": ["a".ljust(chars, "x")],
    }


def chunk(seq, first, last, level=1, start=0):
    covers = {"fromSeq": first, "toSeq": last, "periodStart": start or first}
    return {"seq": seq, "level": level, "summary": f"summary {seq}", **covers}


def texts(messages):
    return [message["parts"][0]["text"] for message in messages]


def render(agent, turns, chunks=None, total=40000):
    body = 'return history.render_boot_window(args["turns"], args["chunks"], args["total"])'
    return agent.do(body, turns=turns, chunks=chunks or {}, total=total)


def test_raw_turns_take_half_the_budget_newest_first(agent):
    turns = [turn(seq) for seq in range(1, 11)]  # 20 tokens each
    tail = agent.do('return history.raw_tail(args["turns"], 130)', turns=turns)
    assert [kept["seq"] for kept in tail] == [8, 9, 10]


def test_one_huge_turn_is_kept_but_cut_to_fit(agent):
    asked, answered = texts(render(agent, [turn(1), turn(2, chars=50_000)], total=1000))
    assert asked.startswith("q") and answered.startswith("a") and "cut" in asked
    assert len(asked) + len(answered) <= 500 * 4


def test_summaries_lead_oldest_first_without_those_that_reach_the_raw_turns(agent):
    chunks = {
        1: [chunk(4, 21, 30), chunk(2, 11, 20), chunk(1, 1, 10)],
        2: [chunk(3, 1, 2, level=2)],
    }
    messages = render(agent, [turn(seq) for seq in range(25, 32)], chunks)
    assert [message["role"] for message in messages[:3]] == ["user", "user", "assistant"]
    assert texts(messages)[0].splitlines()[1:] == [
        "- summary 3 (chunk 3, level 2, chunks 1-2)",
        "- summary 1 (chunk 1, level 1, turns 1-10)",
        "- summary 2 (chunk 2, level 1, turns 11-20)",
    ]


def test_the_newest_summaries_win_when_room_is_short(agent):
    chunks = {1: [chunk(seq, 10 * seq - 9, 10 * seq) for seq in range(1, 50)]}
    shown = texts(render(agent, [turn(500)], chunks, total=100))
    assert "summary 49 " in shown[0] and "summary 40 " not in shown[0]
    assert sum(map(len, shown)) <= 400


def test_no_message_is_blank(agent):
    turns = [
        {"seq": 1, "userText": "go", "replies": [], "interrupted": True},
        {"seq": 2, "userText": "", "replies": ["⏰ Reminder: tea"]},
        {"seq": 3, "userText": "hm", "replies": [" "]},
    ]
    shown = texts(render(agent, turns))
    assert all(text.strip() for text in shown)
    assert "Stopped" in shown[1]


def test_a_runs_turn_is_logged_once(agent, daemon):
    facts = {"agentName": "bao", "traceRef": "run_abc", "asked": ["halt"], "posted": []}
    facts |= {"status": "interrupted", "notice": "Stopped."}
    first, again = agent.job("history", **facts), agent.job("history", **facts)
    assert (first["appended"], again) == (True, {"seq": first["seq"], "appended": False})
    (logged,) = daemon.records("agent_turns", filter={"traceRef": "run_abc"})
    assert logged["interrupted"] and logged["llm"] == {"stopReason": "break_hard"}


def test_rollup_and_the_window_over_a_long_history(start_agent, provider):
    agent = start_agent(provider.toml())
    assert agent.do("return history.window(c, home, chat)") == {"messages": [], "minSeq": 1}
    agent.talk(*(f"question {n}" for n in range(1, 10)))
    assert agent.job("rollup") == {"created": 0, "byLevel": {}}
    assert provider.requests == []

    agent.talk(*(f"question {n}" for n in range(10, 216)))
    provider.script(say("First."), *[status(500)] * 3, tier="classify")
    failed = agent.job("rollup")
    assert (failed["created"], failed["errors"]) == (1, 1)

    provider.default = say("Later.")
    assert agent.job("rollup") == {"created": 22, "byLevel": {"1": 20, "2": 2}}
    assert "question" not in provider.requests[-1].text  # written from summaries alone
    chunks = agent.daemon.records("agent_chunks", sort=["seq"])
    ranges = [(each["level"], each["fromSeq"], each["toSeq"]) for each in chunks]
    assert ranges == [(1, n + 1, n + 10) for n in range(0, 210, 10)] + [(2, 1, 10), (2, 11, 20)]
    assert chunks[-2]["periodStart"] == chunks[0]["periodStart"]
    assert chunks[-2]["periodEnd"] == chunks[9]["periodEnd"]

    # The newest 200 turns begin at 16, inside a chunk: the raw turns begin where that one ends.
    window = agent.do("return history.window(c, home, chat)")
    summaries, first = texts(window["messages"])[:2]
    assert (window["minSeq"], first) == (21, "question 21")
    assert "turns 11-20" in summaries and "turns 21-30" not in summaries
    agent.talk("one more")
    assert agent.do("return history.window(c, home, chat)")["messages"][:-2] == window["messages"]

    newest = agent.do("return history.recent_turns(c, home, chat, 2)")
    assert [each["seq"] for each in newest] == [216, 215]
    assert agent.do("return history.recent_turns(c, home, chat, 0)") == []
