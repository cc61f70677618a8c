"""Where a worker's modules come from, since it cannot open a file.

The template loads the common ones, and all that are written in C. The host sends any other when it
is first imported.
"""

import importlib
import marshal
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec
from types import ModuleType

from anyrt.guest.hostcalls import ipc
from anyrt.guest.stdlib.catalog import COMMON
from anyrt.protocol import frames

# What allowed modules import later, if it is in C or often needed. Which of them exist depends on
# the Python version.
_ON_FIRST_USE = """
    _ast_unparse _strptime _pylong _suggestions _colorize copyreg linecache locale stringprep
    tokenize warnings weakref
    pyexpat xml.parsers.expat xml.etree.ElementTree collections.abc html.parser
    email.message email.parser email.utils email.header encodings.idna encodings.ascii
    encodings.utf_16 encodings.utf_8_sig encodings.latin_1 encodings.cp437 encodings.cp1252
    _multibytecodec _codecs_cn _codecs_hk _codecs_iso2022 _codecs_jp _codecs_kr _codecs_tw
    sqlite3.dump socket _sha2 _sha512 _bz2 _lzma _zstd _contextvars _posixsubprocess audioop
    """.split()  # noqa: SIM905

# Beautiful Soup would use these if installed, and a page would parse differently by machine.
HIDDEN_FROM_SOUP = ("cchardet", "chardet", "charset_normalizer", "html5lib", "lxml")
# Their twins in Python can be adapted, and hash alike in every run.
_BLOCKED = ("_asyncio", "_pickle", "_queue")
_OURS = sys.stdlib_module_names | {"anyrt"}  # `installed.importer` finds the others


class _HostImporter:
    """Stands in for the whole import path."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None, /
    ) -> ModuleSpec | None:
        if name.partition(".")[0] not in _OURS:
            return None
        if not (found := ipc.ask(frames.LIBRARY, name.encode(errors="replace"))):
            return None
        return ModuleSpec(name, self, loader_state=found[1:], is_package=bool(found[0]))  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        spec = vars(module)["__spec__"]
        code, spec.loader_state = marshal.loads(spec.loader_state), None
        exec(code, vars(module))


def install() -> None:
    sys.modules.update(dict.fromkeys(HIDDEN_FROM_SOUP + _BLOCKED))  # type: ignore[arg-type]
    for name in sorted(COMMON):
        importlib.import_module(name)
    # Python 3.15 lists what `lazy import` has put off: modules, and names within them.
    for name in _ON_FIRST_USE + sorted(getattr(sys, "lazy_modules", ())):
        with suppress(ImportError):
            importlib.import_module(name)


def import_from_host() -> None:
    """From here on, nothing that is missing may be imported until a worker has its task."""
    sys.meta_path[:] = [BuiltinImporter, FrozenImporter, _HostImporter()]
