"""The installed packages that programs may import, and which files belong to them.

A worker names a file by its path under the folder that packages are installed in. It gets only
those that a package's own record lists.
"""

import importlib.util
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import metadata
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from anyrt.protocol.frames import Package, Preload

# anyrt depends on these, and every program may import them.
BUILT_IN = (
    *("python-dateutil", "PyYAML", "feedparser", "icalendar", "openpyxl", "pypdf", "pygal"),
    *("chardet", "mammoth"),
)
# The extra `data`. They have parts in C, which a template of their own loads before the jail.
DATA = ("numpy", "pandas", "matplotlib", "tabulate")
_MODULES_OF_DATA = (*DATA, "mpl_toolkits", "PIL")
# A program has stand-ins for these, and so do the packages that depend on them.
_REPLACED = ("requests", "urllib3")
_METADATA = ("METADATA", "entry_points.txt")


@dataclass(frozen=True)
class _Distribution:
    name: str
    version: str
    files: dict[str, str]  # where each is on the disk
    requires: list[str]

    @cached_property
    def modules(self) -> set[str]:
        """Those at the top level."""
        code = (path for path in self.files if path.endswith((".py", *EXTENSION_SUFFIXES)))
        names = {path.partition("/")[0].partition(".")[0] for path in code}
        return names - sys.stdlib_module_names - {"anyrt"}

    @cached_property
    def extensions(self) -> list[str]:
        """Its modules in C that have no twin in Python."""
        compiled = (path for path in self.files if path.endswith(tuple(EXTENSION_SUFFIXES)))
        stems = (path.partition(".")[0] for path in compiled if ".libs/" not in path)
        return sorted(stem.replace("/", ".") for stem in stems if f"{stem}.py" not in self.files)


def _recorded_files(found: metadata.Distribution) -> Iterator[tuple[str, str]]:
    root = found.locate_file("")
    for file in found.files or ():
        top = file.parts[0]
        is_outside = file.is_absolute() or ".." in file.parts or "__pycache__" in file.parts
        is_private = top.endswith((".dist-info", ".egg-info")) and file.name not in _METADATA
        if not (is_outside or is_private or top.startswith("__editable__") or top.endswith(".pth")):
            yield str(file), f"{root}/{file}"


def _found_files(found: metadata.Distribution) -> Iterator[tuple[str, str]]:
    """For a package whose record lists no code, such as one that `pip install -e` put there."""
    names = (found.read_text("top_level.txt") or canonicalize_name(found.name)).split()
    for name in (name.replace("-", "_") for name in names):
        spec = importlib.util.find_spec(name) if name.isidentifier() else None
        if spec and spec.origin and not spec.submodule_search_locations:
            yield Path(spec.origin).name, spec.origin
        for folder in map(Path, (spec and spec.submodule_search_locations) or ()):
            for file in folder.rglob("*"):
                parts = file.relative_to(folder).parts
                is_hidden = any(part.startswith((".", "__pycache__")) for part in parts)
                if not is_hidden and file.is_file() and not file.is_symlink():
                    yield "/".join((name, *parts)), str(file)


def _read_distribution(wanted: str) -> _Distribution | None:
    """`wanted` is a name, with any extras in brackets."""
    try:
        asked = Requirement(wanted)
        found = metadata.distribution(asked.name)
    except (InvalidRequirement, metadata.PackageNotFoundError):
        return None
    files = dict(_recorded_files(found))
    if not any(path.endswith((".py", *EXTENSION_SUFFIXES)) for path in files):
        files |= _found_files(found)
    requires = []
    for line in found.requires or ():
        with suppress(InvalidRequirement):
            needed = Requirement(line)
            marker, extras = needed.marker, ("", *asked.extras)
            if not marker or any(marker.evaluate({"extra": extra}) for extra in extras):
                requires.append(f"{canonicalize_name(needed.name)}[{','.join(needed.extras)}]")
    return _Distribution(found.name, found.version, files, requires)


class Catalog:
    """What is installed at one moment. Its methods read the disk, so call them in a thread."""

    def __init__(self, listed: Iterable[str]) -> None:
        self._read = cache(_read_distribution)
        self._roots = [each for name in listed for each in self._meant_by(name)] + [*BUILT_IN]

    @cached_property
    def _owners(self) -> dict[str, list[str]]:
        """The distributions of every top-level module on this machine."""
        return dict(metadata.packages_distributions())

    def _meant_by(self, listed: str) -> list[str]:
        """People know `yaml` as well as `PyYAML`."""
        return [listed] if self._read(listed) else self._owners.get(listed, [])

    def _with_dependencies(self, names: Iterable[str]) -> dict[str, _Distribution]:
        found: dict[str, _Distribution] = {}
        pending = list(names)
        for name in pending:
            if name.partition("[")[0].lower() not in _REPLACED and (each := self._read(name)):
                found[name] = each
                pending += [needed for needed in each.requires if needed not in pending]
        return found

    @cached_property
    def _allowed(self) -> dict[str, _Distribution]:
        return self._with_dependencies([*self._roots, *DATA])

    @cached_property
    def data(self) -> list[_Distribution]:
        """What the data template loads."""
        return list({each.name: each for each in self._with_dependencies(DATA).values()}.values())

    def preload(self) -> Preload:
        files = (pair for each in self.data for pair in each.files.items())
        modules = {module for each in self.data for module in each.modules}
        return Preload(
            modules,
            {module for module in modules if self.describe(module).is_data},
            [name for each in self.data for name in each.extensions if "test" not in name],
            sorted({at.removesuffix(f"/{path}") for path, at in files}),
        )

    @cached_property
    def files(self) -> dict[str, str]:
        """Where each is on the disk."""
        return {path: at for each in self._allowed.values() for path, at in each.files.items()}

    @cached_property
    def folders(self) -> dict[str, set[str]]:
        """The names in each."""
        folders = defaultdict(set)
        for path in self.files:
            while path:
                path, _, name = path.rpartition("/")
                folders[path].add(name)
        return dict(folders)

    def offered(self, module: str) -> Package | None:
        """The package behind a top-level module, if programs may import it."""
        if not (owners := [key for key, each in self._allowed.items() if module in each.modules]):
            return None
        needed = self._with_dependencies(owners).values()
        in_c = {each.name for each in self.data if each.extensions}
        versions = {each.name: each.version for each in needed}
        return Package(versions, is_data=not in_c.isdisjoint(versions))

    def describe(self, module: str) -> Package:
        """As `offered`, or else why not."""
        if package := self.offered(module):
            return package
        if module in _MODULES_OF_DATA:
            reason = "it comes with `pip install 'anyrt[data]'`, which the operator can run"
        elif (owners := self._owners.get(module)) and module != "anyrt":
            reason = (
                f'it is installed, but "{owners[0]}" is not among [programs] packages '
                "in anybao.toml"
            )
        else:
            reason = (
                "it is not installed. The operator can install a pure-Python package beside anyrt, "
                "and list it in [programs] packages"
            )
        return Package(refusal=reason)

    def modules_of(self, listed: str) -> list[str]:
        """The public top-level modules of a listed package; none if it is not installed."""
        found = filter(None, map(self._read, self._meant_by(listed)))
        return sorted(name for each in found for name in each.modules if name[0] != "_")
