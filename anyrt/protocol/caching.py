"""A cache for functions of text that a caller chose, and that may be long."""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar, cast

F = TypeVar("F", bound=Callable[..., object])

MAX_KEY_CHARS = 2**20


def cached(entries: int) -> Callable[[F], F]:
    """Like `lru_cache`, but it starts afresh after MAX_KEY_CHARS of new arguments."""

    def decorate(function: F) -> F:
        chars = 0

        @lru_cache(maxsize=entries)
        def remembering(*args: object) -> object:
            nonlocal chars
            size = sum(len(arg) for arg in args if isinstance(arg, str))
            if (chars := chars + size) > MAX_KEY_CHARS:
                remembering.cache_clear()
                chars = size
            return function(*args)

        return cast(F, remembering)

    return decorate
