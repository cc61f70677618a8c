"""Which blobs the store still names."""

from collections.abc import AsyncIterator, Collection
from functools import partial

from anyrt.protocol.values import Object, encode
from anyrt.traces.blobs import HASH
from anyrt.wire.client import Client, route

_PAGE = 200


async def named_blobs(client: Client, hashes: Collection[str]) -> set[str]:
    """Those of `hashes` (64 hex digits) that follow `sha256:` in a live record or object.

    It reads the whole store, unless `hashes` is empty. Raises `WireError` if it cannot.
    """
    wanted, named = frozenset(hashes), set[str]()

    def look_in(text: str) -> None:
        named.update(wanted.intersection(HASH.findall(text)))

    if wanted and client.store:
        await client.store.scan("sha256:", look_in)
    elif wanted:
        for space in (await client.get(route("spaces"))).get("spaces") or ():
            async for page in _everything(client, route("spaces", space["id"])):
                look_in(encode(page).decode())
    return named


async def _everything(client: Client, space: str) -> AsyncIterator[list[Object]]:
    datasets = (await client.get(f"{space}/datasets")).get("datasets") or ()
    records = partial(_pages, client, f"{space}/query")
    async for objects in _pages(client, f"{space}/objects/query"):
        yield objects
        for row in objects:
            types = {row["id"], row.get("any", {}).get("type")}  # a type hosts its own datasets
            for dataset in datasets:
                if not dataset.get("owners") or types.intersection(dataset["owners"]):
                    async for page in records(objectId=row["id"], dataset=dataset["name"]):
                        yield page


async def _pages(client: Client, target: str, **address: str) -> AsyncIterator[list[Object]]:
    query: Object = {**address, "sort": ["id"], "limit": _PAGE}
    while page := (await client.post(target, query)).get("records"):
        yield page
        if len(page) < _PAGE:
            return
        query["filter"] = {"id": {"$gt": page[-1]["id"]}}
