"""Requests to `any.base_url`: checked against the rules, then handed to the host's transport."""

import asyncio
from collections.abc import Awaitable
from contextlib import closing

import msgspec

from anyrt.agent_space.space import BUNDLE, AgentSpace, cursor_records
from anyrt.deploy.history import History
from anyrt.effects.base import IDEMPOTENT_WRITE, READ, WRITE, Access, Call, EffectError
from anyrt.effects.http.addresses import LOCALHOST
from anyrt.effects.http.methods import GETS
from anyrt.effects.http.request import Options, encode_body, holds_blobs
from anyrt.effects.http.url import Url
from anyrt.effects.store import files
from anyrt.effects.store.authors import Authors
from anyrt.effects.store.needs import StoreNeeds
from anyrt.effects.store.rules import (
    Protected,
    Route,
    check,
    find_route,
    may_change_message,
)
from anyrt.effects.undoable import undoable
from anyrt.permissions.grants import Grants
from anyrt.permissions.needs import Need
from anyrt.protocol.values import Object, decode, encode
from anyrt.protocol.wire import MAX_BODY_BYTES, Reply, RunCall, WireError
from anyrt.wire import client
from anyrt.wire.dataset import Dataset

HEADERS = {"content-type": "application/json"}
# The store speaks JSON to one client, so these are accepted and ignored.
IGNORED_HEADERS = frozenset({"accept", "content-type", "user-agent"})


async def protected_of(agent: AgentSpace) -> Protected:
    found = await agent.client.get(client.route("spaces", agent.space, "bundles", BUNDLE))
    root = found["bundle"]["rootId"]
    stores = [agent.config, agent.secrets, agent.triggers, agent.runs]
    stores += [agent.versions, agent.deliveries, agent.manifests.records]
    if not agent.can.coordinate:
        stores.append(await cursor_records(agent))
    return Protected(
        agent_name=agent.name,
        space=agent.space,
        read_only_spaces=agent.read_only_spaces,
        secrets_object=agent.secrets.object_id,
        host_objects=frozenset({agent.chat, root, *(store.object_id for store in stores)}),
        host_types=frozenset(store.collection.partition("_")[0] for store in stores),
        config=(agent.config.object_id, agent.config.collection),
        triggers=(agent.triggers.object_id, agent.triggers.collection),
        standing=lambda: agent.manifests.triggers,
    )


class StoreGateway:
    """The `Destination` of the requests under `base`."""

    def __init__(
        self, agent: AgentSpace, protected: Protected, base: Url, needs: StoreNeeds, grants: Grants
    ) -> None:
        self._needs, self._authors = needs, Authors(agent.client, History(agent.versions), grants)
        self._client = agent.client
        self._protected = protected
        self._prefix = base.path.rstrip("/")
        names = LOCALHOST if base.host in LOCALHOST else (base.host,)
        self._origins = {(base.scheme, name, base.port) for name in names}
        # If the store applies a write once per call, a crash leaves none in doubt.
        self._write = IDEMPOTENT_WRITE if agent.can.write_once else WRITE

    def serves(self, url: Url) -> bool:
        return url.origin in self._origins

    async def access(self, method: str, url: Url) -> Access:
        return READ if self._route(method, url).reads else self._write

    async def needs(self, method: str, url: Url, options: Options, call: Call) -> list[Need]:
        route, call.refusal = self._route(method, url), None
        if route.reads or route.attaches:
            return []
        _check_options(route, url, options)
        try:
            body = check(self._protected, route, await _body(options, call))
            return await self._needs.of_write(route, body or {}, call.scope)
        except RecursionError:
            call.refusal = _too_deep()
        except WireError as error:
            if client.is_outage(error):
                raise
            call.refusal = error
        return []

    async def send(self, method: str, url: Url, options: Options, call: Call) -> Object:
        route = self._route(method, url)
        _check_options(route, url, options)
        forward = self._forward(method, route, url.query, options, call)
        try:
            reply = await (forward if options.timeout is None else _within(options, forward))
        except WireError as error:
            reply = error.reply()
        call.meta.outage = reply.status == 503
        if reply.headers is None:
            headers, body = HEADERS, reply.body.decode(errors="replace")
        else:
            headers, body = dict(reply.headers), decode(reply.body)
        return {"status": reply.status, "headers": headers, "url": str(url), "body": body}

    def _route(self, method: str, url: Url) -> Route:
        return find_route(method, url.path.removeprefix(self._prefix) or "/")

    async def _forward(
        self, method: str, route: Route, query: str, options: Options, call: Call
    ) -> Reply:
        gets, scope = method in GETS, call.scope
        target = f"{route.path}?{query}" if query else route.path

        async def send(body: Object | None) -> Reply:
            sent = b"" if body is None else client.wire_body(body)
            once = None if route.reads else RunCall(scope.run_id, call.seq, call.key)
            with undoable(scope):
                return await self._client.transport.request(method, target, sent, once=once)

        if call.refusal:
            raise call.refusal
        if route.attaches or route.noun == "content":
            return await self._transfer(route, query, options, call)
        if "edited" in route.ids:
            await self._check_message(route)
        try:
            body = check(self._protected, route, None if gets else await _body(options, call))
            reply = await (
                send(body) if route.reads else self._authors.write(route, body, call, send)
            )
        except RecursionError:
            raise _too_deep() from None
        if scope.on_write and not route.reads and reply.status < 300:
            scope.on_write(route.ids, body, reply.body)
        if route.path.startswith("/v1/processes") and not route.reads and reply.status < 300:
            process = route.ids.get("process") or str((body or {}).get("id"))
            (scope.processes.discard if route.noun == "finish" else scope.processes.add)(process)
        return _without_push_keys(reply) if route.shows_spaces else reply

    async def _transfer(self, route: Route, query: str, options: Options, call: Call) -> Reply:
        check(self._protected, route, None)
        transport, scope = self._client.transport, call.scope
        if not route.attaches:
            return await files.content(transport, route, query, options, call)
        reply = await files.attach(transport, route, query, options, call)
        if reply.status < 300:
            scope.added.add(files.added_mark(client.read_reply(reply)["fileId"]))
        return reply

    async def _check_message(self, route: Route) -> None:
        chat = Dataset(self._client, route.ids["space"], route.ids["object"], "chat_messages")
        message = await chat.get(route.ids["edited"])
        if message and not may_change_message(message):
            raise EffectError(
                "forbidden",
                "a program may not edit or delete a person's message, a key request or a question",
            )


def _too_deep() -> WireError:
    return WireError(400, "request.bad_json", "the body is nested too deeply")


def _check_options(route: Route, url: Url, options: Options) -> None:
    """Refuse what would have no effect."""
    method = route.method
    if options.credential:
        raise EffectError("forbidden", "the store takes no credential")
    for name in options.headers or ():
        if name.lower() not in IGNORED_HEADERS and (name.lower(), route.noun) != (
            "range",
            "content",
        ):
            raise EffectError("TypeError", f"the store takes no header {name[:80]!r}")
    if method in GETS and (options.json or options.body):
        raise EffectError("TypeError", f"the store takes no body with a {method}; use params")
    # A server might let a query override the body that was judged.
    if method not in GETS and url.query and not route.attaches:
        raise EffectError("TypeError", f"the store takes no query with a {method}; use json")


async def _within(options: Options, reply: Awaitable[Reply]) -> Reply:
    """The store answers in one piece, so it is idle until it is done."""
    timeouts = options.timeouts()
    seconds = min(filter(None, (timeouts.idle, timeouts.total)), default=None)
    try:
        async with asyncio.timeout(seconds):
            return await reply
    except TimeoutError:
        cause = f"timed out: exceeded the total timeout of {seconds:g} s"
        raise EffectError("URLError", f"the store: {cause}") from None


async def _body(options: Options, call: Call) -> Object | None:
    """However it was given, the body is judged as the one JSON object that will be sent."""
    body = options.json
    if body is None or holds_blobs(encode(body)):
        encoded, _ = await encode_body(options, call.scope.blobs, most=2 * MAX_BODY_BYTES)
        with closing(encoded):
            text = encoded.read(MAX_BODY_BYTES + 1)
        if len(text) > MAX_BODY_BYTES:
            raise WireError(413, "request.too_large", f"the body exceeds {MAX_BODY_BYTES} bytes")
        try:
            body = decode(text) if text else None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise WireError(400, "request.bad_json", str(error)) from None
    if body is None or isinstance(body, dict):
        return body
    raise WireError(400, "request.bad_json", "the body must be a JSON object")


def _without_push_keys(reply: Reply) -> Reply:
    """An `any` server puts key material in a space's `push`."""
    if reply.status >= 300 or b'"push"' not in reply.body:
        return reply
    body = client.read_reply(reply)
    for space in body.get("spaces") or [body]:
        space.pop("push", None)
    return Reply(reply.status, encode(body))
