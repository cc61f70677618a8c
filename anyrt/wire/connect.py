"""Reach the store that the settings name."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from anyrt.protocol.errors import AnyrtError
from anyrt.settings import Settings
from anyrt.settings.data_folder import OTHER_USER, DataFolder
from anyrt.wire.client import Client

if TYPE_CHECKING:
    from anyrt.wire.embedded import EmbeddedClient


def absent_store(settings: Settings) -> Path | None:
    """The store's SQLite file, if it is not there yet."""
    file = Path((settings.store.url or "").removeprefix("sqlite:///"))
    try:
        if file.is_absolute():
            file.stat()
    except (FileNotFoundError, NotADirectoryError):
        return file
    except PermissionError:
        raise AnyrtError(f"this Unix user may not read {file}; {OTHER_USER}") from None
    return None


@asynccontextmanager
async def open_remote(addr: str, *, token: str | None = None) -> AsyncIterator[Client]:
    from anyrt.wire.remote import Remote

    async with aclosing(Remote(addr, token)) as remote:
        yield Client(remote, name=addr)


@asynccontextmanager
async def open_embedded(settings: Settings, *, create: bool) -> AsyncIterator["EmbeddedClient"]:
    if settings.addr is not None:
        raise AnyrtError("this command works on the embedded store only; unset addr")

    from anyrt.store import Store
    from anyrt.store.limits import MIB, Limits, Quota
    from anyrt.wire.embedded import EmbeddedClient

    url = settings.store.url or ""
    if (file := absent_store(settings)) and not create:
        raise AnyrtError(
            f"no store at {file}; run `anyrt serve` or `anyrt init` here first, "
            "or name the daemon's config with --config-file"
        )
    # A daemon keeps every trigger in memory.
    advice = "remove some, or keep large args in a record and pass its id"
    limits = Limits(
        quotas={"agent_triggers": Quota("triggers", 20_000, 16 * MIB, advice)},
        # An event trigger fires for the records that have a later version than these.
        dated_fields={"agent_triggers": ("kind", "spec", "enabled")},
    )
    device_id, key_file = DataFolder(settings.paths.data).device_id(), settings.store.key_file
    async with Store.open(
        url, key_file=key_file, device_id=device_id, create=create, limits=limits
    ) as store:
        yield EmbeddedClient(store)


def open_client(settings: Settings, *, create: bool) -> AbstractAsyncContextManager[Client]:
    """`addr` over HTTP, with no fallback; else the embedded store, opened in this process."""
    if settings.addr is not None:
        return open_remote(settings.addr)
    return open_embedded(settings, create=create)
