"""Where cursors are kept on an `any` server, which has no table for them."""

from anyrt.agent_space.space import BUNDLE, AgentSpace
from anyrt.wire.client import route
from anyrt.wire.dataset import Dataset
from anyrt.wire.schema import TypeDraft, ensure_type

_KEY = "agent_cursors"
_RULES = {"idRule": "user", "deleteBy": "anyone", "skipHistory": True, "dynamic": True}
_TYPE = TypeDraft(
    xkey="agent_cursor",
    name="Cursor",
    hidden=True,
    datasets=({"key": _KEY, "fields": [], **_RULES},),
)


async def cursor_records(agent: AgentSpace) -> Dataset:
    """Find or create the dataset."""
    found = await ensure_type(agent.client, agent.space, _TYPE)
    child = await agent.client.post(
        route("spaces", agent.space, "bundles", BUNDLE, "children"),
        {"seed": "bao/cursors/v1", "type": found.id},
    )
    return Dataset(agent.client, agent.space, child["objectId"], found.collections[_KEY])
