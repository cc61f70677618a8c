import random
from concurrent.futures import ThreadPoolExecutor

from tests.support.replay import assert_replays
from tests.support.sink import Sink
from tests.support.wait import until

JOB = """
def main(args):
    doubts = []
    for n in range(200):
        try:
            http.post(args["url"], json={"n": n})
        except EffectError as error:
            assert str(error).startswith("in_doubt"), error
            doubts.append(n)
        if n % 20 == 0:
            use("agent:any@v1").chat_send(args["space"], args["chat"], {"text": f"at {n}"})
        if n % 40 == 39:
            http.get(f"{args['url']}{n}")
    http.post(args["url"], json={"doubts": doubts})
"""


def test_numbered_requests_survive_kills_at_random_points(start_daemon):
    """Gates keep the job from running ahead, so each kill lands somewhere between two."""
    chance = random.Random(6)
    with Sink() as sink:
        daemon = start_daemon(sink.toml)
        daemon.deploy({"job@v1": JOB})
        args = {"url": sink.url, "space": daemon.space, "chat": daemon.chat}
        record = {"kind": "once", "spec": {"at": 1}, "program": "job@v1", "args": args}
        daemon.put("agent_triggers", "job", record)
        for gate in range(39, 200, 40):
            point = gate - chance.randrange(3, 38)
            until(lambda point=point: sink.posts and sink.posts[-1]["n"] >= point)
            daemon.kill()
            daemon = start_daemon(sink.toml, daemon.folder)
            until(lambda gate=gate: str(gate) in sink.waiting)
            sink.release(str(gate))
        [run] = until(lambda: daemon.records("agent_runs", filter={"triggerId": "job"}))

    *numbered, last = sink.posts
    delivered = [post["n"] for post in numbered]
    assert run["status"] == "ok"
    assert len(delivered) == len(set(delivered))
    assert {*delivered, *last["doubts"]} == set(range(200))
    assert [message["text"] for message in daemon.messages()] == [
        f"at {n}" for n in range(0, 200, 20)
    ]
    assert_replays(daemon)


def test_a_posted_run_is_closed_and_not_resumed(start_daemon):
    with Sink() as sink:
        daemon = start_daemon(sink.toml)
        body = {"source": "def main(args):\n    http.get(args)", "args": f"{sink.url}gate"}
        with ThreadPoolExecutor() as pool:
            pool.submit(daemon.control.post, "/run", json=body)
            until(lambda: sink.waiting)
            daemon.kill()
        daemon = start_daemon(sink.toml, daemon.folder)
        [run] = daemon.records("agent_runs", filter={"program": "adhoc@v1"})
        assert (run["status"], sink.waiting) == ("interrupted", ["gate"])
