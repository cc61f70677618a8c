import pytest

from tests.support.cells import cell


@pytest.fixture
def run(each_daemon):
    return lambda body, **args: cell(each_daemon, body, **args)
