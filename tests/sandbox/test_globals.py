import base64
import hashlib
import sys

import pytest

from tests.support.guest import main


async def test_values_leave_by_the_rules_of_json_dumps(host):
    host.effects["echo"] = lambda payload: payload
    source = main("""
        value = {1: (2**200, "a\\0\\ud800", "\\ud83d\\ude00"), None: args}
        return [value, effect("echo", value), effect("echo")]
    """)
    expected = {"1": [2**200, "a\0\ufffd", "😀"], "null": {"n": -(2**70)}}
    assert await host.value(source, {"n": -(2**70)}) == [expected, expected, {}]


@pytest.mark.parametrize("leave", ["return value", "effect('echo', {'v': value})"])
@pytest.mark.parametrize(
    ("make", "type_", "text"),
    [
        ("value = b''", "TypeError", "bytes is not JSON serializable"),
        ("value = float('nan')", "ValueError", "Out of range float"),
        ("value = []; value.append(value)", "ValueError", "contains itself"),
        ("value = 0\nfor _ in range(201): value = [value]", "ValueError", "200 levels"),
        ("value = 'x' * 2**24", "ValueError", "limit is 16 MiB"),
        ("value = [0] * 2_000_001", "ValueError", "2,000,000 items"),
        ("value = 0\nfor _ in range(60): value = [value, value]", "ValueError", "2,000,000 items"),
    ],
)
async def test_what_cannot_leave_is_refused(host, leave, make, type_, text):
    error = await host.error(main(f"{make}\n{leave}"))
    assert error["type"] == type_
    assert text in error["message"]


async def test_large_and_deep_values_within_the_limits_cross(host):
    host.effects["double"] = lambda payload: payload["text"] * 2
    source = main("""
        value = len(effect("double", {"text": "é" * 7_000_000}))
        for _ in range(200):
            value = [value]
        return value
    """)
    assert str(await host.value(source)) == "[" * 200 + "14000000" + "]" * 200


async def test_use_loads_once_per_version_and_says_who_asks(host):
    host.programs["agent:a@v1"] = "print(__name__)\ndef b(): return use('b@v1')"
    host.programs["b@v1"] = "print('b')\n_private = 5\ndef __getattr__(name): return name"

    def edit(_):
        host.marker += 1

    host.effects["edit"] = edit
    assert await host.value(
        main("""
            a = use("agent:a@v1")
            same = a is use("agent:a@v1"), a.b()._private, a.b().lazy
            effect("edit")
            return [*same, a is use("agent:a@v1")]
        """)
    ) == [True, 5, "lazy", False]
    assert host.printed == ["a", "b", "a"]
    callers = {each["spec"]: each["frm"] for each in host.payloads("module.resolve")}
    assert callers == {"job@v1": None, "agent:a@v1": "job@v1", "b@v1": "agent:a@v1"}


async def test_a_module_that_failed_to_load_is_tried_again(host):
    host.programs |= {"raises@v1": "print('try')\n1 / 0", "broken@v1": "\ndef ("}
    assert (
        await host.value(
            main("""
            seen = []
            for spec in ["raises@v1", "broken@v1"] * 2:
                try:
                    use(spec)
                except Exception as error:
                    seen.append(type(error).__name__)
            return seen
        """)
        )
        == ["ZeroDivisionError", "SyntaxError"] * 2
    )
    assert host.printed == ["try", "try"]


async def test_span_records_arguments_results_and_failures(host):
    assert await host.value("""
        import inspect
        class Tool:
            @span(kind="getter")
            def get(self, a, b=2, *rest, c=3):
                "Doc."
                return {(1, 2): float("inf"), "raw": b"abc", "tool": self}
        @span("x.y")
        def fail(ring):
            raise KeyError("k")
        def main(args):
            ring = []
            ring.append(ring)
            try:
                fail(ring)
            except KeyError:
                got = Tool().get((1,), 5, 6, c={7})
            return [got["raw"] == b"abc", Tool.get.__name__, Tool.get.__doc__,
                    Tool.get.__span_kind__, str(inspect.signature(Tool.get))]
    """) == [True, "get", "Doc.", "getter", "(self, a, b=2, *rest, c=3)"]
    failing, getting = host.payloads("span.begin")
    assert failing["name"] == "x.y"
    assert "contains itself" in failing["input"]["unrecorded"]
    assert getting == {
        "name": "job.get",
        "kind": "getter",
        "input": {"a": [1], "b": 5, "arg3": 6, "c": "{7}"},
    }
    assert host.payloads("span.end") == [
        {"ok": False, "error": {"type": "KeyError", "message": "'k'"}},
        {"ok": True, "output": {"(1, 2)": "inf", "raw": "<3 bytes>", "tool": "<job.Tool object>"}},
    ]


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
async def test_span_leaves_annotations_unevaluated(host):
    source = "@span()\ndef f(a: Later): return a\nclass Later: ...\ndef main(args): return f(1)"
    assert await host.value(source) == 1


async def test_span_must_be_called(host):
    assert "@span()" in (await host.error("@span\ndef main(args): pass"))["message"]


async def test_cells_share_a_namespace_and_keep_their_values(host):
    first, second, kept, listed = await host.value(
        main("""
            first = subcell("x = [1]\\nprint(x)\\nprint('a', 'b', x, end='')\\njson.dumps(x)", "c1")
            second = subcell("x.append(2)\\nprint('é')\\nx[5]", "c2")
            return first, second, [values.get("c1", 0), values.get("c1")], values.list()
        """)
    )
    assert first == {
        "ok": True,
        "prints": [
            {"repr": "[1]", "size": 3, "schema": "list[1 × int]"},
            {"repr": "a b [1]", "size": 7, "schema": "str"},
        ],
        "last": {"repr": "'[1]'", "size": 5, "schema": "str"},
        "error": None,
    }
    assert (second["ok"], second["last"], second["error"]["type"]) == (False, None, "IndexError")
    assert second["error"]["traceback"].count("File") == 1
    assert 'File "<cell c2>", line 3, in <module>\n    x[5]' in second["error"]["traceback"]
    assert kept == [[1, 2], "[1]"]
    assert listed == {
        "c1": {"n_prints": 2, "has_last": True},
        "c2": {"n_prints": 1, "has_last": False},
    }
    assert host.printed == ["[1]", "a b [1]", "é"]


async def test_print_heeds_sep_and_end(host):
    code = """
print(1, 2, sep="-", end="!\\n")
for n in range(3): print(n, end=" ", flush=True)
print("go")
print([1], end="\\n\\n")
print("whole\\n", end="")
print(end="")
print("a", "b", sep=None, end=None)
print(1, 2, sep="-", end="!")
"""
    source = main("return subcell(args['c'], 'c')['prints'], values.get('c', 2), print(3, end='?')")
    prints, kept, _ = await host.value(source, {"c": code})
    lines = ["1-2!", "0 1 2 go", "[1]\n", "whole", "a b", "1-2!"]
    assert [each["repr"] for each in prints] == lines
    assert (host.printed, kept) == ([*lines, "3?"], [1])


async def test_an_unfinished_line_outlives_its_run(host):
    await host.error(main("print('so far', end='')\nwhile True: pass"), fuel=10_000)
    assert host.printed == ["so far"]


@pytest.mark.parametrize(
    "call",
    [
        "print(1, colour='red')",
        "print(1, 2, sep=0)",
        "tempfile.TemporaryFile(mine='text/csv')",
        "span(kind=5)",
    ],
)
async def test_an_argument_that_cannot_be_used_is_refused(host, call):
    assert (await host.error(main(call)))["type"] == "TypeError"


async def test_a_span_has_its_label(host):
    await host.value("@span(kind='getter', label='Reading {a}')\ndef main(args): pass")
    assert host.payloads("span.begin")[0]["label"] == "Reading {a}"


async def test_a_temporary_file_heeds_its_options(host, blobs):
    source = main("""
        options = dict(suffix=".csv", delete=False, newline="\\r\\n", errors="replace")
        with tempfile.NamedTemporaryFile("w", encoding="ascii", **options) as file:
            file.write("é\\n")
        return file.blob.mime, file.blob.text()
    """)
    assert await host.value(source) == ["text/csv", "?\r\n"]


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("use", "use = 1"),
        ("print", "print = 1"),
        ("now", "def now(): pass"),
        ("http", "import json as http"),
        ("values", "for values in [1]: pass"),
        ("span", "def f():\n global span\n span = 1\nf()"),
        ("blob", "[blob := x for x in [1]]"),
    ],
)
async def test_a_cell_rebinds_a_global_for_cells_alone_until_it_deletes_it(host, name, line):
    source = main(f"""
        ours = {name}
        subcell(args["line"] + "\\n[{name}]", "bind")
        subcell("[{name}]", "later")
        subcell("del {name}\\n[{name}]", "back")
        (bound,), (later,), (back,) = map(values.get, ["bind", "later", "back"])
        return later is bound, describe(bound) == describe(ours), describe(back) == describe(ours)
    """)
    assert await host.value(source, {"line": line}) == [True, False, True]


async def test_a_cell_may_use_those_names_locally(host):
    code = "from datetime import datetime\ndef f(now): values = now\n[env for env in 'a']"
    cell = await host.value(main("return subcell(args['c'], 'c')"), {"c": code})
    assert cell["last"]["repr"] == "['a']"


@pytest.mark.parametrize("size", [0, 500, 2**20])
async def test_output_is_cut_off_with_a_notice(host, size):
    source = main("text = 'é' * args['size']\nfor _ in range(90_000): print(text)\nreturn 'end'")
    assert await host.value(source, {"size": size}) == "end"
    assert 2**19 < sum(len(text.encode()) + 13 for text in host.printed) <= 2**20
    assert host.printed[-1].endswith("[output past 1 MiB is dropped]")


async def test_what_libraries_print_is_kept(host):
    await host.value("import pprint\n" + main("pprint.pprint({'a': 1})"))
    assert host.printed == ["{'a': 1}"]


async def test_describe_and_infer_schema(host):
    host.programs["tool@v1"] = '''"""A tool."""
from json import dumps
@span(kind="getter")
def find(query: str, limit: int = 5) -> list:
    """Find things.

    More."""
def unlisted(): pass
unlisted.__any_listed__ = False
def _private(): pass
def main(args): pass
class Client:
    """A client."""
    def get(self, key): pass
'''
    assert await host.value(
        main("""
            tool = use("tool@v1")
            help(tool.Client())
            return [describe(tool), describe(tool.find), inferSchema(dict.fromkeys("abcdefghi", 1)),
                    inferSchema([{"a": {"b": 1}, "c": [1, 2], "d": None}])]
        """)
    ) == [
        "A tool.\n\nMethods:\n  find(query, limit=5) [getter] — Find things.",
        "find(query, limit=5) [getter]\nFind things.\n\nMore.",
        "{a:int, b:int, c:int, d:int, e:int, f:int, g:int, h:int, …}",
        "list[1 × {a:dict[1], c:list[2 × …], d:NoneType}]",
    ]
    assert host.printed == ["A client.\n\nMethods:\n  get(key)"]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("ts_s({'$date': '1970-01-01T01:00:00.5+01:00'}), ts_s({'$date': 1500})", [0.5, 1.5]),
        ("[ts_s(v) for v in (3, True, 'x', {'$date': 'x'}, None)]", [3, None, None, None, None]),
        ("instant(1.2346), instant('1970-01-02')", [{"$date": 1235}, {"$date": 86_400_000}]),
        ("instant({'$date': 'as is'})", {"$date": "as is"}),
        ("fmt_ts(0), fmt_ts(0, '%H', -12600)", ["Thu 1970-01-01 05:30 +05:30", "20 -03:30"]),
        ("fmt_ts('x'), fmt_ts(1e300), tz_offset()", ["undated", "undated", 19800]),
        ("uuid4()", "abababab-abab-abab-abab-abababababab"),
    ],
)
async def test_small_helpers(host, expression, expected):
    host.effects["uuid4"] = {"hex": "ab" * 16}
    assert await host.value(main(f"return {expression}")) == expected


async def test_effects_reads_the_trace(host):
    host.effects |= {"trace.effects_of": {"records": [1]}, "trace.runs": {"runs": [2]}}
    assert await host.value(main("return effects.of('c', all=True), effects.runs()")) == [[1], [2]]
    assert host.calls[1:] == [
        ("trace.effects_of", {"cell": "c", "all": True}),
        ("trace.runs", {"limit": 50}),
    ]


async def test_http_replies(host):
    ref = {"__blob": "sha256:00", "bytes": 3, "mime": "image/png"}
    host.effects["http.post"] = {"status": 404, "headers": {"a": "b"}, "url": "u", "body": "[1]"}
    host.effects["batch"] = {
        "results": [{"status": 200, "body": ref}, {"error": {"type": "URLError", "message": "no"}}]
    }
    assert await host.value(
        main("""
            image, failed = http.get_many(["a", {"url": "b", "timeout": 1}], timeout=9)
            reply = http.post("u", json={"image": image.blob})
            try:
                image.text
            except BinaryBody:
                return [reply.status, reply.headers, reply.json(), reply.blob, str(failed)]
        """)
    ) == [404, {"a": "b"}, [1], None, "URLError: no"]
    assert host.payloads("http.post") == [{"url": "u", "json": {"image": ref}}]
    assert host.payloads("batch")[0]["payloads"] == [
        {"url": "a", "timeout": 9},
        {"url": "b", "timeout": 1},
    ]


@pytest.fixture
def blobs(host):
    kept = {}

    def put(payload):
        data = base64.b64decode(payload.pop("data"), validate=True)
        name = "sha256:" + hashlib.sha256(data).hexdigest()
        kept[name] = data
        return {"__blob": name, "bytes": len(data), "mime": payload["mime"]}

    def read(payload):
        data = kept[payload["hash"]][payload["offset"] : payload["offset"] + payload["length"]]
        return {"data": base64.b64encode(data).decode()}

    host.effects |= {"blob.put": put, "blob.read": read}
    return kept


async def test_blobs_are_written_and_read_as_files(host, blobs):
    assert await host.value(
        main("""
            import csv, zipfile
            with tempfile.TemporaryFile(mime="application/zip") as out:
                with zipfile.ZipFile(out, "w") as archive:
                    archive.writestr("a", "zipped")
            with blob.open("text/csv", text=True) as table:
                csv.writer(table).writerow(["é", 1])
            blob.open("never/closed").write(b"x")
            b = blob.of(b"abcdef")
            return [zipfile.ZipFile(out.blob).read("a").decode(), out.blob.mime, table.blob.text(),
                    b.seek(-4, 2), b.read(2).decode(), b.tell(), b.read().decode(), len(b),
                    b == blob.of(b.ref("data-uri")), blob.is_ref(b.ref()), len(blob.of(b""))]
        """)
    ) == ["zipped", "application/zip", "é,1\r\n", 2, "cd", 4, "ef", 6, True, True, 0]
    assert len(blobs) == 4


async def test_the_largest_blob_crosses_both_ways(host, blobs):
    source = main("data = bytes(range(256)) * 2**18\nreturn bytes(blob.from_bytes(data)) == data")
    assert await host.value(source) is True
    assert [len(data) for data in blobs.values()] == [64 * 2**20]
    error = await host.error(main("blob.from_bytes(bytes(2**26 + 1))"))
    assert "limit of 64 MiB" in error["message"]


async def test_print_drops_addresses_but_not_text_that_looks_like_one(host):
    await host.value(main("""print({"it's": object(), "log": "fault at 0x7f00, twice"})"""))
    assert host.printed == ["""{"it's": <object object>, 'log': 'fault at 0x7f00, twice'}"""]


async def test_a_temporary_text_file_is_written_in_its_encoding(host):
    host.effects["blob.put"] = {"__blob": "sha256:0", "bytes": 5}
    await host.value(
        main("""
            with tempfile.TemporaryFile("w", encoding="utf-8-sig") as file:
                file.write("é")
        """)
    )
    assert base64.b64decode(host.payloads("blob.put")[0]["data"]) == "é".encode("utf-8-sig")


async def test_describe_lists_methods_only(host):
    assert (
        await host.value("""
        import functools
        class Shelf:
            @functools.cached_property
            def size(self): pass
            def add(self, book: "Book"): pass
        def main(args):
            return describe(Shelf)
    """)
        == "Methods:\n  add(book)"
    )


async def test_a_cell_id_used_again_leaves_older_functions_their_lines(host):
    text = await host.value(
        main("""
            subcell("def half(): return 1 / 0", "a")
            return subcell("half()", "a")["error"]["traceback"]
        """)
    )
    assert '"<cell a #2>", line 1, in <module>\n    half()\n' in text
    assert '"<cell a>", line 1, in half\n    def half(): return 1 / 0\n' in text
