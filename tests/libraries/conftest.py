import pytest

from tests.support.daemon import Daemon
from tests.support.web import Web


def install(site, name, files, *, version="1.0", requires=()):
    """Lay a package out as pip does."""
    info = f"{name}-{version}.dist-info"
    lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    files = files | {f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", *lines, ""])}
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in files)
    for path, text in files.items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_text(text)


@pytest.fixture(scope="session", name="install")
def install_fixture():
    return install


@pytest.fixture(scope="module")
def web():
    with Web() as web:
        yield web


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, web):
    toml = f'[agent]\ntimezone = "Europe/Berlin"\n[http]\nallow = ["{web.host}"]\n'
    with Daemon(tmp_path_factory.mktemp("daemon"), toml) as daemon:
        yield daemon
