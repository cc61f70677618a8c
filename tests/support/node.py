"""Node and the packages of `npm-packages.txt`, where `scripts/install-node` puts them."""

import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "anyrt" / "node"
NODE = FOLDER / "runtime" / "bin" / "node"
MODULES = FOLDER / "node_modules"  # as NODE_PATH, it lets any script `require` the packages
HAS_NODE = (FOLDER / "installed").exists()

needs_node = pytest.mark.skipif(not HAS_NODE, reason="run scripts/install-node")


def npm_command(name):
    """The command line of a package's executable, such as `mcp-server-everything`."""
    return [str(NODE), str((MODULES / ".bin" / name).resolve())]
