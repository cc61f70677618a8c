"""Telling the embedded store which writes are a confined run's, so that they can be undone."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from anyrt.effects.base import Scope
from anyrt.store.data.keeping import WRITER, Writer

_TRUSTED = nullcontext()


def undoable(scope: Scope) -> AbstractContextManager[None]:
    """Requests to the store in this block are the run's own. Keep the host's writes out of it."""
    if not scope.confined:
        return _TRUSTED
    parent, tree = scope.context.get("parent"), scope.confined.since
    return _writing(Writer(scope.run_id, scope.program, parent, tree, scope.trigger_id))


@contextmanager
def _writing(writer: Writer) -> Iterator[None]:
    token = WRITER.set(writer)
    try:
        yield
    finally:
        WRITER.reset(token)
