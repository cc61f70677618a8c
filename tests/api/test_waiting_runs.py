"""Background runs, signals and questions, on two devices that share PostgreSQL."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from anyrt.client import ClientError, replies, requests, routes
from tests.support.daemon import Daemon, ok
from tests.support.postgres import postgres  # noqa: F401
from tests.support.wait import until
from tests.support.waiting import Api, program
from tests.support.web import Web


@pytest.fixture(scope="module")
def web():
    with Web() as web:
        yield web


@pytest.fixture(scope="module")
def daemons(tmp_path_factory, postgres, web):  # noqa: F811
    """The second lets its programs connect to both control ports."""
    root = tmp_path_factory.mktemp("pair")
    store = f'store.url = "{postgres.database()}"\nstore.key_file = "{root}/key"\n'
    with Daemon(root / "one", store) as one:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        allow = [web.host, one.control_url.removeprefix("http://"), f"127.0.0.1:{port}"]
        with Daemon(
            root / "two", f"{store}agent.control_port = {port}\nhttp.allow = {allow}"
        ) as two:
            yield one, two


@pytest.fixture
def one(daemons):
    return Api(daemons[0])


@pytest.fixture
def two(daemons):
    return Api(daemons[1])


def refusal(call, *args, **options):
    with pytest.raises(ClientError) as raised:
        call(*args, **options)
    return raised.value.status, str(raised.value)


def test_a_parked_run_is_seen_followed_and_signalled_on_another_device(daemons, one, two):
    body = {"source": program('return runs.wait("a/é?"), runs.wait("b")'), "wait": False}
    reply = daemons[0].control.post("/run", json=body | {"limits": {"timeoutS": 2}})
    assert (reply.status_code, reply.json().keys()) == (202, {"traceRef"})
    run_id = reply.json()["traceRef"]
    following = two.follow(run_id)
    records = [next(following)]
    assert two.parked(run_id).waiting_for == replies.Wait(kind="signal", name="a/é?")
    assert run_id in [run.run_id for run in two.runs(status="waiting")]
    assert two.get_run(run_id).trace.records[-1]["kind"] == "parked"
    assert daemons[1].control.get(f"/runs/{run_id}/result").status_code == 202
    with pytest.raises(TimeoutError):
        two.result(run_id, timeout_s=0.01)
    ok(daemons[1].control.post(f"/runs/{run_id}/signals/b"))
    two.signal(run_id, "a/é?", [0, {"k": "é"}])
    assert two.value(run_id) == one.value(run_id) == [[0, {"k": "é"}], None]
    records += following
    for device in one, two:
        assert device.get_run(run_id).trace.records == records
        assert device.request(routes.get_record, run_id, records[-1]["seq"]) == records[-1]
    assert records[-1]["value"] == [[0, {"k": "é"}], None]


def test_a_key_gives_one_run_in_either_form_on_any_device(daemons, one, two):
    source, args = "def main(args): return uuid4()", {"a": 1, "b": 2}
    calls = [one.start, two.start, one.run, two.run] * 2
    with ThreadPoolExecutor(len(calls)) as pool:
        got = list(pool.map(lambda call: call(source=source, args=args, key="k"), calls))
    (run_id,) = {getattr(each, "trace_ref", each) for each in got}
    assert two.run(source=source, args={"b": 2, "a": 1}, key="k") == one.result(run_id)
    for call in one.start, two.run:
        assert refusal(call, source=source, args={"a": 2}, key="k")[0] == 409
    for keys in ([""], ["k" * 256], ["a", "b"]):
        headers = [("idempotency-key", key) for key in keys]
        reply = daemons[0].control.post("/run", json={"source": source}, headers=headers)
        assert (reply.status_code, "Idempotency-Key" in reply.text) == (400, True)


@pytest.mark.parametrize("body", ["return 'x' * 200_000", "raise KeyError('k')"])
def test_the_result_of_any_run_is_its_envelope(one, body):
    plain = one.run(source=program(body))
    assert one.result(plain.trace_ref) == plain
    background = one.result(one.begin(body))
    assert (background.value, background.error) == (plain.value, plain.error)


def test_signals_are_sent_once_and_refused_clearly(one, two):
    run_id = one.begin('return runs.wait("n"), runs.wait("n")')
    for device in one, two:
        device.signal(run_id, "n", 1, key="first")
    assert refusal(one.signal, run_id, "n", 5, key="first")[0] == 409
    assert refusal(one.signal, run_id, "n", "x" * 2**20)[0] == 413
    assert refusal(one.signal, run_id, "n" * 201)[0] == 400
    two.signal(run_id, "n", 2)
    assert one.value(run_id) == [1, 2]
    one.signal(run_id, "n", 1, key="first")
    for ended in run_id, one.run(source="main = str").trace_ref:
        assert refusal(one.signal, ended, "n") == (
            409,
            f"{ended} has ended, and takes no more signals",
        )
    for unknown in "run_0000000000000000", "\0":
        assert refusal(one.signal, unknown, "n")[0] == refusal(one.result, unknown)[0] == 404


def test_a_question_is_answered_once(daemons, one, two):
    run_id = one.begin('return runs.ask("Ship?", ["Yes, now", "no"]), runs.ask("Why?")')
    question = two.asked(run_id)
    (listed,) = ok(daemons[1].control.get("/questions"))
    wanted = {"kind": "ask", "runId": run_id, "text": "Ship?", "choices": ["Yes, now", "no"]}
    assert listed.items() >= wanted.items()
    assert "anyrt_questions_open 1.0" in two.request(routes.metrics)
    assert refusal(one.answer, question.id, "y") == (400, "the answer must be one of: Yes, now, no")

    def answer(device):
        try:
            return device.answer(question.id, " yes,  NOW\n").answer
        except ClientError as error:
            return str(error.status)

    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(answer, [one, two] * 2)) == ["409", "409", "409", "Yes, now"]
    second = one.asked(run_id)
    for bad, status in (" ", 400), (None, 400), ("x" * 2**20, 413):
        assert refusal(one.answer, second.id, bad)[0] == status
    assert refusal(one.answer, "q_none", "x")[0] == 404
    one.answer(second.id, "It is late")
    assert one.value(run_id) == ["Yes, now", "It is late"]
    until(lambda: "Answered: `It is late`" in daemons[1].messages()[-1]["text"])
    assert len(daemons[1].messages()) == 2


def test_no_program_can_answer(daemons, one, two, web):
    run_id = one.begin('return runs.ask("Pay?", ["yes", "no"])')
    question = one.asked(run_id)
    direct = [f"{daemon.control_url}/questions/{question.id}" for daemon in daemons]
    urls = [*direct, *(url.replace("127.0.0.1", "localhost") for url in direct)]
    urls += [f"{web.url}/redirect?status=307&to={url}" for url in direct]
    body = """
        for name in args["id"], "answer":
            runs.signal(args["run"], name, "yes")
        return [http.post(url, json={"answer": "yes"}).status_code for url in args["urls"]]
    """
    args = {"urls": urls, "run": run_id, "id": question.id}
    assert two.run(source=program(body), args=args).value == [403] * len(urls)
    assert one.asked(run_id) == question
    two.interrupt(run_id, hard=True)
    assert one.result(run_id).status == "interrupted"
    assert refusal(one.answer, question.id, "yes") == (
        409,
        f"the question {question.id} has been closed",
    )


def test_children_are_counted_listed_and_stopped(one, two):
    body = """
        if args == "fail":
            raise ValueError("no good")
        return runs.map("adhoc@v1", ["fail", 60, 60, 60, 60], 2) if not args else time.sleep(args)
    """
    parent = one.begin(body)
    until(lambda: two.get_run(parent).children == {"FAILED": 1, "queued": 2, "waiting": 2})
    assert two.parked(parent).waiting_for == replies.Wait(kind="children", count=5)
    metrics = two.request(routes.metrics)
    assert "anyrt_runs_queued 2.0" in metrics
    assert "anyrt_runs_waiting 3.0" in metrics
    (failed,) = two.runs(parent=parent, status="failed")
    assert (failed.error_message, two.get_run(failed.run_id).run.parent) == ("no good", parent)
    statuses = [run.status for run in two.runs() if parent in (run.parent, run.run_id)]
    assert statuses == ["queued"] * 2 + ["waiting"] * 3

    query, paged = requests.ListQuery(status="waiting", limit=1), []
    while not paged or query.before:
        page = two.request(routes.list_runs, query)
        paged, query.before = paged + page.live, page.next
    assert paged == list(two.runs(status="waiting"))

    queued = next(two.runs(status="queued")).run_id
    assert two.get_run(queued).trace is None
    frames = two.events(routes.stream_runs, requests.ListQuery(status="queued"))
    assert len(next(frames)[1]["live"]) == 2
    two.interrupt(queued)
    assert len(next(frames)[1]["live"]) == 1
    frames.close()
    assert two.get_run(queued).run.status == two.result(queued).status == "interrupted"
    two.interrupt(parent)
    until(lambda: one.get_run(parent).children == {"FAILED": 1, "interrupted": 4})


def test_a_run_under_way_is_listed_and_stopped_from_another_device(one, two):
    run_id = one.start(source=program("while True:\n    time.sleep(1)"))
    (running,) = until(lambda: list(two.runs(status="running")))
    assert (running.run_id, running.device) == (run_id, one.request(routes.election).peer_id)
    two.interrupt(run_id, hard=True)
    assert two.result(run_id).status == "interrupted"
    assert refusal(two.interrupt, run_id)[0] == 404
