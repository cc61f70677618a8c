"""The agent space: its chat, its bundle, the host's stores in it, and its overlays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import structlog

from anyrt.agent_space.manifests import DATASET, TYPE, Manifests
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.retry import retry
from anyrt.protocol.values import Json, Object
from anyrt.protocol.wire import Capabilities, WireError
from anyrt.settings import Overlay, Settings
from anyrt.wire.client import Client, is_outage, route
from anyrt.wire.dataset import Dataset
from anyrt.wire.schema import TypeDraft, ensure_type

log = structlog.get_logger()

BUNDLE = "bao/v1"
LOG_SEED = "bao/log/v1"  # of the child of a chat that holds its history
SHIPPED_SPACE = "shipped"  # the embedded store's derived space for the `agent` overlay

_REFUSED = ("deleted", "invite_declined", "one_to_one_declined")  # statuses of a space
_SECRET_FIELDS = {
    "string": "key value status label help note requestedBy requestedIn",
    "boolean": "secret",
    "array": "hosts",
    "number": "rejectedWith",
    "object": "meta",
    "datetime": "updatedAt requestedAt rejectedAt lastUsedAt",
}


@dataclass(frozen=True, kw_only=True)
class AgentSpace:
    client: Client
    can: Capabilities  # of the store
    name: str  # the agent's
    space: str
    chat: str
    overlays: Mapping[str, str]  # alias to space id; `agent` is always there
    deploys_shipped: bool  # whether the daemon fills the `agent` overlay at each start
    config: Dataset
    secrets: Dataset
    triggers: Dataset
    runs: Dataset
    versions: Dataset  # of programs and skills
    deliveries: Dataset  # of webhooks
    messages: Dataset
    manifests: Manifests

    @property
    def read_only_spaces(self) -> frozenset[str]:
        """The overlays that programs may not write to: all but the agent space itself."""
        return frozenset(self.overlays.values()) - {self.space}

    def in_chat(self, chat_id: str) -> "AgentSpace":
        """The same, with `chat` and `messages` standing for another chat than the general one."""
        messages = Dataset(self.client, self.space, chat_id, "chat_messages")
        return replace(self, chat=chat_id, messages=messages)

    async def post(self, message: Object, *, once: str | None = None) -> str:
        """Post to the chat; return the message's id."""
        target = route("spaces", self.space, "objects", self.chat, "chat", "messages")
        message_id: str = (await self.client.post(target, message, once=once))["recordIds"][0]
        return message_id


async def set_up_agent_space(client: Client, settings: Settings) -> AgentSpace:
    """Find or create everything; a second call creates nothing."""
    space = await find_space(client, settings.agent.space) or await _create_space(
        client, settings.agent.space
    )
    setup = await _when_ready(client, route("catalog", "general-chat", "setup"), {"spaceId": space})
    chat = setup["bundles"][0]["bundle"]["rootId"]
    can = await client.capabilities()
    key_field = {"key": "key", "kind": "string", "mutableBy": "any"}
    stores = await _host_datasets(
        client,
        space,
        _host_type("agent_config", "agent_config", fields=[key_field]),
        _secrets_type(sealed=can.sealed_fields),
        _host_type("agent_trigger", "agent_triggers", "agent_runs"),
        _host_type(TYPE, DATASET),
        _host_type("agent_version", "agent_versions"),
        _host_type("agent_delivery", "agent_deliveries"),
    )

    overlays = {alias: overlay.space for alias, overlay in settings.overlays.items()}
    deploys_shipped = settings.addr is None and "agent" not in overlays
    overlays.setdefault("agent", await _derive(client, SHIPPED_SPACE) if deploys_shipped else space)
    return AgentSpace(
        client=client,
        can=can,
        name=settings.agent.name,
        space=space,
        chat=chat,
        overlays=overlays,
        deploys_shipped=deploys_shipped,
        messages=Dataset(client, space, chat, "chat_messages"),
        manifests=Manifests(stores.pop("manifests"), overlays["agent"]),
        **stores,
    )


async def manifest_records(client: Client, space: str) -> Dataset:
    """Find or create the dataset that holds a space's manifests."""
    return (await _host_datasets(client, space, _host_type(TYPE, DATASET)))["manifests"]


async def cursor_records(agent: AgentSpace) -> Dataset:
    """Find or create the dataset for cursors on an `any` server, which has no table for them."""
    draft = _host_type("agent_cursor", "agent_cursors")
    return (await _host_datasets(agent.client, agent.space, draft))["cursors"]


async def _host_datasets(client: Client, space: str, *drafts: TypeDraft) -> dict[str, Dataset]:
    """Find or create each dataset of these types, on an object of its own in the host's bundle."""
    bundle = {"id": BUNDLE, "name": "bao", "rootType": "page"}
    await _when_ready(client, route("spaces", space, "bundles"), bundle)
    datasets = {}
    for draft in drafts:
        found = await ensure_type(client, space, draft)
        for key in (dataset["key"] for dataset in draft.datasets):
            name = key.removeprefix("agent_")
            child = await _when_ready(
                client,
                route("spaces", space, "bundles", BUNDLE, "children"),
                {"seed": f"bao/{name}/v1", "type": found.id},
            )
            datasets[name] = Dataset(client, space, child["objectId"], found.collections[key])
    return datasets


async def find_space(client: Client, name_or_id: str) -> str | None:
    """The id of an active space. A derived name always means the derived space."""
    for row in (await client.get(route("spaces", "derived"))).get("spaces") or ():
        if row["name"] == name_or_id:
            return str(row["spaceId"]) if row.get("created") else None
    listed = (await client.get(route("spaces"))).get("spaces") or ()
    matches = [row for row in listed if name_or_id in (row["id"], row.get("name"))]
    return str(min(matches, key=lambda row: row["createdAt"])["id"]) if matches else None


async def join_overlays(
    client: Client, overlays: Mapping[str, Overlay], asked: set[str]
) -> dict[str, str]:
    """Ask to join those not joined yet; return the status of each that is not usable yet.

    `asked` gathers the spaces with a request under way, so that a refusal of it is not met by
    asking again and again.
    """
    statuses = await _statuses(client)
    waiting = {}
    for alias, overlay in overlays.items():
        status = statuses.get(overlay.space)
        if status in _REFUSED and overlay.space in asked:
            raise AnyrtError(
                f"overlays.{alias}: the request to join space {overlay.space} was declined; "
                "start again to ask once more, or remove the overlay"
            )
        if status is None or status in _REFUSED:
            status = statuses[overlay.space] = await _join(client, alias, overlay, status)
        if status == "guest_revoked":
            log.warning(
                "boot.overlay_revoked", overlay=alias, effect="it stays readable, without updates"
            )
        elif status != "active":
            asked.add(overlay.space)
            waiting[alias] = status
    return waiting


async def _statuses(client: Client) -> dict[str, str]:
    listed = (await client.get(route("spaces") + "?status=all")).get("spaces") or ()
    return {row["id"]: row["status"] for row in listed}


async def _join(client: Client, alias: str, overlay: Overlay, status: str | None) -> str:
    """Returns the space's new status."""
    if overlay.invite is None:
        why = " (its join was declined, or it left or was removed)" if status else ""
        raise AnyrtError(
            f"overlays.{alias}: this account is not in space {overlay.space}{why}; "
            f'give its invite as {alias} = {{space = "{overlay.space}", invite = "…"}}'
        )
    try:
        joined = await client.post(route("spaces", "join"), {"inviteToken": overlay.invite})
    except WireError as error:
        if is_outage(error):
            raise
        if error.code != "space.already_member":
            raise AnyrtError(f"overlays.{alias}: the invite was refused: {error}") from None
        status = (await _statuses(client)).get(overlay.space)
        joined = {"id": None} if status is None else {"id": overlay.space, "status": status}
    if joined["id"] != overlay.space:
        raise AnyrtError(f"overlays.{alias}: the invite is not for space {overlay.space}")
    return str(joined["status"])


async def _derive(client: Client, name: str) -> str:
    return str((await client.post(route("spaces", "derived", name)))["id"])


async def _create_space(client: Client, name: str) -> str:
    try:
        return await _derive(client, name)
    except WireError as error:
        if error.code != "space.derived_unknown":
            raise
    created = await client.post(route("spaces"), {"name": name})
    # Another device may have made one at the same moment: both settle on the oldest.
    return await find_space(client, name) or str(created["id"])


async def _when_ready(client: Client, target: str, body: Object) -> Json:
    return await retry(
        partial(client.post, target, body),
        WireError,
        when=lambda error: error.code == "bundle.not_ready",
        delays_s=(2, 2, 2, 2),
    )


def _host_type(xkey: str, *keys: str, fields: Sequence[Object] = (), **rules: Json) -> TypeDraft:
    """A hidden type, with a dataset for each of `keys`."""
    usual = {"idRule": "user", "deleteBy": "anyone", "skipHistory": True, "dynamic": True}
    datasets = tuple({"key": key, "fields": list(fields)} | usual | rules for key in keys)
    return TypeDraft(xkey=xkey, name=xkey.replace("_", " ").title(), hidden=True, datasets=datasets)


def _secrets_type(*, sealed: bool) -> TypeDraft:
    """An `any` server has no sealed fields: it encrypts the whole space."""
    fields = [
        {"key": key, "kind": kind, "mutableBy": "any"}
        | ({"sealed": True} if sealed and key == "value" else {})
        for kind, keys in _SECRET_FIELDS.items()
        for key in keys.split()
    ]
    return _host_type("agent_secrets", "agent_secrets", fields=fields, dynamic=False)
