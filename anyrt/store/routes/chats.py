"""Further chats of a space. The wire has one for each, so only the host makes and removes these.

Each is an object of the general chat's type, and the root of a bundle of its own. Its id is
derived, so that no request can delete it.
"""

from anyrt.protocol.wire import WireError
from anyrt.store.data import catalog
from anyrt.store.data.records import Session, is_live
from anyrt.store.ids import DERIVED, derived_id
from anyrt.store.routes import bundles

BUNDLE_PREFIX = "system:chat/"


def add(session: Session, space: str, key: str, title: str) -> str:
    """The same `key` gives the same chat."""
    bundle = bundles.Ensure(id=BUNDLE_PREFIX + derived_id(key), derived=True)
    chat_id = DERIVED + derived_id(space, bundle.id)
    if (row := catalog.object_row(session, space, chat_id)) is None:
        general = DERIVED + derived_id(space, bundles.GENERAL_CHAT)
        catalog.add_object(session, space, chat_id, {"any": {"type": general, "name": title}})
        bundles.register(session, space, bundle, chat_id)
    elif not is_live(row):
        raise WireError(409, "object.deleted", "the chat that this key made has been deleted")
    return chat_id


def remove(session: Session, space: str, chat_id: str, seeds: list[str]) -> None:
    """With its messages and files, and the children that have these seeds."""
    children = [DERIVED + derived_id(space, chat_id, seed) for seed in seeds]
    for object_id in (chat_id, *children):
        if (row := catalog.object_row(session, space, object_id)) and is_live(row):
            session.erase(space, object_id)
            session.put(catalog.objects_of(space), [session.tombstone(row)])
