"""A folder of programs and skills, read from disk. Source is scanned as text, never parsed."""

import itertools
import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn

import msgspec

from anyrt.agent_space.manifest import FILE_NAME, SHIPPED, Manifest, parse_manifest
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object

MAIN = "program.py"
MAX_MODULES = 200  # beside program.py
SPEC = re.compile(r"[^\s/:@]{1,200}@v[0-9]{1,9}")

_DOCSTRING = re.compile(
    r"""(?:[ \t]*(?:\#.*)?\n)*[rRuU]?(\"\"\"|'''|"|')((?s:\\.|[^\\])*?)\1""",
)
_TOOL = re.compile(r"^__any_tool__(?: *: *bool)? *= *True\b", re.MULTILINE)
_DECORATOR_OR_DEF = re.compile(r"^[ \t]*(?:@span\(|def +(\w+))", re.MULTILINE)


@dataclass(frozen=True)
class Program:
    spec: str
    path: Path
    code: str
    manifest: Object | None = None
    modules: dict[str, str] = field(default_factory=dict)  # a package's other files, by path in it
    # Known only after a check:
    credentials: list[Object] = field(default_factory=list)
    uses: list[tuple[str, str]] = field(default_factory=list)  # "file:line", spec

    @property
    def sources(self) -> dict[str, str]:
        """The text of each file, by its path from the folder of the main one."""
        return {self.path.name: self.code, **self.modules}

    @property
    def is_tool(self) -> bool:
        return _TOOL.search(self.code) is not None

    @property
    def docstring(self) -> str:
        found = _DOCSTRING.match(self.code)
        return found[2].strip() if found else ""

    @property
    def summary(self) -> str:
        return self.docstring.partition("\n")[0].strip()

    def tool_problems(self) -> list[str]:
        """What keeps a tool from being described to a model; nothing for other programs."""
        if not self.is_tool:
            return []
        doc = self.docstring
        # "" for a span, else a function's name
        marks = _DECORATOR_OR_DEF.findall("\n".join(self.sources.values()))
        spanned = [name for before, name in itertools.pairwise(marks) if not before]
        checks = {
            "a tool needs a module docstring": doc,
            "the docstring's first line is over 80 characters": len(self.summary) <= 80,
            "the docstring is over 12 lines": len(doc.splitlines()) <= 12,
            "the docstring is over 800 characters": len(doc) <= 800,
            "a tool needs a public function under @span(…)": any(
                name and not name.startswith("_") for name in spanned
            ),
        }
        return [problem for problem, passed in checks.items() if not passed]


@dataclass(frozen=True)
class ManifestFile:
    path: Path
    text: str
    parsed: Manifest


@dataclass(frozen=True)
class Repo:
    programs: dict[str, Program]
    skills: dict[str, str]
    readme: str | None
    manifest: ManifestFile | None = None


def decode_text(data: bytes, name: object) -> str:
    """Lines end in "\\n". `name` is what an error calls the data."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise AnyrtError(f"{name} is not UTF-8 (byte {error.start}); save it as UTF-8") from None
    if "\0" in text:
        raise AnyrtError(f"{name} holds a NUL character, as UTF-16 does; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _unreadable(error: OSError) -> NoReturn:
    raise AnyrtError(f"cannot read {error.filename}: {error.strerror}") from None


def read_text(path: Path) -> str:
    try:
        return decode_text(path.read_bytes(), path)
    except OSError as error:
        _unreadable(error)


def read_object(path: Path) -> Object:
    def each_once(pairs: list[tuple[str, object]]) -> None:
        for key, count in Counter(key for key, _ in pairs).most_common(1):
            if count > 1:
                raise AnyrtError(f'{path} has the key "{key}" twice; keep one')

    try:
        found = msgspec.json.decode(text := read_text(path), type=Object)
        json.loads(text, object_pairs_hook=each_once)  # msgspec keeps the last
        return found
    except (msgspec.DecodeError, RecursionError) as error:
        raise AnyrtError(f"{path} must hold a JSON object: {error}") from None


def program_files(folder: Path) -> dict[str, Path]:
    """Spec to source file, in name order; the flat form wins over the folder form."""
    nested = {path.parent.name: path for path in folder.glob(f"*/{MAIN}")}
    flat = {path.stem: path for path in folder.glob("*.py")}
    return {
        spec: path
        for spec, path in sorted((nested | flat).items())
        if SPEC.fullmatch(spec) and not spec.startswith(".")
    }


def read_modules(main: Path) -> dict[str, str]:
    """What a relative import in `main` can name, sorted by path.

    A link to a file counts; a link to a folder does not.
    """
    if main.name != MAIN:
        return {}
    files = []
    for parent, folders, names in os.walk(main.parent, onerror=_unreadable):
        folders[:] = [name for name in folders if name.isidentifier() and name != "__pycache__"]
        paths = (Path(parent, name) for name in names)
        files += [p for p in paths if p.suffix == ".py" and p.stem.isidentifier() and p != main]
        if len(files) > MAX_MODULES:
            raise AnyrtError(
                f"{main.parent} has over {MAX_MODULES} modules, the most for one program"
            )
    return {str(path.relative_to(main.parent)): read_text(path) for path in sorted(files, key=str)}


def _manifest_file(spec: str, source: Path) -> Path:
    return source.with_name("manifest.json" if source.stem != spec else f"{spec}.manifest.json")


def skipped_files(folder: Path, repo: Repo, *, flat: bool) -> Iterator[tuple[Path, str]]:
    """The files that `repo` does not hold though they may be meant for it, each with a hint.

    A `flat` folder has its programs at the top, perhaps among much else.
    """
    found = {*folder.glob("*@[vV]*"), *folder.glob("*@[vV]*/**/*")}
    found |= {path for path in folder.glob("*") if path.name.lower() == FILE_NAME}
    if flat:
        found |= {*folder.glob("*.[pP][yY]"), *folder.glob(f"*/{MAIN}")}
    else:
        found |= {*folder.glob("programs/**/*"), *folder.glob("skills/**/*")}
        found |= {path for path in folder.glob("*") if path.name.lower() == "readme.md"}
    found -= {folder / "README.md", *(folder / f"skills/{name}.md" for name in repo.skills)}
    for spec, program in repo.programs.items():
        found -= {program.path.parent / file for file in program.sources}
        found -= {_manifest_file(spec, program.path)}
    packages = {
        program.path.parent for program in repo.programs.values() if program.path.name == MAIN
    }
    for path in sorted(found - {repo.manifest.path} if repo.manifest else found):
        if any(part.startswith((".", "__")) for part in path.relative_to(folder).parts):
            continue
        in_package = not packages.isdisjoint(path.parents)
        if path.is_dir():
            if in_package and path.is_symlink():
                yield path, "a link to a folder is not followed; link each module instead"
            elif SPEC.fullmatch(path.name) and not (path / MAIN).exists():
                yield path, f"a program's folder needs a {MAIN}"
        elif path.name.lower().endswith("manifest.json"):
            yield path, "a manifest is greet@v1.manifest.json beside greet@v1.py"
        elif path.suffix.lower() == ".toml":
            yield path, f"a repo's manifest is programs/{FILE_NAME}"
        elif in_package:
            yield path, "a program's folder holds manifest.json, and modules named like my_tools.py"
        elif (spec := path.parent.name) in repo.programs:
            yield path, f"{repo.programs[spec].path} is deployed in its place"
        else:
            yield path, "name it like programs/greet@v1.py, skills/tea.md or README.md"


def read_programs(folder: Path) -> dict[str, Program]:
    programs = {}
    for spec, path in program_files(folder).items():
        manifest = _manifest_file(spec, path)
        held = read_object(manifest) if manifest.exists() else None
        programs[spec] = Program(spec, path, read_text(path), held, read_modules(path))
    return programs


def read_manifest(programs: Path) -> ManifestFile | None:
    if not (path := programs / FILE_NAME).exists():
        return None
    text = read_text(path)
    try:
        return ManifestFile(path, text, parse_manifest(text))
    except AnyrtError as error:
        raise AnyrtError(f"{path}: {error}") from None


def default_config(programs: Path) -> Object:
    file = read_manifest(programs)
    return file.parsed.config if file else {}


def read_repo(folder: Path) -> Repo:
    readme = folder / "README.md"
    return Repo(
        read_programs(folder / "programs"),
        {path.stem: read_text(path) for path in sorted(folder.glob("skills/[!.]*.md"))},
        read_text(readme) if readme.exists() else None,
        read_manifest(folder / "programs"),
    )


def read_shipped() -> Repo:
    return replace(read_repo(SHIPPED), readme=None)
