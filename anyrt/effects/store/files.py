"""A program's files, which go between the store and its blobs without passing through it."""

from collections.abc import AsyncIterable
from contextlib import aclosing
from urllib.parse import parse_qsl, quote, urlencode

from anyrt.effects.base import Call, EffectError
from anyrt.effects.blobs import fetch_blobs, read_blob
from anyrt.effects.http.request import Options, is_ref
from anyrt.effects.store.rules import Route
from anyrt.effects.undoable import undoable
from anyrt.protocol.values import encode
from anyrt.protocol.wire import MAX_FILE_BYTES, NO_TYPE, Reply, RunCall, WireError
from anyrt.wire.client import Transport
from anyrt.wire.files import InMemory, OnDisk, download_when_synced

_PARAMETERS = ("name", "variant", "variantOf")


def added_mark(file_id: str) -> bytes:
    """For `Scope.added`."""
    return f"file {file_id}".encode()


async def attach(
    transport: Transport, route: Route, query: str, options: Options, call: Call
) -> Reply:
    parameters = dict(parse_qsl(query))
    if unknown := parameters.keys() - _PARAMETERS:
        message = f"a file takes the params {', '.join(_PARAMETERS)}, not {min(unknown)[:80]!r}"
        raise EffectError("TypeError", message)
    target = f"{route.path}?{urlencode(parameters, quote_via=quote)}"
    chunks, size, mime = await _content(options, call)
    once = RunCall(call.scope.run_id, call.seq, call.key)
    try:
        with undoable(call.scope):
            return await transport.upload(
                target, chunks, mime=_header(options, "content-type", mime), size=size, once=once
            )
    except OSError as error:
        raise EffectError("IOError", f"cannot read the blob: {error.strerror}") from None


async def content(
    transport: Transport, route: Route, query: str, options: Options, call: Call
) -> Reply:
    """Unless it is a refusal, the reply's body is the JSON of what the program gets: a ref."""
    target = f"{route.path}?{query}" if query else route.path
    reply = await download_when_synced(transport, target, _header(options, "range", ""))
    if reply.chunks is None:
        return Reply(reply.status, reply.body)
    headers = dict(reply.headers or {})
    mime = headers.get("content-type", NO_TYPE).partition(";")[0].strip().lower()
    async with aclosing(reply.chunks) as chunks:
        if route.method == "HEAD":
            return Reply(reply.status, encode(""), headers=headers)
        if int(headers.get("content-length", 0)) > MAX_FILE_BYTES:
            message = f"a program reads at most {MAX_FILE_BYTES:,} bytes at once; send a Range"
            raise WireError(413, "request.too_large", message)
        try:
            ref = await call.scope.blobs.receive(chunks, mime)
        except OSError as error:
            raise EffectError("IOError", f"cannot store a blob: {error.strerror}") from None
    return Reply(reply.status, encode(ref), headers=headers)


def _header(options: Options, name: str, default: str) -> str:
    given = (value for key, value in (options.headers or {}).items() if key.lower() == name)
    return str(next(given, default) or "")


async def _content(options: Options, call: Call) -> tuple[AsyncIterable[bytes], int, str]:
    body, blobs = options.body or "", call.scope.blobs
    if options.json is not None or not (isinstance(body, str) or is_ref(body)):
        raise EffectError("TypeError", "a file is sent as body=, which is text, bytes or a Blob")
    if isinstance(body, str):
        return InMemory(data := body.encode()), len(data), ""
    await fetch_blobs(blobs, [body["__blob"]])
    read_blob(blobs, body["__blob"], length=0)  # for its errors
    path = blobs.path(body["__blob"])
    return OnDisk(path), path.stat().st_size, str(body["mime"])
