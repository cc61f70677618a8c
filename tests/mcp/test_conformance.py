"""The scenarios of the protocol's own suite that apply to a client and a server of tools."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.node import needs_node, npm_command

pytestmark = needs_node

CLIENT = f"{sys.executable} -P {Path(__file__).with_name('conformance_client.py')}"
MORE = """metadata-var1 metadata-var2 metadata-var3 scope-from-www-authenticate
    scope-from-scopes-supported scope-omitted-when-undefined scope-retry-limit pre-registration
    token-endpoint-auth-basic token-endpoint-auth-post token-endpoint-auth-none resource-mismatch
    2025-03-26-oauth-endpoint-fallback"""


def passes(folder, *arguments):
    command = [*npm_command("conformance"), *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert ", 0 failed" in done.stdout + done.stderr


@pytest.mark.parametrize(
    "scenario", ["server-initialize", "ping", "tools-list", "dns-rebinding-protection"]
)
def test_as_a_server(daemon, scenario, tmp_path):
    passes(tmp_path, "server", "--url", f"{daemon.control_url}/mcp", "--scenario", scenario)


@pytest.mark.parametrize(
    "scenario",
    [
        *("initialize", "tools_call", "auth/metadata-default", "auth/scope-step-up"),
        pytest.param("sse-retry", marks=pytest.mark.slow),
        *(pytest.param(f"auth/{name}", marks=pytest.mark.slow) for name in MORE.split()),
    ],
)
def test_as_a_client(scenario, tmp_path):
    passes(tmp_path, "client", "--command", CLIENT, "--scenario", scenario)
