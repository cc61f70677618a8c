import pytest


async def test_check_lists_every_problem_and_runs_nothing(sandbox):
    source = """\
from typing import TYPE_CHECKING
if TYPE_CHECKING:
    from anyrt.guest.api import use
try:
    import numpy
except ImportError:
    import sys
while True:
    from json import nothing
    use.__code__
"""
    problems = (await sandbox.check(source, "a@v1.py")).problems
    assert [(line, message[:28]) for line, message in problems] == [
        (7, "module 'sys' cannot be impor"),
        (9, "cannot import name 'nothing'"),
        (10, "the attribute __code__ is no"),
    ]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("\ndef (", "invalid syntax"),
        ("\nreturn", "outside function"),
        ("\n__any_credentials__ = make()", "literals and module constants"),
        ("\n__any_credentials__ = [{1}]", "literals and module constants"),
    ],
)
async def test_check_names_the_line(sandbox, source, reason):
    ((line, message),) = (await sandbox.check(source, "a@v1.py")).problems
    assert line == 2
    assert reason in message


async def test_credentials_may_name_constants(sandbox):
    source = """\ufeff\
HOST: str = "api.example.com"
other = len(HOST)
_KEY = {"ref": "connector.key.x", "about": {"hosts": (HOST,)}}
__any_credentials__ = [_KEY]
"""
    checked = await sandbox.check(source, "a@v1.py")
    assert checked.problems == []
    assert checked.credentials == [
        {"ref": "connector.key.x", "about": {"hosts": ["api.example.com"]}}
    ]
