import importlib.util
import pkgutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest

from anyrt.guest.stdlib import catalog
from tests.support.guest import NOW, STARTED_AT, main

# Each is evaluated in the jail and here, and must give the same `repr`.
CALLS = {
    "abc": "abc.ABCMeta('A', (), {}).register(int)",
    "array": "array.array('i', [1, 2]).tobytes()",
    "ast": "ast.unparse(ast.parse('x = [1]')), ast.literal_eval('{1: 2}')",
    "base64": "base64.b85encode(b'abc'), base64.b32encode(b'abc')",
    "binascii": "binascii.crc32(b'abc')",
    "bisect": "bisect.bisect([1, 3], 2)",
    "bs4": "bs4.BeautifulSoup(b'<meta charset=l1><p>\\xe9<b>&amp;', 'html.parser').select('p')",
    "calendar": "calendar.month(2027, 2), calendar.day_name[0]",
    "cmath": "cmath.sqrt(-4)",
    "collections": "collections.Counter('aab').most_common(1), collections.UserDict(a=1).copy()",
    "colorsys": "colorsys.rgb_to_hsv(1, 0, 0)",
    "configparser": "(c := configparser.ConfigParser()).read_string('[a]\\nb=1'), c['a']['b']",
    "contextlib": "contextlib.nullcontext(1).__enter__()",
    "copy": "copy.deepcopy({1: [range(2)]})",
    "csv": "list(csv.DictReader(['a,b', '1,2'])), csv.Sniffer().sniff('a;b\\n1;2').delimiter",
    "dataclasses": "dataclasses.asdict(dataclasses.make_dataclass('A', ['x'])(1))",
    "datetime": "datetime.datetime.strptime('2 March 2027', '%d %B %Y').strftime('%a %j')",
    "decimal": "format(decimal.Decimal(1) / 7, 'n')",
    "difflib": "list(difflib.unified_diff(['a'], ['b'])), difflib.get_close_matches('ab', ['abc'])",
    "email": "email.message_from_bytes(b'To: =?koi8-r?q?=C1?= <a@b>\\n\\n', policy=__import__("
    "'email.policy').policy.default)['To'].addresses",
    "enum": "enum.IntFlag('F', 'a b')(3)",
    "fnmatch": "fnmatch.filter(['a.py', 'b'], '*.py')",
    "fractions": "fractions.Fraction('0.25') + 1",
    "functools": "functools.reduce(max, [1, 2]), functools.singledispatch(str)(1)",
    "graphlib": "list(graphlib.TopologicalSorter({1: [2]}).static_order())",
    "gzip": "gzip.decompress(gzip.compress(b'abc'))",
    "hashlib": "[hashlib.new(n, b'a').hexdigest() for n in ('md5', 'sha1', 'sha3_256', 'blake2b')],"
    "hashlib.pbkdf2_hmac('sha512', b'a', b'b', 2)",
    "heapq": "heapq.nsmallest(2, [3, 1, 2])",
    "hmac": "hmac.new(b'k', b'm', 'sha256').hexdigest()",
    "html": "html.unescape('&hearts;'), __import__('html.parser').parser.HTMLParser().feed('<a>')",
    "inspect": "inspect.signature(sorted), inspect.signature(lambda a, *b: 0)",
    "io": "io.TextIOWrapper(io.BytesIO('日本'.encode('shift_jis')), 'shift_jis').read(),"
    "['я'.encode(c) for c in ('cp1251', 'gbk', 'euc_kr', 'utf-32', 'punycode', 'unicode_escape')]",
    "ipaddress": "ipaddress.ip_network('192.0.2.0/30').num_addresses",
    "itertools": "list(itertools.permutations('ab'))",
    "json": "json.loads(json.dumps({'a': [1.5]}, indent=1).encode('utf-16'))",
    "markdownify": "markdownify.markdownify('<h1>a</h1><ul><li><b>b</b>')",
    "math": "math.isqrt(10**40), (10**20000 // 7**9000).bit_length()",
    "mimetypes": "mimetypes.guess_type('a.png'), mimetypes.guess_extension('application/json')",
    "operator": "operator.attrgetter('real', 'imag.real')(2), operator.itemgetter(0)('a')",
    "os": "os.fspath('a'), os.sep, os.fsencode('a')",
    "os.path": "os.path.relpath('a/b', 'a/c'), os.path.abspath('/a/../b')",
    "plistlib": "plistlib.loads(plistlib.dumps({'a': [1, b'b']}))",
    "pprint": "pprint.pformat({'a': list(range(40))})",
    "quopri": "quopri.encodestring(b'\\xe9')",
    "random": "random.Random('text').sample(range(99), 3), random.seed(1), random.random()",
    "re": "re.sub(r'(?i)(\\N{DIGIT ONE})', r'<\\1>', 'a1')",
    "secrets": "len(secrets.token_urlsafe(9)), secrets.randbelow(1)",
    "shlex": "shlex.split('a \"b c\"')",
    "soupsieve": "soupsieve.compile('a > b:nth-child(2)').pattern",
    "sqlite3": "(db := sqlite3.connect(':memory:')).execute('create table t as with recursive "
    "n(i) as (select 1 union all select i + 1 from n limit 30000) select i, zeroblob(200) from n')"
    " and db.execute('select count(*) from (select distinct * from t order by -i)').fetchall(),"
    "next(db.iterdump())",
    "statistics": "statistics.stdev([1, 2, 4]), statistics.NormalDist().inv_cdf(0.3)",
    "string": "string.Template('$a').substitute(a=1)",
    "struct": "struct.pack('>h', 2)",
    "tarfile": "(t := tarfile.open(fileobj=(b := __import__('io').BytesIO()), mode='w:gz'))"
    ".addfile(tarfile.TarInfo('a')), t.close(), b.seek(0), tarfile.open(fileobj=b).getnames()",
    "tempfile": "(f := tempfile.SpooledTemporaryFile()).write(b'ab'), f.seek(0), f.read()",
    "textwrap": "textwrap.wrap('a b c', 3)",
    "time": "time.strftime('%Y %b', time.gmtime(0)), time.strptime('2027', '%Y')",
    "tomllib": "tomllib.loads('a = 2027-01-01T00:00:00Z')",
    "traceback": "traceback.format_exception(ValueError('x'))",
    "typing": "typing.get_args(typing.Optional[int])",
    "unicodedata": "unicodedata.normalize('NFD', 'é'), unicodedata.lookup('SNOWMAN')",
    "urllib.parse": "urllib.parse.urlsplit('http://é.example/a?b=1'), urllib.parse.parse_qs('a=1')",
    "uuid": "uuid.uuid5(uuid.NAMESPACE_DNS, 'a'), uuid.uuid4().version",
    "xml.etree": "(e := __import__('xml.etree.ElementTree').etree.ElementTree)"
    ".tostring(e.fromstring('<a><b>é</b></a>').find('.//b'))",
    "zipfile": "(z := zipfile.ZipFile(b := __import__('io').BytesIO(), 'w', zipfile.ZIP_DEFLATED))"
    ".writestr('é', 'x'), z.close(), zipfile.ZipFile(b).read('é')",
    "zlib": "zlib.decompress(zlib.compress(b'abc'))",
    "zoneinfo": "zoneinfo.ZoneInfoNotFoundError.__mro__",
}


@pytest.mark.parametrize("name", sorted(catalog.COMMON))
async def test_every_common_module_works_in_the_jail(host, name, monkeypatch):
    source = f"import {name}\n" + main(f"return repr(({CALLS[name]}))")
    module = ModuleType("job")
    monkeypatch.setitem(sys.modules, "job", module)
    exec(source, vars(module))
    assert await host.value(source) == module.main({})


def with_submodules(name, folders):
    yield name
    for _, child, is_package in pkgutil.iter_modules(folders):
        if child[0] != "_" and child not in ("test", "tests"):
            inner = [str(Path(folders[0], child))] if is_package else []
            yield from with_submodules(f"{name}.{child}", inner)


STANDARD = [
    each
    for name in sorted(sys.stdlib_module_names)
    if (name[0] != "_" or name == "__future__") and (spec := importlib.util.find_spec(name))
    for each in with_submodules(name, spec.submodule_search_locations or [])
]
ADMITTED = [name for name in STANDARD if catalog.admits(name)]


def test_every_standard_module_has_been_decided_on():
    public = {name for name in sys.stdlib_module_names if name[0] != "_"}
    assert [name for name in sorted(public.union(STANDARD)) if not catalog.entry(name)] == []
    assert catalog.ALLOWED.isdisjoint(catalog.REFUSED)


async def test_every_admitted_module_imports_and_shows_no_module_but_its_children(host):
    source = main("""
        return [
            f"{name}.{key}"
            for name in args["names"]
            for key, value in vars(__import__(name, fromlist=["*"])).items()
            if "lazy" in type(value).__name__
            or isinstance(value, type(datetime)) and value.__name__ != f"{name}.{key}"
        ]
    """)
    names = [*ADMITTED, *catalog.COMMON, "requests"]
    assert await host.value(source, {"names": names}) == ["builtins.datetime", "builtins.tempfile"]
    assert [name for name, _ in host.calls] == ["module.resolve"]


async def test_check_refuses_the_imports_that_a_run_refuses(sandbox):
    checked = await sandbox.check("\n".join(f"import {name}" for name in STANDARD), "a@v1.py")
    refused = [STANDARD[line - 1] for line, _ in checked.problems]
    assert refused == [name for name in STANDARD if name not in ADMITTED]
    assert all("cannot be imported: " in message for _, message in checked.problems)


LATE_IMPORTS = """
import ast, importlib.machinery, importlib.util, os, sys
from anyrt.guest.process import template
from anyrt.guest.stdlib import library
library.install()
have = set(sys.modules)
for name in sys.argv[1:]:
    path = os.path.join(os.path.dirname(os.__file__), *name.split("."))
    for file in filter(os.path.isfile, [f"{path}.py", f"{path}/__init__.py"]):
        for node in ast.walk(ast.parse(open(file, "rb").read())):
            if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
                for used in [getattr(node, "module", alias.name) for alias in node.names]:
                    spec = "." not in used and used not in have and importlib.util.find_spec(used)
                    if spec and isinstance(spec.loader, importlib.machinery.ExtensionFileLoader):
                        print(used)
"""
# For terminals, the network and other interpreters, or optional and behind a `try`.
NEVER_NEEDED = "readline termios _md5 _sha1 _sha256 _sha3 _interpreters _interpqueues"


def test_the_template_holds_the_c_modules_that_this_pythons_library_imports_late():
    pure = [name for name in ADMITTED if name not in catalog.REWRITTEN and "encodings" not in name]
    found = subprocess.check_output([sys.executable, "-c", LATE_IMPORTS, *pure], text=True)
    assert set(found.split()) - set(NEVER_NEEDED.split()) == set()


async def test_a_program_named_like_a_module_does_not_hide_it(host):
    host.programs["queue@v1"] = "import dataclasses\n@dataclasses.dataclass\nclass Job: n: 'int'"
    source = main("job = use('queue@v1').Job(1)\nimport queue\nreturn job.n, queue.Queue().empty()")
    assert await host.value(source) == [1, True]


@pytest.mark.parametrize(
    ("statement", "text"),
    [
        ("import nothing", "module 'nothing' cannot be imported: it is not installed"),
        ("import shutil", "no file system"),
        ("from os import system", "cannot import name 'system' from 'os'"),
        ("from tempfile import mktemp", "cannot import name 'mktemp'"),
        ("from http import client", "`http` global"),
        ("import subprocess", "no shell"),
        ("import multiprocessing.pool", "use concurrent.futures"),
        ("import pytz", "use zoneinfo"),
        ("import polars as pl", "csv or sqlite3"),
        ("import ctypes", "operating system"),
        ("import urllib3.util.ssl_", "cannot be imported"),
        ("import requests.nothing", "cannot be imported"),
        ("from sys import modules", "cannot import name"),
        ("from types import CodeType", "cannot import name"),
        ("import importlib; importlib.import_module('socket')", "no sockets"),
        ("import pickle; pickle.loads(b'cposix\\nsystem\\n.')", "operating system"),
        ("import timeit; subcell('', 'c'); timeit.timeit('import socket')", "no sockets"),
        ("from PyPDF2 import PdfReader", "use pypdf"),
        ("import re._parser", "cannot be imported"),
        ("from re import _parser", "cannot import name"),
        ("from statistics import sys", "cannot import name"),
        ("import sqlite3.dbapi2", "cannot be imported"),
        ("from . import x", "use('name@v1')"),
        ("tempfile.mkdtemp()", "no file system"),
    ],
)
async def test_refused_imports_say_what_to_do(host, statement, text):
    error = await host.error(main(statement))
    assert error["type"] == "ImportError"
    assert text in error["message"]


async def test_clocks_are_recorded_and_local_time_is_the_hosts(host):
    host.effects["sleep"] = {}
    assert await host.value(
        main("""
            import time
            epoch = datetime.datetime.fromtimestamp(0)
            frozen = str(epoch), time.strftime("%H:%M %z"), time.timezone
            time.sleep(2)
            moment = datetime.datetime.now()
            return [*frozen, str(moment), moment.timestamp(), str(moment.astimezone().utcoffset()),
                    str(datetime.datetime.now(datetime.UTC)), str(datetime.date.today()),
                    time.time(), time.monotonic_ns(), time.mktime(time.localtime())]
        """)
    ) == [
        *("1970-01-01 05:30:00", "13:30 +0530", -19800, "2027-01-15 13:31:00.500000", NOW["epoch"]),
        *("5:30:00", "2027-01-15 08:01:00.500000+00:00", "2027-01-15"),
        *(NOW["epoch"], 1_800_000_060_500_000_000, STARTED_AT),
    ]
    assert len(host.payloads("time.now")) == 6
    assert host.payloads("sleep") == [{"seconds": 2}]


async def test_environ_goes_through_an_effect(host):
    host.effects["env.get"] = lambda p: {"present": p["name"] == "A", "value": "1"}
    assert await host.value(
        main("""
            import os
            return [os.environ["A"], "A" in os.environ, "PATH" in os.environ,
                    os.environ.get("PATH", "d"), env("A"), env("PATH")]
        """)
    ) == ["1", True, False, "d", "1", None]


async def test_sqlite_is_memory_only(host, tmp_path):
    path = {"path": str(tmp_path / "db")}
    error = await host.error("import sqlite3\n" + main("sqlite3.connect(args['path'])"), path)
    assert error["type"] == "EffectError"
    attach = "sqlite3.connect(':memory:').execute('attach ? as a', [args['path']])"
    assert (await host.error("import sqlite3\n" + main(attach), path))["type"] == "OperationalError"
    assert list(tmp_path.iterdir()) == []
