"""Test programs with pytest: in the real sandbox, with a temporary store and a scripted model.

Put `pytest_plugins = ["anyrt.testing"]` in conftest.py, and ask for the `anyrt` fixture.
"""

from collections.abc import Iterator
from contextlib import closing

import pytest
from anyio.from_thread import start_blocking_portal

from anyrt.effects.base import EffectError
from anyrt.sandbox import Sandbox
from anyrt.testing.harness import Harness, Ran, SandboxLoop
from anyrt.testing.model import Failure, Reply

__all__ = ["EffectError", "Failure", "Harness", "Ran", "Reply", "anyrt", "anyrt_sandbox"]


@pytest.fixture(scope="session")
def anyrt_sandbox() -> Iterator[SandboxLoop]:
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Sandbox()) as sandbox:
        yield SandboxLoop(sandbox, portal)


@pytest.fixture
def anyrt(
    anyrt_sandbox: SandboxLoop,
    tmp_path_factory: pytest.TempPathFactory,
    pytestconfig: pytest.Config,
) -> Iterator[Harness]:
    """Runs the programs in `programs/` under pytest's root folder, and the shipped ones."""
    programs, traces = pytestconfig.rootpath / "programs", tmp_path_factory.mktemp("traces")
    with closing(Harness(anyrt_sandbox, programs=programs, traces=traces)) as harness:
        yield harness
