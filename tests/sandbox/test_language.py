import json
import sys
from types import ModuleType

import pytest

from anyrt.sandbox import Sandbox
from tests.support.guest import Host, cases, main

CASES = cases("language") | cases("ordinary")
SINCE = {"type_parameters": (3, 12), "lazy_imports_and_unpacking": (3, 15)}


@pytest.mark.parametrize("name", CASES)
async def test_ordinary_python_gives_cpythons_value(host, name, monkeypatch):
    if sys.version_info < SINCE.get(name, ()):
        pytest.skip("needs a newer Python")
    module = ModuleType("job")
    monkeypatch.setitem(sys.modules, "job", module)
    exec(CASES[name], vars(module))
    assert await host.value(CASES[name]) == json.loads(json.dumps(module.main({})))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
async def test_sources_as_editors_save_them(host, newline):
    lines = ["\ufeff# coding: latin-1", "def main(args):", "\tprint('''é", "\x0c''')", "\t1 / 0"]
    error = await host.error(newline.join(lines))
    assert host.printed == ["é\n\x0c"]
    assert 'File "<job@v1>", line 5, in main\n    1 / 0\n' in error["traceback"]


async def test_a_long_chain_of_operators_compiles(host):
    assert await host.value(main("return " + " + ".join(["len(args)"] * 1500)), {"a": 1}) == 1500


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("async def f(): await f.__code__", "__code__"),
        ("main.__globals__", "__globals__"),
        ("main.__code__ = None", "__code__"),
        ("f'{object.__subclasses__()}'", "__subclasses__"),
        ("(x for x in args).gi_frame", "gi_frame"),
        ("args.__traceback__.tb_frame", "tb_frame"),
        ("__builtins__", "__builtins__"),
        ("from json import __builtins__ as b", "__builtins__"),
        ("x = = 1", "invalid syntax"),
    ],
)
async def test_refusals_give_the_line_and_the_reason(host, line, reason):
    error = await host.error(f"print('ran')\n{line}\n")
    assert error["type"] == "SyntaxError"
    assert reason in error["message"]
    assert f'File "<job@v1>", line 2\n    {line}\n' in error["traceback"]
    assert host.printed == []


@pytest.mark.parametrize(
    "expression",
    [
        "getattr(main, '__glo' + 'bals__')",
        "getattr(main, '__code__', None)",
        "setattr(main, '__code__', None)",
        "len.__self__",
        "delattr(main, '__code__')",
        "(base := object) and base.__subclasses__()",
        "__import__('sys')._getframe",
        "__import__('builtins').open",
        "__import__('pickle').loads(b'cbuiltins\\nexec\\n.')",
        "__import__('operator').attrgetter('__call__.__globals__')",
        "__import__('json').decoder.re",
        "__import__('random')._os",
        "__import__('tarfile').bltn_open",
        "__import__('inspect').currentframe",
        "__import__('io').open",
    ],
)
async def test_internals_are_out_of_reach_at_run_time(host, expression):
    assert (await host.error(main(expression)))["type"] == "AttributeError"


@pytest.mark.parametrize("name", ["open", "eval", "exec", "compile", "input", "breakpoint"])
async def test_absent_builtins(host, name):
    assert (await host.error(main(name)))["type"] == "NameError"


@pytest.mark.parametrize(
    ("line", "type_", "text"),
    [
        ("open('a.txt')", "NameError", "no file system"),
        ("eval('1')", "NameError", "subcell"),
        ("__file__", "NameError", "no file system"),
        ("import os; os.listdir('a')", "AttributeError", "no file system"),
        ("import os; os.path.exists('a')", "PermissionError", "no file system"),
        ("import os; os.path.getsize('a')", "PermissionError", "no file system"),
        ("import pathlib; pathlib.Path('a').read_text()", "PermissionError", "a Blob: 'a'"),
        ("import pathlib; pathlib.Path().glob('*')", "PermissionError", "no file system"),
        ("import pathlib; pathlib.Path.home()", "PermissionError", "no file system"),
        ("import logging; logging.FileHandler('a')", "PermissionError", "no file system"),
        ("import sys; sys.stdin", "AttributeError", "main(args)"),
        ("import locale; locale.setlocale(0, 'de_DE')", "Error", "strftime"),
        ("import zipfile; zipfile.ZipFile('a.zip')", "PermissionError", "cannot open files"),
        ("getattr(args)", "TypeError", "TypeError: getattr() missing"),
        ("datetime.datetime.now(1, 2)", "TypeError", "TypeError: now() takes"),
        ("instant('tomorrow')", "ValueError", "'tomorrow' is not an ISO date"),
        ("http.get_many('http://a.example')", "TypeError", "takes a list"),
    ],
)
async def test_a_newcomers_mistake_ends_with_its_cause(host, line, type_, text):
    error = await host.error(main(line))
    assert error["type"] == type_
    assert text in error["traceback"].splitlines()[-1]


async def test_an_extracted_traceback_has_guest_frames_only(host):
    assert await host.value("""
        import json, traceback
        @span()
        def parse():
            json.loads("{")
        def main(args):
            try:
                parse()
            except ValueError as error:
                return [frame.name for frame in traceback.extract_tb(error.__traceback__)]
    """) == ["main", "parse"]


async def test_a_traceback_has_guest_frames_only(host):
    host.programs["lib@v1"] = "import json\n@span()\ndef parse(text):\n    return json.loads(text)"
    source = main("""
        try:
            use("lib@v1").parse("{")
        except ValueError as cause:
            raise KeyError("bad") from cause
    """)
    for _ in ("compiled", "cached"):
        error = await host.error(source)
        assert (error["type"], error["message"]) == ("KeyError", "'bad'")
        assert [line for line in error["traceback"].splitlines() if "File" in line] == [
            '  File "<job@v1>", line 3, in main',
            '  File "<lib@v1>", line 4, in parse',
            '  File "<job@v1>", line 5, in main',
        ]
        assert "    return json.loads(text)\n" in error["traceback"]


async def test_a_program_formats_its_own_traceback_and_source(host):
    text, source = await host.value("""
        import inspect, traceback
        def fail():
            effect("no.such")
        def main(args):
            try:
                fail()
            except EffectError:
                return traceback.format_exc(), inspect.getsource(fail)
    """)
    assert text.count("File") == text.count('File "<job@v1>"') == 2
    assert text.endswith("\nEffectError: unknown_effect: no.such\n")
    assert source == 'def fail():\n    effect("no.such")\n'


async def test_a_traceback_keeps_the_innermost_eight_frames(host):
    chain = "".join(f"def f{n}(): f{n + 1}()\n" for n in range(20))
    error = await host.error(chain + main("f0()"))
    assert error["traceback"].count("File") == 8
    assert "in f19\n" in error["traceback"]


@pytest.mark.parametrize(
    ("source", "type_", "text"),
    [
        ("x = 1", "AttributeError", "job@v1 does not define main(args)"),
        (main("raise SystemExit(3)"), "SystemExit", "3"),
        (main("raise ValueError('\\ud800')"), "ValueError", "\ufffd"),
        (main("raise type('Odd', (Exception,), {'__str__': None})"), "Odd", "str() failed"),
        (main("raise SyntaxError('odd', (1, 'a', [], 3))"), "SyntaxError", "odd"),
        (main("use('gone@v1')"), "EffectError", "KeyError: program not found: gone@v1"),
        ("x = '\0'", "SyntaxError", "null bytes"),
        ("x = " + "-" * 100_000 + "1", "SyntaxError", "too complex"),
        ("#" * (2**20 + 1), "SyntaxError", "larger than 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
async def test_odd_endings_are_plain_errors(host, source, type_, text):
    error = await host.error(source)
    assert error["type"] == type_
    assert text in error["message"]


# An asynchronous iterator of `n` items, whose steps run no metered code.
TICKS = """import asyncio, unittest.mock
ticks = unittest.mock.MagicMock()
ticks.__aiter__.return_value, Ticks = range(n), lambda: ticks
"""


@pytest.mark.parametrize(
    "step",
    [
        "for _ in range(n): pass",
        "while n: n -= 1",
        "while n: n -= 1\nelse: pass",
        "[0 for _ in range(n)]",
        "sum(1 for _ in range(n))",
        "list(map(lambda x: x, range(n)))",
        "def f(x): pass\nlist(map(f, range(n)))",
        "subcell(f'eval(\"[0 for _ in range({n})]\", dict(__builtins__=dict(range=range)))', 'c')",
        'subcell(f\'exec(compile("for _ in range({n}): pass", "f", "exec"))\', \'c\')',
        "import timeit\ntimeit.timeit('pass', number=n)",
        f"{TICKS}async def f():\n async for _ in Ticks(): pass\nasyncio.run(f())",
        f"{TICKS}async def f(): [0 async for _ in Ticks()]\nasyncio.run(f())",
    ],
)
async def test_a_step_costs_a_thousand(host, step):
    source = main(f"n = args['n']\n{step}")
    few, many = [(await host.run(source, {"n": n})).fuel_used for n in (0, 500)]
    assert many - few == 500_000
    assert (await host.run(source, {"n": 500}, fuel=many)).error is None
    assert (await host.error(source, {"n": 500}, fuel=many - 1))["type"] == "FuelExhausted"


async def test_value_and_fuel_repeat_in_any_worker_of_any_template(host):
    host.programs["lib@v1"] = "def words():\n    return [w for w in {'a', 'b', 'c', 'd', 8, 0, 16}]"
    source = """
        import email.utils, random, secrets, sqlite3, uuid
        class Node:
            def __init__(self, n):
                self.n, self.cycle = n, self
            def __del__(self):
                for _ in range(3): pass
        class Slim:
            __slots__ = ("n",)
            def __init__(self, n):
                self.n = n
        def main(args):
            for n in range(120_000):
                Node(n)
            return [
                [[x.n for x in {kind(n) for n in range(50)}] for kind in (Node, Slim)],
                use("lib@v1").words(), rand(), random.Random().random(), secrets.token_hex(),
                str(uuid.uuid4()), str(uuid.uuid1()), email.utils.make_msgid(),
                sqlite3.connect(":memory:").execute("select random()").fetchone(),
            ]
    """
    first = await host.run(source)
    assert first.error is None, first.error
    assert await host.run(source) == first
    async with Sandbox() as other:
        assert await Host(other, host.programs).run(source) == first
    reseeded = await host.value(source, seed="77" * 32)
    assert all(a != b for a, b in zip(reseeded[2:], first.value[2:], strict=True))


async def test_nothing_carries_over_to_the_next_run(host):
    source = main("""
        import decimal, json
        before = [hasattr(json, "mark"), decimal.getcontext().prec, hasattr(Blob, "mark")]
        json.mark = Blob.mark = decimal.getcontext().prec = 3
        return before
    """)
    for _ in range(5):
        assert await host.value(source) == [False, 28, False]


async def test_a_function_with_a_very_large_frame_runs(host):
    """CPython keeps frames in blocks that it gets from its arena allocator."""
    names = ", ".join(f"v{n}" for n in range(3000))
    assert await host.value(main(f"{names} = range(3000)\nreturn v5")) == 5


async def test_a_seed_gives_the_draws_that_recorded_runs_got(host):
    source = main("import secrets, uuid\nreturn [rand(), secrets.token_hex(4), str(uuid.uuid1())]")
    assert await host.value(source) == [
        0.6823039806885391,
        "ab326426",
        "a9764000-10b9-11f2-9099-010000000000",
    ]


async def test_a_class_prints_as_it_did_in_recorded_runs(host):
    assert await host.value(main("return [repr(cls) for cls in (Blob, Response)]")) == [
        "<class 'anyrt.guest.blobs.Blob'>",
        "<class 'anyrt.guest.web.Response'>",
    ]
