"""Every source of randomness, derived from the run's seed so that a replay draws the same."""

import hashlib
import os
import random
import socket
import uuid
from functools import wraps
from typing import Any

from anyrt.guest.hostcalls.ipc import effect

_NODE = 1 << 40  # in place of the machine's network address

_seed = b""
_draws = 0


def begin(seed: str) -> None:
    global _seed, _draws
    _seed, _draws = seed.encode(), 0
    # Through a 64-bit hash, so that what `random` gives away does not reveal the seed.
    random.seed(hash(seed))


def draw(size: int, /) -> bytes:
    """Stands in for `os.urandom`: without the seed, one draw says nothing of another."""
    global _draws
    _draws += 1
    return hashlib.shake_256(b"%b:%d" % (_seed, _draws)).digest(size)


def rand() -> float:
    """A float in [0, 1), from the run's seed."""
    return random.random()


def uuid4() -> str:
    """A new UUID, with dashes. Unlike the `uuid` module's, it is an effect and is recorded."""
    return str(uuid.UUID(effect("uuid4")["hex"]))


def install() -> None:
    seed, uuid1 = random.Random.seed, uuid.uuid1
    generator = random.seed.__self__  # type: ignore[attr-defined]

    def seed_from_run(self: random.Random, a: Any = None, version: int = 2) -> None:
        seed(self, int.from_bytes(draw(32)) if a is None else a, version)

    @wraps(uuid1)
    def uuid1_at_node(node: int | None = None, clock_seq: int | None = None) -> uuid.UUID:
        return uuid1(_NODE if node is None else node, clock_seq)

    random.Random.seed = seed_from_run  # type: ignore[method-assign]
    # `SystemRandom`, and so `secrets`, calls `os.urandom` by this private name and has no hook.
    vars(random).update(seed=generator.seed, _urandom=draw)
    # `uuid1` and `email.utils.make_msgid` would also mix in facts about the machine.
    vars(os).update(urandom=draw, getpid=lambda: 1)
    vars(uuid).update(uuid1=uuid1_at_node, getnode=wraps(uuid.getnode)(lambda: _NODE))
    vars(socket).update(getfqdn=lambda name="": name or "localhost")
