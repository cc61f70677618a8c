"""The embedded store: the `any` wire, implemented once, on SQLite or PostgreSQL."""

from anyrt.store.store import Store

__all__ = ["Store"]
