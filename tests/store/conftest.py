import itertools
from dataclasses import dataclass
from pathlib import Path

import pytest

from anyrt.store import Store
from anyrt.store.limits import Limits
from tests.support.postgres import postgres  # noqa: F401
from tests.support.wire import Wire


class Clock:
    now = 1_800_000_000.0

    def __call__(self):
        return self.now


@dataclass
class Place:
    """Where a store is, or will be."""

    url: str
    key_file: Path

    def open(self, device_id="here", *, create=True, **options):
        return Store.open(
            self.url, key_file=self.key_file, device_id=device_id, create=create, **options
        )


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def engine(request):
    return request.param


@pytest.fixture(scope="session")
def new_place(request, tmp_path_factory):
    numbers = itertools.count()

    def new(engine):
        folder = tmp_path_factory.mktemp(f"store{next(numbers)}")
        if engine == "sqlite":
            return Place(f"sqlite:///{folder}/store.db", folder / "key")
        return Place(request.getfixturevalue("postgres").database(), folder / "key")

    return new


@pytest.fixture(scope="session")
def shared_place(engine, new_place):
    return new_place(engine)


@pytest.fixture
def place(engine, new_place):
    return new_place(engine)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def limits():
    return Limits()


@pytest.fixture
async def store(shared_place, clock, limits):
    """Tests share its database, and keep apart by each making a space."""
    async with shared_place.open(clock=clock, limits=limits) as store:
        yield store


@pytest.fixture
async def other(shared_place, clock):
    """Another device on the same database."""
    async with shared_place.open("there", clock=clock) as store:
        yield store


@pytest.fixture
def wire(store):
    return Wire(store)


@pytest.fixture
async def space(wire):
    return await wire.new_space()


@pytest.fixture
async def table(space):
    return await space.new_table()
