"""Where cursors are kept on an `any` server, which has no table for them."""

from anyrt.spaces.client import route
from anyrt.spaces.dataset import Dataset
from anyrt.spaces.home import BUNDLE, Home
from anyrt.spaces.schema import TypeDraft, ensure_type

_KEY = "agent_cursors"
_RULES = {"idRule": "user", "deleteBy": "anyone", "skipHistory": True, "dynamic": True}
_TYPE = TypeDraft(
    xkey="agent_cursor",
    name="Cursor",
    hidden=True,
    datasets=({"key": _KEY, "fields": [], **_RULES},),
)


async def cursor_records(home: Home) -> Dataset:
    """Find or create the dataset."""
    found = await ensure_type(home.client, home.space, _TYPE)
    child = await home.client.post(
        route("spaces", home.space, "bundles", BUNDLE, "children"),
        {"seed": "bao/cursors/v1", "type": found.id},
    )
    return Dataset(home.client, home.space, child["objectId"], found.collections[_KEY])
