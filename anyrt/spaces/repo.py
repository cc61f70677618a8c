"""A folder of programs and skills, read from disk. Source is scanned as text, never parsed."""

import itertools
import re
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

import anyrt
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object

SPEC = re.compile(r"[^\s/:@]{1,200}@v[0-9]{1,9}")

_DOCSTRING = re.compile(
    r"""(?:[ \t]*(?:\#.*)?\n)*[rRuU]?(\"\"\"|'''|"|')((?s:\\.|[^\\])*?)\1""",
)
_TOOL = re.compile(r"^__any_tool__(?: *: *bool)? *= *True\b", re.MULTILINE)
_DECORATOR_OR_DEF = re.compile(r"^[ \t]*(?:@span\(|def +(\w+))", re.MULTILINE)

# A wheel holds the shipped folders inside the package; a checkout holds them beside it.
_PACKAGE = Path(anyrt.__file__).parent
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent


@dataclass(frozen=True)
class Program:
    spec: str
    path: Path
    code: str
    manifest: Object | None = None
    credentials: list[Object] = field(default_factory=list)  # known only after a check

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
        marks = _DECORATOR_OR_DEF.findall(self.code)  # "" for a span, else a function's name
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
class Repo:
    programs: dict[str, Program]
    skills: dict[str, str]
    readme: str | None


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise AnyrtError(f"{path} is not UTF-8 (byte {error.start}); save it as UTF-8") from None
    except OSError as error:
        raise AnyrtError(f"cannot read {path}: {error.strerror}") from None
    if "\0" in text:
        raise AnyrtError(f"{path} holds a NUL character, as UTF-16 does; save it as UTF-8")
    return text


def read_object(path: Path) -> Object:
    try:
        return msgspec.json.decode(read_text(path), type=Object)
    except (msgspec.DecodeError, RecursionError) as error:
        raise AnyrtError(f"{path} must hold a JSON object: {error}") from None


def program_files(folder: Path) -> dict[str, Path]:
    """Spec to source file, in name order; the flat form wins over the folder form."""
    nested = {path.parent.name: path for path in folder.glob("*/program.py")}
    flat = {path.stem: path for path in folder.glob("*.py")}
    return {
        spec: path
        for spec, path in sorted((nested | flat).items())
        if SPEC.fullmatch(spec) and not spec.startswith(".")
    }


def skill_files(folder: Path) -> dict[str, Path]:
    return {path.stem: path for path in sorted(folder.glob("[!.]*.md"))}


def skipped_files(programs: Path, skills: Path) -> list[Path]:
    """Files that look meant as programs or skills, but are not read as such."""
    found = {
        *programs.glob("[!._]*.[pP][yY]"),
        *programs.glob("[!._]*/program.py"),
        *skills.glob("[!.]*.[mM][dD]"),
        *skills.glob("[!.]*/*.md"),
    }
    return sorted(found - {*program_files(programs).values(), *skill_files(skills).values()})


def read_programs(folder: Path) -> dict[str, Program]:
    programs = {}
    for spec, path in program_files(folder).items():
        manifest = path.with_name("manifest.json" if path.stem != spec else f"{spec}.manifest.json")
        held = read_object(manifest) if manifest.exists() else None
        programs[spec] = Program(spec, path, read_text(path), held)
    return programs


def read_repo(folder: Path) -> Repo:
    readme = folder / "README.md"
    return Repo(
        read_programs(folder / "programs"),
        {name: read_text(path) for name, path in skill_files(folder / "skills").items()},
        read_text(readme) if readme.exists() else None,
    )


def read_shipped() -> Repo:
    repo = read_repo(SHIPPED)
    return Repo(repo.programs, repo.skills, readme=None)
