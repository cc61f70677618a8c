"""Which modules a program may import, and what to use in place of the others.

Every public module of the standard library is in one of these tables. An entry also decides for
the module's submodules, unless they have their own. An installed package that the operator has
listed can be imported even if `REFUSED` names it.
"""

import sys

from anyrt.guest.language.advice import NO_FILES, NO_SHELL, NO_SOCKETS


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Loaded by the template, so that importing one costs a run nothing.
COMMON = _names("""
    abc array ast base64 binascii bisect calendar cmath collections colorsys configparser
    contextlib copy csv dataclasses datetime decimal difflib email enum fnmatch fractions functools
    graphlib gzip hashlib heapq hmac html inspect io ipaddress itertools json math mimetypes
    operator os os.path plistlib pprint quopri random re secrets shlex sqlite3 statistics string
    struct tarfile tempfile textwrap time tomllib traceback typing unicodedata urllib.parse uuid
    xml.etree zipfile zlib zoneinfo bs4 soupsieve markdownify
""")
# A module of `anyrt.guest.standins` is all that a program sees of these.
REWRITTEN = _names("""
    builtins gc importlib importlib.util platform requests sys threading urllib.request urllib3
""")
# A module of `anyrt.guest.standins` fits these to the jail when a program first imports them.
ADAPTED = _names("""
    __future__ asyncio concurrent doctest http locale logging logging.config pathlib pickle queue
    sched timeit unittest warnings weakref
""")
ALLOWED = (COMMON | REWRITTEN | ADAPTED) | _names("""
    aifc annotationlib argparse audioop bz2 chunk cmd codecs compression contextvars
    copyreg encodings errno getopt gettext imghdr keyword lzma math.integer ntpath nturl2path
    numbers optparse pickletools posixpath pyexpat reprlib sndhdr stat stringprep sunau this token
    tokenize types urllib uu wave wsgiref xdrlib xml xmlrpc
""")

_INSTEAD = {
    NO_FILES: """
        dbm filecmp fileinput linecache mailbox mailcap mmap netrc shelve zipapp
    """,
    f"{NO_FILES}; fnmatch matches names": "glob",
    f"{NO_FILES}; copy a stream with target.write(source.read())": "shutil",
    f"{NO_SOCKETS}; http.HTTPStatus names the statuses": "http.client",
    "use os.path": "genericpath",
    "use sqlite3": "sqlite3.dbapi2 sqlite3.dump",
    NO_SOCKETS: """
        asynchat asyncore ftplib http.cookiejar http.server imaplib nntplib poplib
        select selectors smtpd smtplib socket socketserver ssl telnetlib wsgiref.simple_server
        xmlrpc.server aiohttp httpx
    """,
    NO_SHELL: "asyncio.subprocess pipes pty signal subprocess",
    "use concurrent.futures, whose pools run one task at a time": """
        concurrent.futures.interpreter concurrent.futures.process concurrent.futures.thread
        concurrent.interpreters multiprocessing
    """,
    "use try and finally": "atexit",
    "there is no screen, sound or keyboard; use main(args), print() and the result": """
        antigravity curses getpass idlelib ossaudiodev readline rlcompleter termios tkinter tty
        turtle turtledemo webbrowser winsound
    """,
    "a program cannot reach the operating system; it has effects instead": """
        asyncio.windows_events asyncio.windows_utils ctypes encodings.mbcs encodings.oem fcntl grp
        msilib msvcrt nis nt posix pwd resource spwd syslog winreg
    """,
    "to look into code use ast, inspect, help(), timeit or the run's trace": """
        asyncio.tools bdb cProfile cgitb dis faulthandler opcode pdb profile profiling pstats pyclbr
        pydoc pydoc_data symtable tabnanny trace tracemalloc
    """,
    "run source text with subcell(code, cell_id), and another program with use('name@v1')": """
        code codeop compileall imp importlib.abc importlib.machinery importlib.metadata
        importlib.readers importlib.resources importlib.simple lib2to3 modulefinder pkgutil
        py_compile runpy site sysconfig zipimport
    """,
    "nothing can be installed": "distutils ensurepip pip setuptools venv",
    "use unittest": "pytest",
    "use json": "json.tool marshal",
    "use re": "regex sre_compile sre_constants sre_parse",
    "use hashlib.scrypt": "crypt",
    "use urllib.parse, and email.message for headers": "cgi",
    "use zoneinfo": "pytz",
    "use datetime.fromisoformat, strptime, timedelta and calendar": "arrow dateutil pendulum",
    "use lists with math, statistics, csv or sqlite3": "numpy pandas polars scipy sklearn",
    "write SVG as text": "matplotlib plotly seaborn",
    "use json, tomllib or configparser": "toml yaml",
    "use bs4 with 'html.parser', or xml.etree": "feedparser html5lib lxml",
    "use zipfile and xml.etree": "docx openpyxl",
    "use dataclasses": "attr attrs pydantic",
    "use typing": "typing_extensions",
    "use f-strings": "jinja2 rich tabulate tqdm",
    "not_supported: PDF files cannot be read yet": "PyPDF2 pdfplumber pypdf",
}
REFUSED = {name: instead for instead, names in _INSTEAD.items() for name in names.split()}
# Better advice, for a run that can import the packages that come with anyrt.
IN_PLACE_OF_PACKAGE = {
    name: instead
    for instead, names in {
        "use dateutil": "arrow pendulum",
        "draw an SVG chart with pygal": "matplotlib plotly seaborn",
        "use pypdf": "PyPDF2 fitz pdfplumber",
        "use openpyxl": "xlrd xlsxwriter",
    }.items()
    for name in names.split()
}


def lineage(name: str) -> list[str]:
    """`a.b` gives `a.b` and `a`."""
    return [name.rsplit(".", cut)[0] for cut in range(name.count(".") + 1)]


def entry(name: str) -> str | None:
    """The entry that decides for this module."""
    return next((each for each in lineage(name) if each in ALLOWED or each in REFUSED), None)


def is_for_host(name: str) -> bool:
    """Whether it could be of an installed package. The host knows which of those are allowed."""
    top = name.partition(".")[0]
    is_ours = top in sys.stdlib_module_names or top in ALLOWED or top in ("anyrt", "__main__")
    return top.isidentifier() and not is_ours


def admits(name: str) -> bool:
    return "._" not in name and entry(name) in ALLOWED
