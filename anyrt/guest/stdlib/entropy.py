"""Every source of randomness, derived from the run's seed so that a replay draws the same."""

import _random
import hashlib
import os
import random
import socket
import uuid
from typing import Any

from anyrt.guest.process.link import effect

_generator: random.Random = vars(random)["_inst"]  # behind the module's functions
_seed_generator = _random.Random.seed

_seed = b""
_draws = 0


def begin(seed: str) -> None:
    global _seed, _draws
    _seed, _draws = seed.encode(), 0
    # Through a 64-bit hash, so that what `random` gives away does not reveal the seed.
    _seed_generator(_generator, hash(seed))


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
    seed = random.Random.seed

    def seed_from_run(self: random.Random, a: Any = None, version: int = 2) -> None:
        seed(self, int.from_bytes(draw(32)) if a is None else a, version)

    random.Random.seed = seed_from_run  # type: ignore[method-assign]
    vars(random).update(seed=_generator.seed, _urandom=draw)
    # `uuid1` and `email.utils.make_msgid` would also mix in facts about the machine.
    vars(os).update(urandom=draw, getpid=lambda: 1)
    vars(uuid).update(_node=1 << 40, _generate_time_safe=None)
    vars(socket).update(getfqdn=lambda name="": name or "localhost")
