"""A scripted model provider on loopback. It speaks every wire format, streamed or not.

    with Provider() as provider:
        daemon = start_daemon(provider.toml())
        provider.script(cell("1 + 1", text="Adding."), say("Two."))
        provider.script(say("A summary."), tier="classify")
        ...
        assert "2" in provider.wait(2).results[-1]

A step is an `Answer`, or a function from the `Request` to one. Each tier has its own queue;
when that is empty, `provider.default` answers. Like a real provider, this one refuses a badly
paired conversation with a 400. With `provider.acts_as` set to one of `provider_kinds.KINDS`, it
also refuses what that provider does, and answers in its manner. `provider.pages` answers GETs.
"""

import itertools
import json
import threading
import time
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import tomlkit

from tests.support import provider_wire as wire

TIERS = ("codegen", "classify", "vision")
MODELS = {
    "anthropic": "claude-sonnet-5",
    "openai-compat": "gpt-4o",
    "openai-responses": "gpt-6.2-sol",
}


@dataclass(frozen=True, kw_only=True)
class Answer:
    text: str = ""
    calls: tuple = ()  # (name, args); args as text are sent unparsed
    ids: tuple = ()  # of the calls; unique ones by default
    thinking: str = ""
    length: bool = False  # stopped by the output limit
    tokens_in: int = 100
    tokens_out: int = 10
    cache_read: int = 0
    cache_write: int = 0
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: str | None = None  # sent instead of a reply
    cut: str | None = None  # halfway: "clean" ends the body, "drop" the connection; or "stall"
    gate: threading.Event | None = None
    gate_halfway: bool = False  # the first half is sent before the gate opens

    def release(self):
        """Let a `held` answer go."""
        self.gate.set()


def say(text, **fields):
    return Answer(text=text, **fields)


def cell(*codes, **fields):
    """Call run_cell once for each piece of code."""
    return Answer(calls=tuple(("run_cell", {"code": code}) for code in codes), **fields)


def status(code, message="scripted failure", headers=None):
    body = json.dumps({"type": "error", "error": {"type": "api_error", "message": message}})
    return Answer(status=code, body=body, headers=headers or {})


def raw(body, content_type="application/json"):
    """A 200 with exactly this text, or this value as JSON."""
    text = body if isinstance(body, str) else json.dumps(body)
    return Answer(body=text, headers={"content-type": content_type})


def garbage():
    return raw("<html>not a reply</html>", "text/html")


def cut(answer, how="drop"):
    return replace(answer, cut=how)


def held(answer):
    """`answer`, kept back until its `release()`."""
    return replace(answer, gate=threading.Event())


def half_written(answer):
    """An answer whose stream stops halfway, until its `release()`."""
    return replace(held(answer), gate_halfway=True)


def hang():
    return held(say("never sent"))


@dataclass(frozen=True)
class Request:
    at: float  # time.perf_counter() when its first line arrived
    path: str
    headers: dict
    body: dict

    @property
    def tier(self):
        return self.path.split("/")[1]

    @property
    def endpoint(self):
        return self.path.partition("?")[0].rpartition("/")[2]

    @property
    def system(self):
        marked = [block["text"] for block in self.body.get("system", [])]
        marked.append(self.body.get("instructions", ""))
        return "".join(marked + [b[3] for b in wire.blocks(self.body) if b[0] == "system"])

    @property
    def texts(self):
        """Every text, call and result of the conversation, in order."""
        return [block[3] for block in wire.blocks(self.body) if block[0] != "system"]

    @property
    def text(self):
        return "\n".join(self.texts)

    @property
    def results(self):
        return [block[3] for block in wire.blocks(self.body) if block[1] == "result"]


class Provider:
    def __init__(self):
        self.requests = []
        self.refused = []  # why each badly formed request was
        self.default = say("ok")
        self.acts_as = None
        self.pages = {}  # by path, without the query: a value to send as JSON, or an `Answer`
        self.gets = []
        self.closed = threading.Event()
        self.call_numbers = itertools.count(1)
        self._steps = defaultdict(deque)
        self._arrived = threading.Condition()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.host = f"127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()

    def tier(self, name="codegen", provider="anthropic", **fields):
        """The config value of a tier that is served here and retries without waiting."""
        url = f"http://{self.host}/{name}" + ("" if provider == "anthropic" else "/v1")
        row = {"provider": provider, "model": MODELS[provider], "base_url": url}
        return row | {"backoff": [0, 0]} | fields

    def toml(self, provider="anthropic", **fields):
        """anybao.toml text that points every tier, and web search (tier "search"), here.

        `fields` go into each tier; an `api_key_ref` is also bound to this host. The text ends
        inside `[config]`.
        """
        search = {"provider": "gemini", "model": "search", "base_url": f"http://{self.host}/search"}
        rows = {f"llm.tier.{name}": self.tier(name, provider, **fields) for name in TIERS}
        lines = ["[http]", f'allow = ["{self.host}"]']
        if ref := fields.get("api_key_ref"):
            lines += ["[secret_hosts]", f'"{ref}" = ["{self.host}"]']
        lines.append("[config]")
        for key, row in (rows | {"search.provider.websearch": search}).items():
            table = tomlkit.inline_table()
            table.update(row)
            lines.append(f'"{key}" = {table.as_string()}')
        return "\n".join(lines) + "\n"

    def script(self, *steps, tier="codegen"):
        self._steps[tier].extend(steps)

    def reset(self):
        """Forget the requests so far and the steps not yet used."""
        with self._arrived:
            self.requests.clear()
            self.refused.clear()
            self._steps.clear()
            self.default = say("ok")
            self.acts_as = None
            self.pages.clear()
            self.gets.clear()

    def wait(self, count=1, timeout=60):
        """The `count`-th request, once it has arrived."""
        with self._arrived:
            arrived = self._arrived.wait_for(lambda: len(self.requests) >= count, timeout)
            assert arrived, f"{len(self.requests)} of {count} requests reached the provider"
            return self.requests[count - 1]

    def answer(self, request):
        with self._arrived:
            self.requests.append(request)
            self._arrived.notify_all()
            fault = (
                wire.fault(request.body) if request.body.keys() & {"messages", "input"} else None
            )
            if fault := fault or (self.acts_as and self.acts_as.fault(request)):
                self.refused.append(fault)
                return status(400, fault)
            steps = self._steps[request.tier]
            step = steps.popleft() if steps else self.default
        return step(request) if callable(step) else step


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # callers get killed on purpose
            super().handle()

    def parse_request(self):
        self.at = time.perf_counter()
        return super().parse_request()

    def log_message(self, *_):
        pass

    def do_GET(self):
        provider = self.server.provider
        headers = {name.lower(): value for name, value in self.headers.items()}
        provider.gets.append(Request(self.at, self.path, headers, {}))
        page = provider.pages.get(self.path.partition("?")[0], status(404, "File Not Found"))
        answer = page if isinstance(page, Answer) else raw(page)
        self._send(answer, "application/json", answer.body)

    def do_POST(self):
        provider = self.server.provider
        size = int(self.headers["content-length"])
        sent = self.rfile.read(size)
        if len(sent) < size:
            raise ConnectionError
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.at, self.path, headers, json.loads(sent))
        answer = provider.answer(request)
        if not answer.gate_halfway:
            self._wait_for(answer.gate)
        self._send(answer, *_render(answer, request, provider))

    def _wait_for(self, gate):
        while gate and not gate.wait(0.05):
            if self.server.provider.closed.is_set():
                raise ConnectionError

    def _send(self, answer, content_type, text):
        data = text.encode()
        part = data[: len(data) // 2] if answer.cut else data
        self.send_response(answer.status)
        for name, value in ({"content-type": content_type} | answer.headers).items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(part if answer.cut == "clean" else data)))
        self.end_headers()
        if answer.gate_halfway:
            self.wfile.write(part[: len(part) // 2])
            self._wait_for(answer.gate)
            part = part[len(part) // 2 :]
        self.wfile.write(part)
        if answer.cut == "stall":
            self.server.provider.closed.wait()
        if answer.cut in ("drop", "stall"):
            raise ConnectionError


def _render(answer, request, provider):
    if answer.body is not None:
        return "application/json", answer.body
    kind, model, end = provider.acts_as, request.body["model"], ""
    id_format = kind.id_format if kind else "call_{}"
    ids = answer.ids or [id_format.format(next(provider.call_numbers)) for _ in answer.calls]
    if request.endpoint == "messages":
        body = wire.anthropic_body(answer, model, ids)
        events = wire.anthropic_events(body)
    elif request.endpoint == "responses":
        body = wire.responses_body(answer, model, ids)
        events = wire.responses_events(body)
    else:
        body, end = wire.openai_body(answer, model, ids), "data: [DONE]\n\n"
        if kind:
            kind.restyle(body)
        events = (kind.events if kind else wire.openai_events)(body)
    if request.body.get("stream"):
        return "text/event-stream", wire.sse(events) + end
    return "application/json", json.dumps(body)
