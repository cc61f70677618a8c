import pytest

from tests.support.conversation import Room


@pytest.fixture
def provider(module_provider):
    module_provider.reset()
    yield module_provider
    assert module_provider.refused == []


@pytest.fixture(scope="module")
def daemon_toml(module_provider):
    return module_provider.toml()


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
