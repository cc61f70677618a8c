from tests.support.daemon import ok
from tests.support.provider import Provider, cell, say

KEY = "sk-for-the-first-server"


def answering(request):
    return say("42") if request.results else cell("6 * 7")


def test_a_key_is_stored_for_its_server_and_tried_at_no_other(start_daemon, provider):
    def choose(server, tier="codegen", **fields):
        server.default = answering
        body = {"provider": "openai-compat", "baseUrl": f"http://{server.host}/v1", "model": "m"}
        ok(daemon.control.put(f"/tiers/{tier}", json=body | fields))
        return {request.headers.get("authorization") for request in server.requests}

    daemon = start_daemon()
    assert choose(provider, key=f" {KEY}\n") == {f"Bearer {KEY}"}
    assert choose(provider, model="another") == {f"Bearer {KEY}"}
    assert KEY not in (daemon.folder / "anybao.toml").read_text() + daemon.log
    with Provider() as other:
        assert choose(other, "vision") == {None}
        assert choose(other, "vision", key="sk-second") == {None, "Bearer sk-second"}
        assert KEY not in str(other.gets)
    provider.script(say("Hello."), tier="v1")
    assert daemon.ask("Hi")["text"] == "Hello."
    assert provider.requests[-1].headers["authorization"] == f"Bearer {KEY}"


def test_a_program_cannot_choose_a_model(daemon, provider):
    body = {"provider": "local", "baseUrl": f"http://{provider.host}/v1", "model": "m"}
    source = "def main(args):\n    http.put(args['url'], json=args['body'])"
    ended = daemon.run(source, args={"url": f"{daemon.control_url}/tiers/codegen", "body": body})
    assert (ended["status"], provider.requests) == ("error", [])
