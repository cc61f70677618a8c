import pytest

from tests.support.conversation import Room
from tests.support.provider import Provider


@pytest.fixture(scope="module")
def running_provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def provider(running_provider):
    running_provider.reset()
    yield running_provider
    assert running_provider.refused == []


@pytest.fixture(scope="module")
def daemon_toml(running_provider):
    return running_provider.toml()


@pytest.fixture
def room(daemon, provider):
    return Room(daemon)


@pytest.fixture
def tier(daemon, provider):
    """Set the tier `trial` to the scripted provider with these fields; give its name."""

    def configure(wire="anthropic", **fields):
        row = provider.tier("codegen", wire, **fields)
        daemon.put("agent_config", "llm.tier.trial", {"key": "llm.tier.trial", "value": row})
        return "trial"

    return configure
