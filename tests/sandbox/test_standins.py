"""Where a builtin or a module has to differ from CPython's, to stay metered and to replay."""

import re
import shutil
import socket
import textwrap
from pathlib import Path

import pytest

from anyrt.protocol.frames import LIBRARY
from anyrt.runs.chain.recorder import PYTHON
from anyrt.sandbox import Sandbox
from anyrt.sandbox.library import Library
from anyrt.traces.reader import Trace
from tests.support.guest import Host, main, zone


async def cell(host, code):
    source = main("return subcell(args['code'], 'c')")
    return await host.value(source, {"code": textwrap.dedent(code)})


async def test_ids_logs_weak_references_and_tasks_repeat_in_another_template(host):
    source = """
        import asyncio, concurrent.futures as cf, gc, logging, threading, unittest.mock, weakref
        class Node:
            def __init__(self):
                self.cycle = self
        async def race():
            tasks = [asyncio.create_task(asyncio.sleep(0, n)) for n in range(9)]
            done, _ = await asyncio.wait(tasks)
            return [task.result() for task in done]
        def main(args):
            logging.basicConfig(format="%(asctime)s %(relativeCreated)d %(thread)d %(process)d")
            logging.error("")
            alive = weakref.WeakSet(Node() for _ in range(120_000))
            futures = [cf.ThreadPoolExecutor().submit(int, n) for n in range(9)]
            return [len(alive), gc.collect(), len(alive), id([]), id(main), threading.get_ident(),
                    repr(unittest.mock.Mock()), asyncio.run(race()),
                    [future.result() for future in cf.as_completed(futures)]]
    """
    host.effects["time.now"] = {"epoch": 1_800_000_060.5, "offset_s": 3600}
    first = await host.run(source)
    assert 0 < first.value[0] < 120_000
    assert first.value[1:3] == [0, 0]
    assert host.printed == ["2027-01-15 09:01:00,500 60500 1 1"]
    async with Sandbox() as sandbox:
        other = Host(sandbox, effects=host.effects)
        assert (await other.run(source), other.printed) == (first, host.printed)


async def test_cycles_do_not_pile_up_in_a_program_that_performs_effects(host):
    source = main("""
        import weakref
        for _ in range(400):
            page = [bytearray(2**19)]
            page.append(page)
            now()
    """)
    assert (await host.run(source, mb=64)).error is None


@pytest.mark.parametrize(
    ("code", "seconds"),
    [
        ("import threading\nthreading.Event().wait(2)", [2]),
        ("import queue\nqueue.SimpleQueue().get(timeout=2)", [2]),
        ("import threading\nlock = threading.Lock()\nlock.acquire(), lock.acquire(timeout=2)", [2]),
        ("import asyncio\nasyncio.run(asyncio.wait_for(asyncio.sleep(9), 2))", [2]),
        ("import asyncio\nasyncio.run(asyncio.to_thread(len, ''))", []),
        ("import sched\ns = sched.scheduler()\ns.enter(0, 0, int)\ns.run()", [0]),
    ],
)
async def test_a_timeout_is_a_recorded_sleep(host, code, seconds):
    host.effects["sleep"] = {}
    error = (await cell(host, code))["error"]
    assert error is None or error["type"] in ("Empty", "TimeoutError")
    assert [payload["seconds"] for payload in host.payloads("sleep")] == seconds


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("queue.Queue().get()", "one at a time"),
        ("threading.Thread(target=queue.Queue().get, args=(True, 1)).start()", "one at a time"),
        (
            "threading.Thread(target=list, args=[iter(threading.Event().is_set, 1)]).start()",
            "one at a time",
        ),
        ("threading.Thread(target=print, daemon=True).start()", "background"),
        ("asyncio.run(asyncio.Event().wait())", "none can go on"),
        ("asyncio.run(asyncio.create_subprocess_shell('ls'))", "no shell"),
    ],
)
async def test_a_wait_that_could_never_end_is_an_error(host, code, text):
    assert (
        text in (await cell(host, f"import asyncio, queue, threading\n{code}"))["error"]["message"]
    )


@pytest.mark.parametrize(
    "code",
    [
        "globals()['<steps>'] = iter(int, 1)",
        "locals().update({'<next>': bool})",
        "vars(use('job@v1'))['__builtins__'].clear()",
        "globals().clear()",
        "import builtins\nvars(builtins).clear()",
        "next = iter = compress = StopIteration = None",
        "exec('while True: pass', {'<steps>': iter(int, 1)})",
    ],
)
async def test_a_cell_that_rebinds_anything_is_still_metered(host, code):
    source = main("subcell(args['code'], 'a')\nsubcell('while True: pass', 'b')")
    error = await host.error(source, {"code": code}, fuel=10**7, timeout_s=20)
    assert error["type"] == "FuelExhausted"


async def test_evaluated_text_is_held_to_the_policy(host):
    for code, type_ in [
        ("eval('print.__globals__')", "SyntaxError"),
        ("eval('open', {})", "NameError"),
    ]:
        assert (await cell(host, code))["error"]["type"] == type_


async def test_an_error_says_the_way_back_to_a_rebound_global(host):
    error = (await cell(host, "now = 1\nvalues = []\nvalues.get('c')"))["error"]
    assert error["traceback"].endswith("\nA cell has rebound `values`; `del values` restores it.\n")
    assert "`now`" not in error["traceback"]
    back = await cell(
        host, "now = 1\nimport builtins, http\nbuiltins.now() > 0, callable(http.get)"
    )
    assert back["last"]["repr"] == "(True, True)"


@pytest.mark.parametrize(("status", "ok"), [("", True), ("0", True), ("2", False), ("'no'", False)])
async def test_exit_ends_a_cell_or_a_program(host, status, ok):
    code = f"import sys\nsys.exit({status})\n1 / 0"
    assert (await cell(host, code))["ok"] is ok
    assert ((await host.run(main(code))).error is None) is ok


async def test_a_cell_that_leaves_its_output_redirected_does_not_silence_the_next(host):
    await host.value(main("subcell('import io, sys; sys.stdout = io.StringIO()', 'c')\nprint(1)"))
    assert host.printed == ["1"]


async def test_a_connection_or_a_stray_await_says_what_to_use(host):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import asyncio\nasyncio.run(asyncio.open_connection(*{server.getsockname()}))"
        assert "use `http`" in (await cell(host, code))["error"]["traceback"]
    assert "asyncio.run()" in (await cell(host, "await f()"))["error"]["traceback"]


async def test_a_library_function_names_no_folder_of_this_machine(host):
    code = "import asyncio\nasyncio.new_event_loop().create_task(asyncio.sleep(0))"
    assert " running at asyncio/tasks.py:" in (await cell(host, code))["last"]["repr"]


async def test_a_zone_survives_pickling(host):
    host.effects["time.zone"] = zone
    code = (
        "import pickle, zoneinfo\nz = zoneinfo.ZoneInfo('UTC')\npickle.loads(pickle.dumps(z)) is z"
    )
    assert (await cell(host, code))["last"]["repr"] == "True"


def test_a_trace_of_the_first_release_replays_with_what_that_refused(anyrt, tmp_path):
    """It was recorded by that release: never record it anew."""
    [recorded] = (Path(__file__).parent / "cases/refused_at_first").iterdir()
    if Trace(recorded).run.python != PYTHON:
        pytest.skip("another Python need not word its errors the same")
    cells = anyrt.replay(Path(shutil.copy(recorded, tmp_path))).value
    assert [cell["error"]["type"] for cell in cells[:2]] == ["ReservedNameError", "ImportError"]


async def test_a_warning_is_printed_with_its_line(host):
    await cell(host, "import warnings\nwarnings.warn('a')\nwarnings.warn('b', stacklevel=2)")
    assert host.printed == ["<cell c>:2: UserWarning: a\n  warnings.warn('a')", "UserWarning: b"]


async def test_the_highest_recursion_limit_does_not_crash_the_worker(host):
    code = """
        import functools, sys
        sys.setrecursionlimit(10**9)
        @functools.cache
        def down(n): return down(n + 1)
        down(0)
    """
    assert (await cell(host, code))["error"]["type"] == "RecursionError"


@pytest.mark.parametrize(
    "name",
    [
        b"anyrt.settings.load",
        b"pytest",
        b"site-packages.pytest",
        b"json/../os",
        b"lib2to3.tests.data.bom",
        b"os.",
        b"\xff",
        b"",
    ],
)
async def test_the_host_sends_only_the_standard_library_and_the_guest(name):
    assert await Library().answer(LIBRARY, name) == b""
    assert (await Library().answer(LIBRARY, b"json"))[0] == 1


OBEYING_TEXT = [
    "import timeit\ntimeit.timeit('print(1)', number=1)",
    "import timeit\ntimeit.Timer(int, setup='print(1)').timeit(1)",
    "import doctest\ndoctest.run_docstring_examples('>>> print(1)', {})",
    "import pickle\npickle.loads(b'cbuiltins\\nprint\\n(I1\\ntR.')",
    "import pickle\npickle.loads(b'coperator\\nmethodcaller\\n(Vget\\ntR.')",
    "from logging.config import dictConfig\n"
    "dictConfig({'version': 1, 'filters': {'f': {'()': 'builtins.print', 'end': '1'}}})",
    "import unittest\nunittest.TestLoader().loadTestsFromName('unittest.TestSuite')",
]


@pytest.mark.parametrize("code", OBEYING_TEXT)
async def test_a_library_obeys_text_only_in_a_cell(host, code):
    assert "only a cell may" in (await host.error(main(code)))["traceback"]
    assert host.printed == []
    assert (await cell(host, code))["error"] is None


async def test_a_program_may_time_functions_pickle_values_and_configure_logging(host):
    source = """
        import array, collections, datetime, decimal, enum, logging.config, pickle, re, timeit
        Point = collections.namedtuple("Point", "x")
        Size = enum.Enum("Size", "S")
        def main(args):
            value = [Point({1}), Size.S, collections.defaultdict(list), datetime.date.min, b"a",
                     decimal.Decimal(1), re.compile("a"), array.array("b"), range(2)]
            handler = {"class": "logging.StreamHandler", "stream": "ext://sys.stdout"}
            logging.config.dictConfig(
                {"version": 1, "handlers": {"h": handler}, "root": {"handlers": ["h"]}})
            logging.error(timeit.timeit(int, number=1))
            return [pickle.loads(pickle.dumps(value, n)) == value for n in (0, 2, 5)]
    """
    assert (await host.value(source), host.printed) == ([True] * 3, ["0.0"])


@pytest.mark.parametrize(
    "code",
    [
        "async def grow(): bytearray(2**30)\n"
        "async def both(): await asyncio.gather(grow(), return_exceptions=True)\n"
        "asyncio.run(both())",
        "unittest.FunctionTestCase(lambda: bytearray(2**30)).run()",
        "doctest.run_docstring_examples('>>> bytearray(2**30)', {})",
    ],
)
async def test_a_library_that_catches_errors_does_not_hide_the_memory_limit(host, code):
    args = {"code": f"import asyncio, doctest, unittest\n{code}"}
    error = await host.error(main("subcell(args['code'], 'c')"), args, mb=64)
    assert error["type"] == "MemoryLimit"


@pytest.mark.parametrize("source", ["{}", "subcell({!r}, 'c')"])
async def test_cycles_do_not_pile_up_in_a_loop_without_effects(host, source):
    code = "import weakref\nfor _ in range(100_000):\n    page = [bytes(1000)]\n    page += [page]"
    assert (await host.run(main(source.format(code)), mb=64)).error is None


async def test_cycles_do_not_pile_up_in_a_library_that_takes_no_steps(host):
    source = main("""
        import asyncio, copy
        ring = [[] for _ in range(10_000)]
        for each in ring:
            each.append(ring)
        for _ in range(100):
            copy.deepcopy(ring)
    """)
    assert (await host.run(source, mb=64)).error is None


async def test_reprs_show_no_address(host):
    source = main("""
        import asyncio, concurrent.futures as cf, gzip, hashlib, io, threading, weakref
        return list(map(repr, [weakref.ref(main), weakref.WeakKeyDictionary(), cf.Future(),
                               hashlib.md5(), hashlib.shake_128(), gzip.open(io.BytesIO()),
                               threading.Event(), asyncio.Queue(), weakref.proxy(main)]))
    """)
    assert not re.search(r"0x\w{4}", str(await host.value(source)))


async def test_a_mounted_retry_backs_off_and_obeys_retry_after(host):
    replies = [{"status": 502}] * 3 + [{"status": 429, "headers": {"retry-after": "7"}}]
    replies = iter([*replies, {"status": 200}])
    host.effects |= {"sleep": {}, "http.get": lambda _: next(replies)}
    source = main("""
        import requests, urllib3.util.retry
        from requests.adapters import HTTPAdapter
        session = requests.Session()
        retry = urllib3.Retry(total=4, backoff_factor=1, status_forcelist=[502])
        session.mount("https://", HTTPAdapter(max_retries=retry))
        return session.get("https://a.example").status_code
    """)
    assert await host.value(source) == 200
    assert [payload["seconds"] for payload in host.payloads("sleep")] == [2, 4, 7]


@pytest.mark.parametrize("code", ["cmd.Cmd().cmdloop()", "argparse.FileType()('-').read()"])
async def test_a_library_cannot_wait_for_standard_input(host, code):
    error = await host.error(main(f"import argparse, cmd\n{code}"), timeout_s=20)
    assert "no standard input" in error["message"]
