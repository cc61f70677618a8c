"""The second template, which also loads numpy, pandas and matplotlib.

A worker can load no code in C, so all of theirs is loaded here. The rest comes from the host when
it is imported, as that of any package does.
"""

import importlib
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType

import msgspec

from anyrt.guest.installed import files, importer
from anyrt.guest.process import template
from anyrt.guest.stdlib import clock, identity
from anyrt.protocol.frames import Preload

# By package, the modules that everyday jobs load later.
_USUAL = {
    "numpy": "numpy.random numpy.fft numpy.linalg numpy.ma numpy.rec numpy.polynomial",
    "pandas": """pandas.io.formats.csvs pandas.io.formats.string pandas.io.formats.excel
        pandas.core.methods.to_dict pandas.core.reshape.reshape""",
    "matplotlib": """matplotlib.pyplot matplotlib.dates matplotlib.backends.backend_agg
        matplotlib.backends.backend_svg matplotlib.backends.backend_pdf PIL.PngImagePlugin""",
}
_ENVIRONMENT = {
    # A worker has one thread.
    **dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "MPLBACKEND": "agg",
    "MPL_IGNORE_SYSTEM_FONTS": "1",
}


class _Only:
    """Hides the other packages on this machine, such as pyarrow, which pandas would use."""

    def __init__(self, modules: set[str]) -> None:
        self._modules = {*modules, *sys.stdlib_module_names, "anyrt"}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None, /
    ) -> ModuleSpec | None:
        if "." not in name and name not in self._modules and not name.startswith("_sysconfig"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return None


@clock.before_any_run()
def _load() -> None:
    asked = msgspec.json.decode(os.environ.pop("ANYRT_TEMPLATE"), type=Preload)
    if not asked.modules:
        raise ImportError("numpy, pandas and matplotlib come with `pip install 'anyrt[data]'`")
    sys.meta_path.insert(0, _Only(asked.modules))
    importer.share_zones()
    # Where matplotlib would read a user's settings, and where it lists its fonts.
    folder = tempfile.mkdtemp(prefix="anyrt-")
    os.environ.update(_ENVIRONMENT, MPLCONFIGDIR=folder)
    try:
        for package in sorted(asked.modules & _USUAL.keys(), key=list(_USUAL).index):
            importlib.import_module(package)
            if package in importer.DATA_ADAPTED:
                importlib.import_module(f"anyrt.guest.installed.adapters.{package}")
            _import_those_that_exist(_USUAL[package].split())
        _import_those_that_exist(asked.extensions)  # some are for Tk or another system
    finally:
        shutil.rmtree(folder)
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        thread.join()
    importer.preloaded.update(asked.modules)
    for name in [name for name in sys.modules if name.partition(".")[0] in asked.data]:
        importer.withheld[name] = sys.modules.pop(name)
    files.installed_in.extend(asked.folders)
    identity.restart()


def _import_those_that_exist(names: list[str]) -> None:
    for name in names:
        with suppress(ImportError):
            importlib.import_module(name)


def main() -> None:
    template.main(_load)
