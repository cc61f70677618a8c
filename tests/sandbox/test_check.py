import pytest


async def test_check_lists_every_problem_and_runs_nothing(sandbox):
    source = """\
from typing import TYPE_CHECKING
if TYPE_CHECKING:
    from anyrt.guest.api import use
try:
    import numpy
except ImportError:
    import ssl
while True:
    from json import nothing
    use.__code__
"""
    problems = (await sandbox.check(source, "a@v1.py")).problems
    assert [(line, message[:28]) for line, message in problems] == [
        (7, "module 'ssl' cannot be impor"),
        (9, "cannot import name 'nothing'"),
        (10, "the attribute __code__ is no"),
    ]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("\ndef (", "invalid syntax"),
        ("\nasync def main(args): pass", "asyncio.run()"),
        ("\nreturn", "outside function"),
        ("\n__any_credentials__ = make()", "literals and module constants"),
        ("\n__any_credentials__ = [b'']", "literals and module constants"),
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


async def test_check_names_what_nothing_defines(sandbox):
    source = """\
class Box:
    size = 1
    def grow(self):
        return size + size
def main(args):
    with open("notes") as file:
        return [json.loads(line) for line in file]
"""
    problems = (await sandbox.check(source, "a@v1.py")).problems
    assert [(line, message.split("'")[1]) for line, message in problems] == [
        (4, "size"),
        (6, "open"),
        (7, "json"),
    ]
    assert "no file system" in problems[1][1]


async def test_check_finds_no_fault_in_valid_python(sandbox):
    source = """\
from math import *
from typing import TYPE_CHECKING
if TYPE_CHECKING:
    from anyrt.guest.api import use
    Alias = Unknown
try:
    unicode
except NameError:
    pass
class Box:
    size: int = 1
    twice = size * 2, __module__, __qualname__, __annotations__
    def __init__(self):
        super().__init__()
        self.kind = __class__
def top(given):
    global cache
    cache = given
def main(args):
    rows: Unevaluated = [(last := n) for n in range(3)]
    match args:
        case {"a": [first, *rest], **others}:
            return first, rest, others, last, cache, later, pi, __name__, __doc__, __debug__
    try:
        use("optional@v1")
    except EffectError as error:
        return error, datetime, tempfile, http, use("needed@v1"), use(args["spec"])
for later in [(seen := n) for n in range(2)]:
    print(seen)
if __name__ == "__main__":
    import sys
    exit(main(open(sys.argv[1])))
"""
    checked = await sandbox.check(source, "a@v1.py")
    assert (checked.problems, checked.uses) == ([], [(27, "needed@v1")])


async def test_check_passes_over_a_failure_that_is_suppressed(sandbox):
    source = """\
import contextlib
from contextlib import suppress
with suppress(KeyError, NameError):
    space = baoSpaceConfig
with contextlib.suppress(ImportError):
    import pypdf
with suppress(EffectError):
    use("optional@v1")
with suppress(KeyError):
    use("needed@v1").run(typo)
"""
    checked = await sandbox.check(source, "a@v1.py")
    assert checked.problems == [(10, "name 'typo' is not defined")]
    assert checked.uses == [(10, "needed@v1")]
