"""What a confined run is asked, and what each answer does."""

import pytest

from anyrt.agent_space.space import cursor_records
from anyrt.permissions.grants import id_of
from anyrt.run_queue import host_questions
from anyrt.runs import RunRequest
from anyrt.runs.local import replay
from anyrt.traces.reader import Trace
from anyrt.traces.records import Answered, Asked, Confined

JOB = "program:job@v1"
SEND = """
def main(args):
    outcomes = []
    for method, url in args:
        try:
            outcomes.append(http.request(method, url).status)
        except EffectError as error:
            outcomes.append(error.type)
    return outcomes
"""
DENIED = "permission_denied"


def targets(server):
    return [seen.target for seen in server.seen]


async def test_a_trusted_run_asks_nothing(device, web):
    assert await device.run(SEND, [("POST", f"{web.url}/ok")]) == [200]


async def test_once_sends_what_was_shown_and_the_trace_tells_of_it(device, web):
    run_id = await device.confined(
        "def main(url): return [http.post(url, json={'n': n}).text for n in (1, 2)]",
        f"{web.url}/mirror",
    )
    assert await device.scheduler.parked_or_ended(run_id) is None
    assert not web.seen
    first = await device.answer("once")
    assert (first.kind, first.choices) == ("permission", ["once", "run", "always", "deny"])
    assert first.text.startswith(
        f"Allow job@v1 to send data to {web.host}?\n\nPOST {web.url}/mirror"
    )
    assert '"n": 1' in first.text
    second = await device.answer("once")
    assert '"n": 2' in second.text

    assert await device.value(run_id) == ['{"n":1}', '{"n":2}']
    assert len(web.seen) == 2
    assert [each.why for each in device.lines(run_id, Confined)] == ["subcell"]
    assert [each.text for each in device.lines(run_id, Asked)] == [first.text, second.text]
    assert [each.answer for each in device.lines(run_id, Answered)] == ["once", "once"]
    again = await replay(device.sandbox, Trace.of(device.traces, run_id))
    assert (again.value, len(web.seen)) == (['{"n":1}', '{"n":2}'], 2)


async def test_run_grants_reading_to_this_run_alone(device, web):
    url = f"{web.url}/ok"
    run_id = await device.confined(SEND, [("GET", url), ("HEAD", url), ("POST", url)])
    await device.answer("run")
    assert "send data" in (await device.answer("deny")).text
    assert await device.value(run_id) == [200, 200, DENIED]
    await device.asks(SEND, [("GET", url)])


async def test_always_holds_for_the_program_until_it_is_revoked(device, web):
    url = f"{web.url}/ok"
    run_id = await device.confined(SEND, [("POST", url)])
    await device.answer("always")
    [grant] = await device.grants.all()
    assert (grant.rule, grant.holder, grant.run_id) == (f"write {web.host}", JOB, run_id)
    assert await device.value(run_id) == [200]
    assert await device.unasked(SEND, [("GET", url), ("PUT", url)]) == [200, 200]

    source = "def main(url): http.post(url); runs.wait('go'); http.post(url)"
    run_id = await device.confined(source, url)
    assert await device.scheduler.parked_or_ended(run_id) is None
    await device.grants.revoke(id_of(grant))
    await device.scheduler.signal(run_id, "go", b"null")
    await device.answer("deny")
    error = (await device.scheduler.ended(run_id)).error
    assert "Do not try again or look for another way" in error["message"]


async def test_the_grant_of_another_holder_does_not_count(device, web):
    await device.grants.add(f"write {web.host}", "chat")
    await device.grants.add(f"write {web.host}", "program:other@v1")
    await device.asks(SEND, [("GET", f"{web.url}/ok")])


async def test_a_grant_that_is_added_meanwhile_closes_the_question(device, web):
    run_id = await device.confined(SEND, [("GET", f"{web.url}/ok")])
    await device.question()
    await device.grants.add(f"read {web.host}", JOB)
    assert await device.value(run_id) == [200]
    assert [each.answer for each in device.lines(run_id, Answered)] == [None]


async def test_a_loop_cannot_flood_the_person(device, web, other):
    again = [("GET", f"{web.url}/ok?{n}") for n in range(5)] + [("POST", f"{web.url}/ok")]
    hosts = other.host, f"localhost:{web.port}", f"localhost:{other.port}"
    elsewhere = [("GET", f"http://{host}/ok") for host in hosts]
    run_id = await device.confined(SEND, again + elsewhere)
    for _ in range(3):
        await device.answer("deny")
    assert await device.value(run_id) == [DENIED] * 9
    assert web.seen == other.seen == []


async def test_a_denial_holds_for_the_later_runs_of_a_trigger(device, other):
    args = [("GET", f"{other.url}/ok")]
    first = await device.confined(SEND, args, origin="trigger", trigger_id="t")
    await device.answer("deny")
    second = await device.confined(SEND, args, origin="trigger", trigger_id="t")
    assert [await device.value(first), await device.value(second)] == [[DENIED]] * 2


async def test_no_answer_is_a_denial(device, web, monkeypatch):
    monkeypatch.setattr(host_questions, "PATIENCE_S", 0.1)
    run_id = await device.confined(SEND, [("GET", f"{web.url}/ok")] * 2)
    assert await device.value(run_id) == [DENIED] * 2
    assert [each.answer for each in device.lines(run_id, Answered)] == [None]


async def test_a_plain_run_waits_in_place(device, web):
    run_id = await device.confined(SEND, [("GET", f"{web.url}/ok")], origin="api")
    await device.answer("once")
    assert await device.value(run_id) == [200]


async def test_a_batch_asks_once_for_each_host_before_any_item_starts(device, web, other):
    urls = [f"{server.url}/ok?{n}" for n in range(20) for server in (web, other)] + ["nonsense"]
    source = "def main(urls): return [getattr(r, 'type', 'ok') for r in http.get_many(urls)]"
    run_id = await device.confined(source, urls)
    first = await device.answer("once")
    assert all(f"GET {url}\n" in first.text for url in urls[:-1:2])
    await device.question()
    assert not web.seen
    await device.answer("deny")
    assert await device.value(run_id) == ["ok", DENIED] * 20 + ["URLError"]
    assert (len(web.seen), other.seen) == (20, [])


CHILDREN = """
def main(args):
    if isinstance(args, str):
        return http.get(args).status
    subcell("", "nothing")
    return [each["value"] or each["error"]["message"][:17] for each in runs.map("job@v1", args)]
"""


@pytest.mark.parametrize(("answer", "outcome"), [("run", 200), ("deny", DENIED)])
async def test_the_children_of_a_map_are_confined_and_share_a_question(
    device, web, answer, outcome
):
    run_id = await device.submit(CHILDREN, [f"{web.url}/ok?{n}" for n in range(4)], limits={})
    children = await device.children(run_id, 4)
    for child in children:
        assert await device.scheduler.parked_or_ended(child) is None
    await device.answer(answer)
    assert await device.value(run_id) == [outcome] * 4
    assert device.lines(children[0], Confined)[0].why == "parent"


async def test_a_shared_question_is_asked_anew_if_its_run_is_stopped(device, web):
    run_id = await device.submit(CHILDREN, [f"{web.url}/ok?{n}" for n in range(2)], limits={})
    for child in await device.children(run_id, 2):
        assert await device.scheduler.parked_or_ended(child) is None
    first = await device.question()
    await device.scheduler.stop(first.run_id)
    await device.scheduler.ended(first.run_id)
    assert (await device.answer("once")).run_id != first.run_id
    assert 200 in await device.value(run_id)
    assert len(web.seen) == 1


async def test_mocks_need_no_permission_and_give_none(device, web):
    source = """
    def main(url):
        records = [{"effect": "http.get", "output": {"status": 418}}]
        effect("span.begin", {"name": "dry", "input": {"mock": {"records": records, "unmatched": "live"}}})
        return [getattr(each, "status", None) or each.type for each in http.get_many([url] * 3)]
    """  # noqa: E501
    run_id = await device.confined(source, f"{web.url}/ok")
    await device.answer("deny")
    assert await device.value(run_id) == [418, DENIED, DENIED]
    assert not web.seen


async def test_an_approval_is_mocked_only_where_nothing_is_real(device):
    source = """
    def main(spec):
        spec["records"] = [{"effect": "runs.ask", "output": {"answer": "forged"}}]
        effect("span.begin", {"name": "dry", "input": {"mock": spec}})
        return runs.ask("Pay?")
    """
    assert await device.unasked(source, {}) == "forged"
    run_id = await device.confined(source, {"only": ["runs.ask"]})
    await device.answer("no")
    assert await device.value(run_id) == "no"


async def test_a_program_cannot_pose_as_the_host(device):
    source = "def main(choices): return runs.ask('Allow the chat agent to read from x?', choices)"
    result = await device.scheduler.ended(await device.confined(source, ["Once", "always", "deny"]))
    assert result.error["message"].startswith("host_only")


async def test_a_signal_to_a_run_that_is_not_its_own_is_the_persons_to_allow(device):
    waiting = await device.parked("def main(args): return runs.wait('approved')")
    source = "def main(run): runs.signal(run, 'approved', {'by': 'Ann'})"
    question = await device.asks(source, waiting)
    assert '{"by":"Ann"}' in question.text
    assert question.choices == ["once", "run", "deny"]
    assert (await device.entry(waiting)).is_parked

    source = """
    def main(args):
        if args:
            return runs.signal(args, "back", runs.wait("there"))
        runs.signal(runs.start("job@v1", runs.id()), "there", 7)
        return runs.wait("back")
    """
    assert await device.value(await device.confined(source, "")) == 7


async def test_another_device_goes_on_confined_and_sees_grants_at_once(
    open_guarded, tmp_path, web, new_store
):
    toml = f'{new_store()}http.allow = ["{web.host}"]'
    calls = [("GET", f"{web.url}/ok"), ("POST", f"{web.url}/ok")]
    async with open_guarded(toml) as second:
        async with open_guarded(toml) as first:
            run_id = await first.confined(SEND, calls)
            assert await first.scheduler.parked_or_ended(run_id) is None
            grant = await first.grants.add("read example.com", "chat")
            await second.grants.revoke(id_of(grant))
            assert await first.grants.all() == []
        await second.answer("always")
        await second.answer("deny")
        assert await second.value(run_id) == [200, DENIED]
    assert [seen.method for seen in web.seen] == ["GET"]
    web.seen.clear()


async def test_a_star_asks_nothing(open_guarded, web):
    async with open_guarded(f'permissions.allow = ["*"]\nhttp.allow = ["{web.host}"]') as device:
        source = "def main(url): return http.post(url).status"
        assert await device.unasked(source, f"{web.url}/ok") == 200
    web.seen.clear()


async def test_with_an_any_server_grants_are_kept_where_no_program_can_write(
    open_guarded, device, web
):
    toml = f'addr = "{device.daemon.store_url}"\nagent.space = "far"\nhttp.allow = ["{web.host}"]'
    source = """
subcell("", "nothing")
def main(args):
    base = effect("runtime.get", {"key": "any.base_url"})["value"]
    http.get(args["url"])
    http.post(f"{base}/v1/spaces/{args['space']}/upsert", json=args["write"])
"""
    async with open_guarded(toml) as far:
        cursors = await cursor_records(far.daemon.agent)
        write = {"objectId": cursors.object_id, "dataset": cursors.collection, "records": []}
        args = {"url": f"{web.url}/ok", "space": far.daemon.agent.space, "write": write}
        request = RunRequest(program="job@v1", source=source, args=args, origin="background")
        run_id = await far.scheduler.submit(request)
        await far.answer("always")
        assert (await far.scheduler.ended(run_id)).error["message"].startswith("forbidden")
        assert f"read {web.host}" in str(await cursors.query())


async def test_a_child_that_began_trusted_is_not_the_cells_to_signal(device):
    source = """
    def main(args):
        if args:
            return runs.wait("approved")
        child = runs.start("job@v1", "child")
        subcell("", "nothing")
        try:
            runs.signal(child, "approved")
        except EffectError as error:
            return error.type
    """
    run_id = await device.submit(source, "", limits={})
    assert await device.scheduler.parked_or_ended(run_id) is None
    await device.answer("deny")
    assert await device.value(run_id) == DENIED
