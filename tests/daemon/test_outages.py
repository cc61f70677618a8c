"""A run waits for a store that is down. Nobody else does."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.daemon import Daemon, Process, overlay_settings
from tests.support.postgres import postgres  # noqa: F401
from tests.support.provider import cell, held, say
from tests.support.wait import until

APPEND = """
c = use("agent:any@v1")
page = c.create_object(baoSpaceConfig, {})["objectId"]
c.append_markdown(baoSpaceConfig, page, "once")
use("agent:config@v1").set("a.c", 1)
c.get_markdown(baoSpaceConfig, page)
"""
READ = "def main(args):\n    return effect('config.get', {'key': 'a.b'})['value']"


def test_a_conversation_goes_on_after_postgresql_restarts(start_daemon, provider, postgres):  # noqa: F811
    store = f'store.url = "{postgres.database()}"\nstore.key_file = "key"\n'
    daemon = start_daemon(store + provider.toml())
    daemon.put("agent_config", "a.b", {"value": 7})
    provider.script(first := held(cell(APPEND, text="Working.")), say("Done."))
    daemon.say("Write it down")
    provider.wait(1)
    with ThreadPoolExecutor() as pool:
        postgres.stop()
        try:
            first.release()
            patient = pool.submit(daemon.value, READ)
            error = daemon.run(READ, limits={"timeoutS": 2})["error"]
            assert daemon.store.get("/v1/spaces").status_code == 503
        finally:
            postgres.start()
        assert patient.result() == 7
    assert "is unavailable" in error["message"]
    assert "'once'" in provider.wait(2).results[-1]
    until(lambda: daemon.messages()[-1]["text"] == "Done.")
    assert [message["text"] for message in daemon.messages()][1:] == ["Working.", "Done."]


def test_a_run_goes_on_after_an_any_server_restarts(tmp_path):
    with (
        Process(tmp_path / "server") as server,
        Daemon(tmp_path, overlay_settings(server) + 'config."a.b" = 7') as daemon,
        ThreadPoolExecutor() as pool,
    ):
        same_port = f"store.port = {server.store.base_url.port}"
        server.stop()
        value = pool.submit(daemon.value, READ)
        until(lambda: "run.waiting_for_store" in daemon.log or value.done())
        with Process(tmp_path / "server", same_port):
            assert value.result() == 7
