"""`requests`, `http` and `urlopen` in the sandbox, against the real libraries on one server."""

import json
import re
import socket
import textwrap
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.support.replay import assert_replays

# Each client has its own of these.
OWN_HEADERS = ("host", "user-agent", "accept", "accept-encoding", "connection", "x-anyrt-guest")
PRELUDE = """
import io, json, requests, urllib.error, urllib.request
from requests.auth import HTTPBasicAuth
from requests.exceptions import RequestException
from urllib.parse import urlencode

def bearer(request):
    request.headers["Authorization"] = f"Bearer {request.method}"
    return request

def raised(call, *args, **options):
    try:
        call(*args, **options)
    except Exception as error:
        return error

def main(args):
    echo, closed = args["url"] + "/echo", args["closed"]
    def reply(body=b"", status=200, **headers):
        return f"{args['url']}/reply?" + urlencode({"hex": body.hex(), "status": status, **headers})
"""

# What the server is sent. `client` is `requests`, and then `http`.
SENT = [
    'get(echo, params=[("b", 1), ("a", "x y&é"), ("b", None), ("b", True)])',
    'get(echo + "?a=1#top", "b=2")',
    'post(echo, data={"b": [1, 2], "a": "x y", "none": None, "é": b"\\xff"})',
    'post(echo, [("a", 1), ("a", 2)])',
    'put(echo, data="é", headers={"Content-Type": "text/plain", "X-None": None})',
    'patch(echo, data=b"\\x00\\xff")',
    'post(echo, data=io.BytesIO(b"a file"))',
    'post(echo, json={"a": [1, None, "é"]})',
    'post(echo, data={"a": 1}, json={"b": 2})',
    "post(echo, data={}, json=[])",
    'post(echo, files={"f": ("a\\".bin", b"\\xff", "image/png"), "g": "é"}, data={"n": [1, 2]})',
    'post(echo, files=[("f", (None, "plain")), ("f", ("b.csv", io.StringIO("a,b")))])',
    'get(echo, auth=("ann", "pä:ss"), cookies={"a": "1", "b": "2"}, timeout=(3, 30))',
    'get(echo, auth=HTTPBasicAuth("a", "b"), verify=True, proxies=None, timeout=30)',
    "delete(echo, auth=bearer)",
    "options(echo)",
    'request("patch", echo, json={})',
    'post(reply(status=307, location="/echo"), data={"kept": 1})',
    'post(reply(status=302, location="/echo"), data={"dropped": 1})',
]
# What a program reads of a reply.
READ = [
    """
    r = client.get(reply(b"no", 404, **{"X-Rate": "5"}))
    error = raised(r.raise_for_status)
    return [r.status_code, r.ok, r.reason, r.url, str(error), error.response is r,
            r.headers["X-RATE"], r.headers.get("x-Rate"), "X-Rate" in r.headers,
            isinstance(error, requests.HTTPError), isinstance(error, RequestException)]
    """,
    """
    r = client.get(reply("é".encode("latin-1"), **{"Content-Type": "text/html; charset=latin-1"}))
    before = [r.text, r.content.hex(), r.encoding, r.raise_for_status()]
    r.encoding = "cp437"
    return [*before, r.text]
    """,
    """
    r = client.get(reply('{"a": "é", "n": 1.5}'.encode(), **{"Content-Type": "application/json"}))
    return [r.json(), r.encoding, r.json(parse_float=str)]
    """,
    """
    link = '<https://a.example/?p=2,3>; rel="next"; title="More", <https://a.example/9>; rel=last'
    return [client.get(reply(Link=link)).links, client.get(echo).links]
    """,
    """
    url = reply("é\\r\\n\\nb\\n".encode(), **{"Content-Type": "text/event-stream; charset=utf-8"})
    with client.get(url, stream=True) as r:
        lines = [line.hex() for line in r.iter_lines()]
    text = list(client.get(url, stream=True).iter_lines(decode_unicode=True))
    binary = client.get(reply(bytes(range(250, 256)), **{"Content-Type": "image/png"}), stream=True)
    return [lines, text, [piece.hex() for piece in binary.iter_content(4)]]
    """,
    """
    url = reply(status=302, location=reply(status=301, location="/echo"))
    r, held = client.get(url), client.get(url, allow_redirects=False)
    return [r.url, [(h.status_code, h.url) for h in r.history], held.status_code, held.is_redirect]
    """,
    """
    r = client.get(reply(**{"Set-Cookie": "a=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT|b=x=y"}))
    return [r.cookies.get_dict(), r.cookies["b"], dict(r.cookies), [c.name for c in r.cookies]]
    """,
]
# Where `http` keeps its own ways, or has none.
ONLY_REQUESTS = [
    """
    from urllib3.util.retry import Retry
    session, busy = requests.Session(), reply(status=503)
    session.mount("http://", requests.adapters.HTTPAdapter(max_retries=1))
    plain = [session.get(busy).status_code, type(raised(session.get, closed)).__name__]
    retry = Retry(total=2, status_forcelist=[503])
    session.mount(args["url"], requests.adapters.HTTPAdapter(max_retries=retry))
    return [plain, type(raised(session.get, busy)).__name__, session.post(busy).status_code]
    """,
    'return requests.get(echo, params={"z": True, "a": [1, None], "q": "x y", "n": None}).json()',
    'return requests.get(echo.replace("//", "//ann:p%40ss@")).json()',
    'return [requests.head(reply(status=302, location="/echo")).status_code, requests.codes.ok]',
    'return [requests.codes.not_found, requests.codes["too_many_requests"], requests.codes.OK]',
    "return [(bool(r), repr(r)) for r in (requests.get(reply(status=n)) for n in (204, 500))]",
    'return requests.get(reply(b"[1]", **{"Content-Type": "application/octet-stream"})).json()',
    """
    r = requests.post(echo, params={"a": 1}, data={"b": 2}, headers={"X-A": b"1"})
    return [r.request.method, r.request.url, r.request.body, r.json(), r.elapsed.days]
    """,
    """
    with requests.Session() as session:
        session.headers.update({"X-App": "1", "X-Gone": "1"})
        session.params, session.auth = {"key": "k"}, ("a", "b")
        login = "sid=7; Path=/|narrow=1; Path=/ech|tls=1; Secure|alien=1; Domain=a.example"
        session.post(reply(status=302, location="/echo", **{"Set-Cookie": login}))
        first = session.get(echo, params={"n": 1}, headers={"x-gone": None}, cookies={"c": "3"})
        elsewhere = session.get(echo.replace("127.0.0.1", "localhost"))
        session.get(reply(**{"Set-Cookie": "sid=; Max-Age=0; Path=/"}))
        return [first.json(), elsewhere.json(), session.get(echo).json()]
    """,
    """
    names = "ConnectionError Timeout ReadTimeout TooManyRedirects MissingSchema InvalidSchema"
    kinds = [getattr(requests.exceptions, name) for name in f"{names} JSONDecodeError".split()]
    errors = [
        raised(requests.get, closed),
        raised(requests.get, args["url"] + "/silent", timeout=(30, 0.05)),
        raised(requests.get, args["url"] + "/circle"),
        raised(requests.get, "example"),
        raised(requests.get, "gopher://example"),
        raised(requests.get(reply(b"<html>")).json),
        raised(requests.get, echo, body="x"),
    ]
    kinds += [RequestException, ValueError, OSError, TypeError, json.JSONDecodeError]
    return [[type(error).__name__, [isinstance(error, kind) for kind in kinds]] for error in errors]
    """,
    """
    asked = urllib.request.Request(echo, data=b"a=1", headers={"X-A": "1"})
    with urllib.request.urlopen(asked, timeout=30) as r:
        sent = [r.status, r.getcode(), r.headers.get_content_type(), json.load(r)]
    error = raised(urllib.request.urlopen, reply(b"gone", 410))
    refused = type(raised(urllib.request.urlopen, closed)) is urllib.error.URLError
    return [sent, error.code, str(error), error.read().decode(), refused]
    """,
]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        url = urlsplit(self.path)
        if url.path == "/silent":
            self.close_connection = not self.rfile.read(1)
            return
        headers = dict(parse_qsl(url.query)) if url.path == "/reply" else {}
        if url.path == "/circle":
            headers = {"status": 302, "location": "/circle"}
        data = bytes.fromhex(headers.pop("hex", ""))
        if url.path == "/echo":
            data, headers = self.echo(body), {"Content-Type": "application/json"}
        self.send_response(int(headers.pop("status", 200)))
        headers.pop("key", None)
        for name, values in (headers | {"Content-Length": str(len(data))}).items():
            for value in values.split("|"):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data * (self.command != "HEAD"))

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = answer

    def echo(self, body):
        """The request, without what two clients may write differently to the same effect."""
        skipped = (*OWN_HEADERS, "content-length")
        headers = {k.lower(): v for k, v in self.headers.items() if k.lower() not in skipped}
        is_json = headers.get("content-type") == "application/json"
        seen = [self.command, self.path, headers, json.loads(body) if is_json else repr(body)]
        return re.sub("[0-9a-f]{32}", "BOUNDARY", json.dumps(seen)).encode()


@pytest.fixture(scope="module")
def args():
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
        socket.socket() as deaf,  # bound, so that nobody else listens there
    ):
        deaf.bind(("127.0.0.1", 0))
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        ports = {"url": server.server_port, "closed": deaf.getsockname()[1]}
        yield {name: f"http://127.0.0.1:{port}" for name, port in ports.items()}
        server.shutdown()


@pytest.fixture(scope="module")
def daemon_toml(args):
    return f"http.allow = {json.dumps([urlsplit(url).netloc for url in args.values()])}"


def program(body, client):
    return PRELUDE + textwrap.indent(f"client = {client}\n{textwrap.dedent(body)}", "    ")


CASES = [
    *((f"return client.{call}.json()", each) for call in SENT for each in ("requests", "http")),
    *((body, each) for body in READ for each in ("requests", "http")),
    *((body, "requests") for body in ONLY_REQUESTS),
]


@pytest.mark.parametrize(("body", "client"), CASES)
def test_the_same_code_does_the_same_as_on_cpython(daemon, args, body, client, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    real = {}
    exec(program(body, "requests"), real)
    expected = json.loads(json.dumps(real["main"](args)))
    assert daemon.value(program(body, client), args=args) == expected


@pytest.mark.parametrize("client", ["requests", "http"])
def test_what_cannot_be_honoured_says_why(daemon, args, client):
    body = """
    given = {"verify": False, "proxies": {"http": closed}, "cert": "me.pem"}
    return [str(raised(client.get, echo, **{name: value})) for name, value in given.items()]
    """
    verify, proxies, cert = daemon.value(program(body, client), args=args)
    assert "verify is not supported: certificates are always checked" in verify
    assert "http.proxy" in proxies
    assert "client certificates" in cert


def test_http_keeps_its_own_ways_and_its_payloads(daemon, args):
    options = {"params": {"z": True, "a": None}, "headers": {"X-A": 1}, "body": "x", "timeout": 9}
    body = f"""
    sent = http.post(echo, **{options}).json()
    row = [row for row in effects.of("main") if row["effect"] == "http.post"][0]
    raw = http.post(echo, body=b"\\xff").json()[3]
    (many,) = http.get_many([echo], auth=("a", "b"))
    failed = http.get(reply(status=500))
    return [sent[1], effects.get(row["seq"])["input"], raw, many.json()[2], bool(failed)]
    """
    target, payload, raw, headers, truth = daemon.value(program(body, "http"), args=args)
    assert (target, payload) == ("/echo?z=true", {"url": f"{args['url']}/echo", **options})
    assert (raw, headers, truth) == ("b'\\xff'", {"authorization": "Basic YTpi"}, True)


def test_requests_can_use_a_secret_but_not_read_it(daemon, args):
    host = urlsplit(args["url"]).netloc
    done = daemon.cli("secret", "set", "local.key.echo", "--host", host, input="s3cr3t-value-123")
    assert done.returncode == 0, done.stderr
    body = """
    r = requests.get(echo, credential={"ref": "local.key.echo", "header": "X-Key"})
    return [r.json()[2], repr([r.content, r.request, r.headers, r.history, r.raw.read()])]
    """
    headers, seen = daemon.value(program(body, "requests"), args=args)
    assert "x-key" in headers
    assert "s3cr3t" not in f"{headers}{seen}"


def test_all_of_it_replays(daemon, args):
    daemon.value(program(f"return client.{SENT[10]}.json()", "requests"), args=args)
    assert_replays(daemon)
