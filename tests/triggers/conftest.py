import pytest

from tests.support.sink import Sink


@pytest.fixture(scope="module")
def sink():
    with Sink() as sink:
        yield sink


@pytest.fixture(scope="module")
def daemon_toml(sink):
    return sink.toml
