"""The modules that a program may import, loaded while files can still be opened."""

import importlib.util
import marshal
import pkgutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType

ALLOWED = frozenset(
    """
    abc array ast base64 binascii bisect calendar cmath collections colorsys configparser
    contextlib copy csv dataclasses decimal difflib email enum fnmatch fractions functools graphlib
    gzip hashlib heapq hmac html inspect ipaddress itertools json math operator plistlib pprint
    quopri random re secrets shlex statistics string struct tarfile textwrap tomllib traceback
    typing unicodedata urllib.parse uuid xml.etree zipfile zlib bs4 soupsieve markdownify
    """.split()  # noqa: SIM905
)

# What those modules import on first use. Which of them exist depends on the Python version.
_ON_FIRST_USE = """
    _ast_unparse _strptime _pylong _suggestions _colorize copyreg linecache locale stringprep
    tokenize warnings weakref
    pyexpat xml.parsers.expat xml.etree.ElementTree collections.abc html.parser
    email.message email.parser email.utils email.header encodings.idna encodings.ascii
    encodings.utf_16 encodings.utf_8_sig encodings.latin_1 encodings.cp437 encodings.cp1252
    _multibytecodec _codecs_cn _codecs_hk _codecs_iso2022 _codecs_jp _codecs_kr _codecs_tw
    sqlite3.dump socket _sha2 _sha512
    """.split()  # noqa: SIM905

# Beautiful Soup would use these if installed, and a page would then parse differently by machine.
_BLOCKED = ("cchardet", "chardet", "charset_normalizer", "html5lib", "lxml")


class _MemoryImporter:
    """Stands in for the whole import path."""

    def __init__(self) -> None:
        self._bytecode: dict[str, bytes] = {}

    def preload(self, package: str) -> None:
        """Hold a package's remaining modules as bytecode, to run only if a program wants them."""
        path = getattr(importlib.import_module(package), "__path__", [])
        for _, name, is_package in pkgutil.iter_modules(path, f"{package}."):
            if is_package:
                self.preload(name)
            elif name not in sys.modules and not name.endswith(".__main__"):
                spec = importlib.util.find_spec(name)
                self._bytecode[name] = marshal.dumps(spec.loader.get_code(name))  # type: ignore[union-attr]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None, /
    ) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in self._bytecode else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(marshal.loads(self._bytecode[module.__name__]), vars(module))


def install() -> None:
    """Load everything, and from then on import from memory only."""
    sys.modules.update(dict.fromkeys(_BLOCKED))  # type: ignore[arg-type]
    for name in sorted(ALLOWED):
        importlib.import_module(name)
    # Python 3.15 lists what `lazy import` has put off: modules, and names within them.
    for name in _ON_FIRST_USE + sorted(getattr(sys, "lazy_modules", ())):
        with suppress(ImportError):
            importlib.import_module(name)
    importer = _MemoryImporter()
    for package in sorted({*ALLOWED, "encodings"}):
        importer.preload(package)
    machinery = importlib.machinery
    sys.meta_path[:] = [machinery.BuiltinImporter, machinery.FrozenImporter, importer]
