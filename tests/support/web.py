"""A loopback web server with the habits, good and bad, that `http.*` must cope with."""

import gzip
import json
import threading
import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, urlsplit


@dataclass(frozen=True)
class Seen:
    method: str
    target: str
    headers: dict
    body: bytes
    client_port: int


class Web:
    """`/<name>` is answered by `_Handler.<name>`, with the query as its keywords."""

    def __init__(self, tls=None):
        self.seen = []
        self.closed = threading.Event()
        self.hung_up = threading.Event()  # a client left `/hang`
        self.gate = threading.Barrier(1)
        self.token = None  # what `/guarded` takes
        self.words = b""  # what `/say` answers
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.web = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


@cache
def _filler(size, zipped):
    return gzip.compress(b"a" * size, 1) if zipped else b"a" * size


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def dispatch(self):
        self.web = self.server.web
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.got = {name.lower(): value for name, value in self.headers.items()}
        port = self.client_address[1]
        self.web.seen.append(Seen(self.command, self.path, self.got, self.body, port))
        url = urlsplit(self.path)
        getattr(self, url.path.split("/")[1])(**dict(parse_qsl(url.query)))

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = dispatch
    do_OPTIONS = do_PROPFIND = do_REPORT = do_MKCALENDAR = dispatch

    def answer(self, body=b"", status=200, headers=(), content_type="text/plain"):
        self.send_response(int(status))
        for name, value in [("content-type", content_type), *headers]:
            if value:
                self.send_header(name, value)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def start_chunks(self):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def ok(self, **_):
        self.answer(b"ok", headers=[("set-cookie", "a=1"), ("Set-Cookie", "b=2")])

    def send(self, hex="", type="", status=200, encoding=""):  # noqa: A002
        self.answer(bytes.fromhex(hex), status, [("content-encoding", encoding)], type)

    def filler(self, size, zipped="", type="text/plain"):  # noqa: A002
        self.answer(_filler(int(size), zipped), 200, [("content-encoding", zipped)], type)

    def redirect(self, to, status=302, cookie=""):
        self.answer(b"moved", status, [("location", to), ("set-cookie", cookie)])

    def mirror(self, status=200, type="text/plain", headers=""):  # noqa: A002
        """Give back the body; with `headers`, the request's headers before it."""
        self.answer(json.dumps(self.got).encode() * bool(headers) + self.body, status, (), type)

    def guarded(self, **_):
        if self.got.get("authorization") == f"Bearer {self.web.token}":
            self.ok()
        else:
            self.answer(b"invalid or expired token", 401, [("www-authenticate", "Bearer")])

    def say(self, status=200, type="text/plain"):  # noqa: A002
        self.answer(self.web.words, status, (), type)

    def halfway(self, size):
        """Hold back the end of the reply until the others are as far."""
        self.start_chunks()
        self.wfile.write(b"%x\r\n" % int(size))
        self.wfile.write(_filler(int(size), ""))
        self.web.gate.wait(60)
        self.wfile.write(b"\r\n0\r\n\r\n")

    def circle(self):
        self.redirect("/circle")

    def meet(self):
        self.web.gate.wait(60)
        self.ok()

    def hang(self):
        self.rfile.read(1)
        self.web.hung_up.set()
        raise ConnectionError

    def events(self, then="end"):
        self.start_chunks()
        self.chunk("data: é\n\n".encode()[:7])
        self.chunk("data: é\n\n".encode()[7:])
        if then == "stall":
            self.hang()
        while then == "drip" and not self.web.closed.wait(0.01):
            self.chunk(b": more\n\n")
        if then != "end":
            raise ConnectionError
        self.chunk(b"")

    def garbage(self):
        self.wfile.write(b"\x00\xff not http\r\n\r\n")
        raise ConnectionError

    def short(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 100\r\n\r\nhalf")
        raise ConnectionError

    def reflect(self, how, to="", **_):
        """Give back the last `x-key` header that any request carried."""
        key = next(s.headers["x-key"] for s in reversed(self.web.seen) if "x-key" in s.headers)
        data = f"<{key}>".encode()
        match how:
            case "text":
                self.answer(data)
            case "json":
                text = json.dumps({"key": key}).replace("/", "\\/")
                self.answer(text.encode(), content_type="application/json")
            case "blob":
                self.answer(b"\xff" + data, content_type="image/png")
            case "gzip":
                self.answer(gzip.compress(data), headers=[("content-encoding", "gzip")])
            case "deflate":
                self.answer(zlib.compress(data), headers=[("content-encoding", "deflate")])
            case "utf16":
                self.answer(key.encode("utf-16"), content_type="text/plain; charset=utf-16")
            case "chunks":
                self.start_chunks()
                for part in (data[:9], data[9:], b""):
                    self.chunk(part)
            case "header":
                self.answer(headers=[("x-echo", key)])
            case "mime":
                self.answer(b"\xff", content_type=f"x/{key}")
            case "location":
                self.redirect(f"{to}/ok?key={quote(key, safe='')}")
            case "error":
                self.wfile.write(data + b"\r\n\r\n")
                raise ConnectionError
