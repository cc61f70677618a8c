import json
import os
import socket
import subprocess

import pytest

from anyrt.api.callers import Rules
from anyrt.api.peer import peer_uid


@pytest.fixture(scope="module")
def daemon_toml():
    return 'api.origins = ["https://ui.example/"]'


@pytest.fixture(params=["control", "store"])
def port(request, daemon):
    """(client, a path that answers 200) for each of the two ports."""
    paths = {"control": "/healthz", "store": "/v1/health"}
    return getattr(daemon, request.param), paths[request.param]


def raw(client, text):
    with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30) as connection:
        connection.sendall(text.encode())
        return connection.recv(65536).decode()


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "evil.example"},
        {"host": "127.0.0.1.evil.example"},
        {"origin": "https://evil.example"},
        {"origin": "null"},
        {"origin": "http://localhost:1"},
        {"origin": "http://localhost:5173"},
        {"origin": "http://127.0.0.1:5173"},
        {"x-anyrt-guest": "1"},
    ],
)
def test_a_foreign_caller_is_refused(port, headers):
    client, path = port
    reply = client.get(path, headers=headers)
    assert reply.status_code == 403
    assert "access-control-allow-origin" not in reply.headers


def test_the_refusal_comes_before_the_body(port):
    head = "POST /run HTTP/1.1\r\nHost: localhost\r\nOrigin: null\r\nContent-Length: 999\r\n\r\n"
    assert raw(port[0], head).startswith("HTTP/1.1 403")


def test_known_origins_pass_with_cors(port, daemon):
    client, path = port
    for origin in ("tauri://localhost", "https://ui.example", daemon.control_url, daemon.store_url):
        reply = client.get(path, headers={"origin": origin})
        assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (200, origin)
        asking = {
            "access-control-request-method": "POST",
            "access-control-request-headers": "content-type,authorization",
        }
        assert client.options(path, headers={"origin": origin, **asking}).status_code == 200


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can call as another user")
def test_another_user_needs_the_token(port, daemon):
    def curl(path, *args):
        url = str(port[0].base_url.join(path))
        command = ["curl", "-qs", "--noproxy", "*", "-w", "\n%{http_code}", *args, url]
        done = subprocess.run(command, user=65534, cwd="/", capture_output=True, text=True)
        return done.stdout.rsplit("\n", 1)

    token = (daemon.folder / ".anyrt/token").read_text().strip()
    body, status = curl(port[1])
    assert status == "401"
    assert "Bearer" in json.dumps(json.loads(body)["error"])
    assert curl(port[1], "-H", "Authorization: Bearer wrong")[1] == "401"
    assert curl(port[1], "-H", f"Authorization: Bearer {token}")[1] == "200"


def test_only_the_token_admits_a_stranger():
    rules = Rules(ports=[], origins=["null"], token="secret")
    assert rules.refuse_user({b"authorization": b"bearer secret"}, own_user=False) is None
    assert rules.refuse_user({b"authorization": b"Bearer "}, own_user=False).status == 401
    assert rules.refuse_origin({b"host": b"localhost", b"origin": b"null"}).status == 403


def test_a_socket_that_its_owner_closed_is_nobodys():
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = socket.create_connection(server.getsockname())
        accepted, peer = server.accept()
        with accepted:
            assert peer_uid(peer, server.getsockname()) == os.geteuid()
            client.close()
            assert peer_uid(peer, server.getsockname()) is None
