"""Wherever the daemon dies, a request goes at most as often as a person allowed it."""

from anyrt.client import Client
from anyrt.run_queue import open_queue, questions
from anyrt.settings.load import load_settings
from anyrt.wire.connect import open_client
from tests.permissions.conftest import CONFINE
from tests.support.daemon import Daemon, ok
from tests.support.wait import until
from tests.support.web import Web

SEND = """
def main(args):
    try:
        return http.request(args["method"], args["url"], headers=args["headers"]).status
    except EffectError as error:
        return error.type
"""
REQUESTS = {
    "/hang/post": ("POST", {}),
    "/hang/get": ("GET", {"x-http-method-override": "DELETE"}),
    "/ok/answered": ("POST", {}),
    "/ok/unanswered": ("POST", {}),
}


async def test_once_means_once_across_a_crash(tmp_path):
    def start(target):
        method, headers = REQUESTS[target]
        args = {"method": method, "url": web.url + target, "headers": headers}
        body = {"source": CONFINE + SEND, "args": args, "wait": False}
        return ok(daemon.control.post("/run", json=body))["traceRef"]

    def question(target):
        return until(lambda: next((q.id for q in client.questions() if target in q.text), None))

    def value(target):
        return client.result(runs[target], timeout_s=60).value

    with Web() as web:
        toml = f'permissions = {{}}\nhttp.allow = ["{web.host}"]'
        with Daemon(tmp_path, toml) as daemon, Client(daemon.control_url) as client:
            runs = {target: start(target) for target in REQUESTS}
            asked = {target: question(target) for target in REQUESTS}
            client.answer(asked["/hang/post"], "once")
            client.answer(asked["/hang/get"], "once")
            until(lambda: len(web.seen) == 2)
        # As if it had died just after this answer was stored.
        async with (
            open_client(load_settings(tmp_path / "anybao.toml", {}), create=False) as store,
            open_queue(store.database(), tmp_path, daemon.space) as queue,
        ):
            await queue.write(questions.answer, asked["/ok/answered"], "once")
        with Daemon(tmp_path, toml) as daemon, Client(daemon.control_url) as client:
            assert value("/ok/answered") == 200
            assert (value("/hang/post"), value("/hang/get")) == ("in_doubt", "in_doubt")
            assert [each.id for each in client.questions()] == [asked["/ok/unanswered"]]
        assert sorted(seen.target for seen in web.seen) == sorted(REQUESTS)[:3]
