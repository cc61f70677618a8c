"""A request as a person is shown it, before they allow it."""

import codecs
import socket
from contextlib import suppress
from urllib.parse import unquote

import msgspec

from anyrt.agent_space.hosts import literal
from anyrt.agent_space.places import Place
from anyrt.effects.blobs import fetch_blobs, read_blob
from anyrt.effects.http.placing import describe
from anyrt.effects.http.request import Options
from anyrt.effects.http.url import Url
from anyrt.permissions.wording import CUT, MAX_BLOCK_CHARS, block
from anyrt.protocol.values import encode
from anyrt.traces.blobs import Blobs
from anyrt.traces.writer import blob_hashes

_MAX_FILES = 8
_INDENTED_BYTES = 4000


async def preview(
    method: str, url: Url, options: Options, place: Place | None, blobs: Blobs
) -> str:
    rows = [f"{method} {url}", *_warnings(url.host)]
    if (plain := unquote(url.target)) != url.target:
        rows += ["Decoded:", block(plain)]
    if options.credential and place:
        rows.append(f"With your key {options.credential.ref}, {describe(place)}")
        if place.kind == "header" and place.before not in ("", "Bearer "):
            rows += ["Before the key:", block(place.before)]
    headers = [
        f"{name}: {value if isinstance(value, str) else encode(value).decode()}"
        for name, value in sorted((options.headers or {}).items())
        if value is not None
    ]
    if headers:
        rows += ["Headers:", block("\n".join(headers))]
    body = options.body if options.json is None else options.json
    if isinstance(body, str) and options.json is None:
        rows += ["Body:", block(body)] if body else []
    elif body is not None:
        text = encode(body)
        indented = msgspec.json.format(text) if len(text) < _INDENTED_BYTES else text
        rows += ["Body:", block(indented.decode()), *await _files(sorted(blob_hashes(text)), blobs)]
    return "\n".join(rows)


def _warnings(host: str) -> list[str]:
    if any(label.startswith("xn--") for label in host.split(".")):
        return ["Careful: this host's name has letters outside ASCII, which can imitate others."]
    if not literal(host):
        with suppress(OSError):
            address = socket.inet_ntoa(socket.inet_aton(host))
            return [f"Careful: this host is the address {address}, in an unusual spelling."]
    return []


async def _files(hashes: list[str], blobs: Blobs) -> list[str]:
    """Their real content: the size and the type in a ref are the program's word."""
    rows = []
    await fetch_blobs(blobs, hashes[:_MAX_FILES])
    for hash_ in hashes[:_MAX_FILES]:
        start = read_blob(blobs, hash_, 0, MAX_BLOCK_CHARS // min(len(hashes), _MAX_FILES))
        size = blobs.path(hash_).stat().st_size
        rows.append(f"The blob {hash_} is sent as its {size:,} bytes:")
        try:
            rows.append(block(codecs.getincrementaldecoder("utf-8")().decode(start)))
        except UnicodeDecodeError:
            rows.append(f"{CUT} they are not text, and begin with {start[:16].hex(' ')}.")
        else:
            rows += [f"{CUT} {size - len(start):,} more bytes."] * (size > len(start))
    return rows + [f"{CUT} {len(hashes) - _MAX_FILES:,} more blobs."] * (len(hashes) > _MAX_FILES)
