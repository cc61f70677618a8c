"""Find a declared type in a space, or create what is missing of it."""

from contextlib import suppress
from dataclasses import dataclass

from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.wire.client import Client, route

BODY: Object = {"module": "editor", "shared": True}
_BODY_KEY = "editor_blocks"


@dataclass(frozen=True, kw_only=True)
class TypeDraft:
    xkey: str
    name: str
    hidden: bool = False
    properties: tuple[Object, ...] = ()
    datasets: tuple[Object, ...] = ()


@dataclass(frozen=True)
class Type:
    id: str
    properties: dict[str, str]  # xKey to property id
    collections: dict[str, str]  # dataset key to storage collection

    def path(self, xkey: str) -> str:
        """Where a filter finds the property."""
        return f"{self.id}.{self.properties[xkey]}"


async def find_type(client: Client, space: str, xkey: str) -> Type | None:
    types = route("spaces", space, "types")
    listed = (await client.get(types + "?includeHidden=true")).get("types") or ()
    type_id = next((row["id"] for row in listed if row.get("xKey") == xkey), None)
    if type_id is None:
        return None
    base = route("spaces", space, "types", type_id)
    properties = (await client.get(base + "/properties")).get("properties") or ()
    datasets = (await client.get(base + "/datasets")).get("datasets") or ()
    return Type(
        type_id,
        {row.get("xKey", ""): row["id"] for row in properties},
        {row["key"]: row["collection"] for row in datasets},
    )


async def ensure_type(client: Client, space: str, draft: TypeDraft) -> Type:
    """Safe to repeat, to interrupt, and to run from two devices at once."""
    types = route("spaces", space, "types")
    # A look for the type, one for its parts, one that finds it whole, and one for a race.
    for _ in range(4):
        found = await find_type(client, space, draft.xkey)
        missing = _missing(draft, found)
        if found and not missing:
            return found
        for path, body in missing:
            await _create(client, types + path, body)
    raise WireError(409, "type.incomplete", f"type {draft.xkey} could not be set up in {space}")


def _missing(draft: TypeDraft, found: Type | None) -> list[tuple[str, Object]]:
    if found is None:
        return [("", {"xKey": draft.xkey, "name": draft.name, "hidden": draft.hidden})]
    return [
        (f"/{found.id}/properties", wanted)
        for wanted in draft.properties
        if wanted["xKey"] not in found.properties
    ] + [
        (f"/{found.id}/parts", {"key": wanted.get("key", "body"), "datasets": [wanted]})
        for wanted in draft.datasets
        if wanted.get("key", _BODY_KEY) not in found.collections
    ]


async def _create(client: Client, target: str, body: Object) -> None:
    try:
        await client.post(target, body)
    except WireError as error:
        if error.status == 400 and body.get("datasets") == [BODY]:
            # Newer `any` servers declare a body without `shared`.
            with suppress(WireError):
                await client.post(target, {**body, "datasets": [{"module": "editor"}]})
                return
        if not error.code.endswith("key_conflict"):  # another device was first
            raise
