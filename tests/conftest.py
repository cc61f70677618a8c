import itertools
import os
from contextlib import ExitStack

import pytest

from tests.support.daemon import Daemon, daemon_in
from tests.support.provider import Provider

# Or each daemon and command that a test starts compiles anyrt again, which doubles its start.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["HF_HUB_OFFLINE"] = "1"  # for the daemons that have the default settings


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture(scope="module")
def module_provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def provider(module_provider):
    """The module's scripted model provider, with no requests and no script."""
    module_provider.reset()
    return module_provider


@pytest.fixture(scope="module")
def daemon_toml():
    """Override in a module to configure its `daemon` and `each_daemon`."""
    return ""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, daemon_toml):
    with Daemon(tmp_path_factory.mktemp("daemon"), daemon_toml) as daemon:
        yield daemon


@pytest.fixture(scope="module", params=["embedded", "addr"])
def each_daemon(request, tmp_path_factory, daemon_toml):
    with daemon_in(request.param, tmp_path_factory.mktemp(request.param), daemon_toml) as daemon:
        yield daemon


@pytest.fixture
def start_daemon(tmp_path):
    """Start daemons that die with the test; pass an earlier one's `folder` to restart it."""
    numbers = itertools.count()
    with ExitStack() as stack:

        def start(toml="", folder=None, **options):
            folder = folder or tmp_path / f"daemon{next(numbers)}"
            return stack.enter_context(Daemon(folder, toml, **options))

        yield start
