"""Change some keys of anybao.toml. Its comments, order and line ends stay."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable

from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.settings import Settings
from anyrt.settings.load import parse_settings

NEW_FILE = """\
# Settings of anyrt. Keys are not kept here: see `anyrt secret`.
# Each start overwrites the agent config named under [config].
"""


@contextmanager
def editing(path: Path, doing: str) -> Iterator[tomlkit.TOMLDocument]:
    """Writes the document if it is still valid. `doing` completes "cannot … anybao.toml"."""
    try:
        old = path.read_bytes().decode("utf-8-sig") if path.exists() else NEW_FILE
        yield (document := tomlkit.parse(old.replace("\r\n", "\n")))
        parsed(document, path)
        # In place, which keeps the file's owner, mode and links.
        newline = "\r\n" if "\r\n" in old else "\n"
        path.write_text(tomlkit.dumps(document), encoding="utf-8", newline=newline)
    except OSError as error:
        raise AnyrtError(f"cannot write {path}: {error.strerror}") from None
    except (TOMLKitError, ValueError) as error:
        raise AnyrtError(f"cannot {doing} {path} as it is laid out: {error}") from None


def parsed(document: tomlkit.TOMLDocument, path: Path) -> Settings:
    return parse_settings(tomlkit.dumps(document), path.absolute())


def inline(row: Object) -> InlineTable:
    table = tomlkit.inline_table()
    table.update({k: inline(v) if isinstance(v, dict) else v for k, v in row.items()})
    return table
