"""Cells that a model writes give what CPython gives, and the same in every run."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.guest import main, zone

_, *PARTS = re.split(r"(?m)^### (.*)\n", (Path(__file__).parent / "cases/everyday.txt").read_text())
CELLS = dict(zip(PARTS[::2], PARTS[1::2], strict=True))
RUN = main("return subcell(args['code'], 'c')")

# What cannot work, with what the error says of it.
REFUSED = {
    "copying a stream": "target.write(source.read())",
    "a setting for this script": "keep settings in a dict",
    "the reason for a status": "http.HTTPStatus",
    "the name of the running function": "interpreter's internals",
}

# Runs each cell in a process of its own, as a notebook would.
NOTEBOOK = """
import ast, io, json, os, sys, traceback, types
for source in json.load(sys.stdin):
    if os.fork():
        os.wait()
        continue
    sys.modules["__main__"] = module = types.ModuleType("__main__")
    scope = vars(module)
    sys.stdout = sys.stderr = printed = io.StringIO()
    sys.argv, tree, last = [""], ast.parse(source), None
    ending = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else None
    try:
        exec(compile(tree, "<cell>", "exec"), scope)
        last = ending and eval(compile(ast.Expression(ending), "<cell>", "eval"), scope)
    except BaseException:
        traceback.print_exc()
    shown = [printed.getvalue().removesuffix("\\n"), None if last is None else repr(last)]
    print(json.dumps(shown), file=sys.__stdout__, flush=True)
    os._exit(0)
"""


@pytest.fixture(scope="module")
def on_cpython():
    lines = subprocess.check_output(
        [sys.executable, "-c", NOTEBOOK],
        input=json.dumps(list(CELLS.values())),
        text=True,
        env={"PYTHONHASHSEED": "0", "TZ": "UTC", "LC_ALL": "C"},
    ).splitlines()
    return dict(zip(CELLS, map(json.loads, lines), strict=True))


@pytest.mark.parametrize("name", REFUSED)
async def test_a_cell_that_cannot_work_is_told_why(host, name):
    cell = await host.value(RUN, {"code": CELLS[name]})
    assert REFUSED[name] in cell["error"]["traceback"].splitlines()[-1]


@pytest.mark.parametrize("name", [name for name in CELLS if name not in REFUSED])
async def test_a_cell_gives_cpythons_result(host, on_cpython, name):
    host.effects |= {"sleep": {}, "env.get": {"present": False}, "time.zone": zone}
    args = {"code": CELLS[name]}
    first = await host.run(RUN, args)
    cell = first.value
    assert cell["error"] is None, cell["error"]["traceback"]
    printed = "\n".join(line["repr"] for line in cell["prints"])
    assert [printed, cell["last"] and cell["last"]["repr"]] == on_cpython[name]
    calls, host.calls = host.calls, []
    assert (await host.run(RUN, args), host.calls) == (first, calls)
