"""Which blobs the store still names."""

from collections.abc import Collection

from anyrt.traces.blobs import HASH
from anyrt.wire.client import Client


async def named_blobs(client: Client, hashes: Collection[str]) -> set[str]:
    """Those of `hashes` (64 hex digits) that follow `sha256:` in a live record or object.

    It reads the whole store, unless `hashes` is empty. Raises `WireError` if it cannot.
    """
    wanted, named = frozenset(hashes), set[str]()

    def look_in(text: str) -> None:
        named.update(wanted.intersection(HASH.findall(text)))

    if wanted:
        await client.scan("sha256:", look_in)
    return named
