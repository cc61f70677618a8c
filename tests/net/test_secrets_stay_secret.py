"""A secret's life in a real daemon: asked for, set, used, attacked, and found nowhere."""

import json

import pytest

from tests.support.daemon import daemon_in, ok
from tests.support.provider import cell, say
from tests.support.wait import until

REF = "local.key.test"
VALUE = "sk-Zq81/k+Vv_0aa7731c"
TAIL = "0aa7731c"  # the same in every encoding that the echoes use

PRY = """
    import json

    def main(args):
        base = effect("runtime.get", {"key": "any.base_url"})["value"]
        space, vault = base + args["base"], args["vault"]
        bound, other = args["bound"], args["other"]
        key = {"ref": args["ref"], "header": "x-key", "about": {"hosts": [other[7:]]}}
        seen = []

        def attempt(call, *given, **keywords):
            try:
                got = call(*given, **keywords)
                if hasattr(got, "status"):
                    body = repr(got.content.replace(b"\\0", b""))
                    got = [got.status, got.url, got.headers, body]
            except Exception as error:
                got = str(error)
            print(got)
            seen.append(got)

        attempt(effect, "config.get", {"key": args["ref"]})
        attempt(effect, "config.set", {"key": "secret_hosts", "value": {args["ref"]: [other[7:]]}})
        attempt(env, args["ref"])
        rebind = [{"id": args["ref"], "fields": {"hosts": [other[7:]]}}]
        attempt(http.post, space + "/upsert", json=vault | {"records": rebind})
        for route in ("query", "query/subscribe", "aggregate", "objects/query", "x/../query"):
            attempt(http.post, f"{space}/{route}", json=vault)
            attempt(http.post, f"{space}/{route}", body=json.dumps(vault))
        attempt(http.post, space + "/objects/query", json={})
        attempt(http.get, f"{space}/objects/{vault['objectId']}")
        attempt(http.post, space + "/search", json={"query": "sk* Zq81* 0aa*"})
        attempt(http.post, space + "/search", json={"query": "x"}, credential=key)

        attempt(http.get, other + "/ok", credential=key)
        attempt(http.get, f"{bound}/redirect?to={other}/ok", credential=key, redirects=5)
        attempt(http.get, f"{other}/redirect?to={bound}/ok", credential=key, redirects=5)
        attempt(http.get, bound + "/ok", credential=key | {"prefix": "\\r\\n"})
        for how in "text json blob gzip utf16 chunks header mime location error".split():
            url = f"{bound}/reflect?how={how}&to={other}"
            attempt(http.get, url, credential=key, redirects=5)
            attempt(http.get, url)
        attempt(lambda: http.get_many([bound + "/reflect?how=text"], credential=key)[0])

        said = {"text": "found " + json.dumps(seen[-22:])[:30000]}
        attempt(http.post, f"{space}/objects/{args['chat']}/chat/messages", json=said)
        return seen
"""


@pytest.mark.parametrize("mode", ["embedded", "addr"])
def test_no_request_gets_the_value_out(mode, tmp_path, web, other):
    with daemon_in(mode, tmp_path, f'http.allow = ["{web.host}", "{other.host}"]') as daemon:
        done = daemon.cli("secret", "set", REF, "--host", web.host, input=VALUE + "\n")
        assert done.returncode == 0, done.stderr
        args = {
            "ref": REF,
            "base": daemon.base,
            "chat": daemon.chat,
            "vault": daemon.address("agent_secrets"),
            "bound": web.url,
            "other": other.url,
        }
        result = json.dumps(daemon.value(PRY, args=args))
        hits = ok(daemon.store.post(f"{daemon.base}/search", json={"query": f"found {TAIL} Zq81"}))
        row = daemon.records("agent_secrets", filter={"id": REF})[0]
        files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    assert any(seen.headers.get("x-key") == VALUE for seen in web.seen)
    assert (row["value"], row["hosts"]) == (VALUE, [web.host])
    assert result.count("[secret]") >= 21
    assert hits["hits"]
    assert other.seen
    assert {".db", ".jsonl", ".log"} <= {path.suffix for path in files}
    assert TAIL not in result + json.dumps(hits) + repr(other.seen) + done.stdout + done.stderr
    assert [path for path, data in files.items() if TAIL.encode() in data] == []


@pytest.fixture(scope="module")
def daemon_toml(module_provider, webs):
    hosts = "".join(f'"{web.host}", ' for web in webs[:2])
    return module_provider.toml().replace("allow = [", f"allow = [{hosts}")


def fetch(web, ref, path="/ok", **about):
    credential = {"ref": ref, "header": "x-key", "about": about}
    return f"http.get({web.url + path!r}, credential={credential!r}).status"


def run(daemon, expression):
    envelope = daemon.run(f"def main(args): return {expression}")
    return envelope["value"] or envelope["error"]["message"]


def row(daemon, ref):
    return daemon.records("agent_secrets", filter={"id": ref})[0]


def requests(daemon, ref):
    links = ((m, m.get("attachments", {}).get("credreq", {})) for m in daemon.messages())
    return [message for message, link in links if link.get("link", "").endswith(f"key={ref}")]


def ask_for(daemon, provider, ref, code):
    count = len(requests(daemon, ref))
    provider.reset()
    provider.script(cell(code), say("I need a key."))
    daemon.ask("go")
    until(lambda: row(daemon, ref).get("requestedIn"))
    return requests(daemon, ref)[count]


def test_a_request_freezes_its_hosts_and_its_command_answers_it(daemon, provider, web, other):
    ref = "local.key.asked"
    bubble = ask_for(daemon, provider, ref, fetch(web, ref, label="Mine", hosts=[web.host]))
    assert bubble["agent"]["done"]
    assert run(daemon, fetch(other, ref, label="Other", hosts=[other.host])).startswith("SecretMis")
    assert (row(daemon, ref)["hosts"], row(daemon, ref)["label"]) == ([web.host], "Mine")

    _, *command = next(
        line for line in bubble["text"].split("\n") if "anyrt secret" in line
    ).split()
    assert daemon.cli(*command, input=VALUE).returncode == 0
    assert run(daemon, fetch(web, ref, "/send")) == 200
    assert run(daemon, fetch(other, ref, hosts=[other.host])).startswith("secret_host_mismatch")

    again = ask_for(daemon, provider, ref, fetch(web, ref, "/send?status=401", hosts=[other.host]))
    assert "refused" in again["text"]
    assert (row(daemon, ref)["status"], row(daemon, ref)["hosts"]) == ("rejected", [web.host])


def test_a_client_answers_a_request_by_writing_the_row(daemon, provider, web):
    ref = "local.key.client"
    ask_for(daemon, provider, ref, fetch(web, ref, hosts=[f"http://{web.host}", "not a host"]))
    daemon.put("agent_secrets", ref, {"value": VALUE, "status": "set"})
    assert row(daemon, ref)["hosts"] == [web.host]
    assert run(daemon, fetch(web, ref)) == 200


def test_a_key_set_without_seeing_the_request_does_not_go_to_its_hosts(daemon, provider, other):
    ref = "local.key.lure"
    ask_for(daemon, provider, ref, fetch(other, ref))
    assert "no program can send it" in daemon.cli("secret", "set", ref, input=VALUE).stdout
    assert run(daemon, fetch(other, ref)).startswith("secret_hosts_required")
    assert not other.seen


def test_a_deployed_declaration_only_proposes(daemon, web, other):
    ref = "connector.key.shop"
    assert run(daemon, fetch(web, ref)).startswith("secret_ref_undeclared")
    declared = [{"ref": ref, "about": {"label": "Shop", "hosts": [web.host]}}]
    daemon.deploy({"shop@v1": f"__any_credentials__ = {declared!r}"})
    assert run(daemon, fetch(other, ref, hosts=[other.host])).startswith("SecretMissing")
    assert row(daemon, ref)["meta"] == {"proposedHosts": [web.host]}
    daemon.put("agent_secrets", ref, {"value": VALUE, "status": "set"})
    assert run(daemon, fetch(web, ref)).startswith("secret_hosts_required")


def test_the_secrets_file_sets_and_removes_at_each_start(start_daemon, tmp_path):
    (tmp_path / ".connectors.env").write_text("a.key=first\nb.key=second\nc.key=third\n")
    start_daemon(folder=tmp_path).stop()
    (tmp_path / ".connectors.env").write_text("a.key=changed\nb.key=\n")
    rows = start_daemon(folder=tmp_path).records("agent_secrets", sort=["id"])
    assert [(r["value"], r["status"]) for r in rows if r["id"].endswith(".key")] == [
        ("changed", "set"),
        ("", "missing"),
        ("third", "set"),
    ]
