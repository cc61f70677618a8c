"""The wire's routes. Importing a module registers its handlers."""

from anyrt.store.routes import (  # noqa: F401
    aggregating,
    bundles,
    chat,
    devices,
    events,
    files,
    markdown,
    objects,
    processes,
    reading,
    search,
    spaces,
    types,
    writing,
)
