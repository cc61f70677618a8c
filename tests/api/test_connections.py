"""What a caller may do with its socket, and how much it can make the daemon hold."""

import json
import socket
from contextlib import ExitStack, suppress
from select import select

import pytest

from tests.support.daemon import ok
from tests.support.wait import until


def connect(url):
    return socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), timeout=30)


def post(path, body):
    text = json.dumps(body)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(text)}\r\n\r\n"
    return (head + text).encode()


def read_all(connection):
    with connection.makefile("rb") as stream:
        return stream.read()


def is_established(connection):
    return connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == 1


@pytest.mark.parametrize("port", ["control_url", "store_url"])
@pytest.mark.parametrize("before", [b"", b"GET /v1/health HTTP/1.1\r\nHost: localhost\r\n\r\n"])
def test_an_endless_head_is_cut_off(daemon, port, before):
    with connect(getattr(daemon, port)) as connection:
        if before:
            connection.sendall(before)
            assert connection.recv(65536).startswith(b"HTTP/1.1 200")
        connection.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\nX: " + b"a" * 70_000)
        assert b"HTTP/1.1 400" in read_all(connection)


def test_unfinished_heads_are_bounded_together(daemon):
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(daemon.control_url)) for _ in range(300)]
        for connection in connections:
            connection.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\nX: " + b"a" * 60_000)
        refused = until(lambda: select(connections, [], [], 0)[0], timeout_s=10)
        assert refused[0].recv(100).startswith(b"HTTP/1.1 400")
        assert daemon.control.get("/healthz").status_code == 200


def test_a_caller_that_half_closes_is_answered(daemon):
    for number in range(50):
        with connect(daemon.control_url) as connection:
            connection.sendall(post("/run", {"source": "main = sum", "args": [number, 1]}))
            connection.shutdown(socket.SHUT_WR)
            head, _, body = read_all(connection).partition(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), head
        assert json.loads(body)["value"] == number + 1


def test_each_request_before_a_half_close_is_answered(daemon):
    upgrade = b"Connection: Upgrade\r\nUpgrade: h2c\r\n"
    with connect(daemon.store_url) as connection:
        for extra in (b"", upgrade, b""):
            connection.sendall(b"GET /v1/health HTTP/1.1\r\nHost: localhost\r\n%b\r\n" % extra)
        connection.shutdown(socket.SHUT_WR)
        assert read_all(connection).count(b"HTTP/1.1 200") == 3


def test_a_half_closed_stream_lasts_until_its_caller_leaves(daemon):
    def subscribers():
        event = {"type": "ping", "scope": "device"}
        return ok(daemon.store.post("/v1/events", json=event))["subscribers"]

    with connect(daemon.store_url) as connection, connection.makefile("rb") as stream:
        connection.sendall(
            b"GET /v1/events/subscribe?type=ping HTTP/1.1\r\nHost: localhost\r\n\r\n"
        )
        connection.shutdown(socket.SHUT_WR)
        assert b"event: ready\n" in stream
        assert subscribers() == 1
        assert b"event: event\n" in stream
    until(lambda: subscribers() == 0)


def test_a_half_close_inside_a_body_ends_the_request(daemon):
    with connect(daemon.control_url) as connection:
        connection.sendall(post("/run", {"source": "main = sum"})[:-3])
        connection.shutdown(socket.SHUT_WR)
        with suppress(ConnectionResetError):
            assert b"200 OK" not in read_all(connection)


def test_replies_that_nobody_reads_are_bounded_together(daemon):
    big = post("/run", {"source": "def main(args): return 'x' * 15_000_000"})
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(daemon.control_url)) for _ in range(6)]
        for connection in connections:
            connection.sendall(big)
            connection.recv(1, socket.MSG_PEEK)
        until(lambda: sum(map(is_established, connections)) <= 4, timeout_s=10)
        kept = next(filter(is_established, connections))
        kept.shutdown(socket.SHUT_WR)
        assert len(json.loads(read_all(kept).partition(b"\r\n\r\n")[2])["value"]) == 15_000_000


def test_a_head_that_begins_behind_a_large_request_is_not_too_large(daemon):
    large = post("/run", {"source": "main = len", "args": "a" * 40_000})
    last = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
    with connect(daemon.control_url) as connection:
        connection.sendall(large * 2 + last[:20])
        connection.recv(1, socket.MSG_PEEK)
        connection.sendall(last[20:])
        assert read_all(connection).count(b"HTTP/1.1 200") == 3


def test_a_whole_request_is_answered_though_the_next_is_cut_short(daemon):
    request = post("/run", {"source": "main = len"})
    with connect(daemon.control_url) as connection:
        connection.sendall(request + request[:-3])
        connection.shutdown(socket.SHUT_WR)
        assert read_all(connection).count(b"HTTP/1.1 200") == 1


@pytest.mark.parametrize(("extra", "status"), [(b"", b"413"), (b"Origin: null\r\n", b"403")])
def test_a_caller_that_sends_all_before_it_reads_sees_its_refusal(daemon, extra, status):
    size = 17 * 2**20
    head = b"POST /run HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: %d\r\n"
    with connect(daemon.control_url) as connection:
        connection.sendall(head % size + extra + b"\r\n" + b" " * size)
        assert read_all(connection).startswith(b"HTTP/1.1 " + status)


def test_a_body_behind_an_offer_to_upgrade_is_not_taken_for_empty(daemon):
    offer = b"\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n"
    with connect(daemon.store_url) as connection:
        connection.sendall(post("/v1/spaces", {"name": "Work"}).replace(b"\r\n", offer, 1))
        assert b"without `Upgrade`" in read_all(connection)
