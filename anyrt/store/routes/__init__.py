"""The wire's routes. Importing a module registers its handlers."""

from anyrt.store.routes import (
    bundles,
    chat,
    devices,
    events,
    markdown,
    objects,
    processes,
    reading,
    search,
    spaces,
    types,
    writing,
)

__all__ = [
    "bundles", "chat", "devices", "events", "markdown", "objects", "processes", "reading",
    "search", "spaces", "types", "writing",
]  # fmt: skip
