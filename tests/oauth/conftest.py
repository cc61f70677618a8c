import pytest

from tests.support.oauth import Provider


@pytest.fixture(scope="module")
def server():
    with Provider() as provider:
        yield provider


@pytest.fixture
def provider(server):
    server.reset()
    return server
