"""A repo's `programs/manifest.toml`: its standing triggers and its default config."""

import re
from functools import cache, lru_cache
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct, ValidationError
from tomlkit.exceptions import TOMLKitError

import anyrt
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.keys import convert
from anyrt.protocol.values import Object
from anyrt.settings.load import parse_toml, refuse_non_json

FILE_NAME = "manifest.toml"
MAX_CHARS = 100_000
AGENT = "agent"  # the name of the agent's own manifest

# A wheel holds the shipped folders inside the package; a checkout holds them beside it.
_PACKAGE = Path(anyrt.__file__).parent
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent


class Standing(Struct, frozen=True, kw_only=True, rename="camel"):
    """A trigger that the daemon keeps in the store. The fields are a trigger record's."""

    name: str = ""
    kind: Literal["cron", "event"] = "cron"  # a `once` would be made again after it had fired
    spec: Object
    program: str
    args: Object = {}
    limits: Object = {}
    retry: Object = {}
    enabled: bool = True
    max_consecutive_failures: int = 3


class Endpoint(Struct, frozen=True, forbid_unknown_fields=True):
    """Where a model's API takes its key."""

    header: Annotated[str, Meta(pattern="^[a-z0-9-]+$")] | None = None
    prefix: str = ""


class Log(Struct, frozen=True):
    """A dataset whose records expire with run summaries, by their `ts`."""

    type: str
    dataset: str


class Derived(Struct, frozen=True, forbid_unknown_fields=True):
    """Records that a job makes from another record, and that an undo removes along with it."""

    dataset: str
    source: str  # the other's dataset
    path: str  # in each of them, this path holds
    field: str  # this field of the other
    chat: str | None = None  # a field that must hold the id of the other's chat


class Undo(Struct, frozen=True, forbid_unknown_fields=True):
    """How an undo treats the agent's own datasets, which are named by their keys."""

    bookkeeping: dict[str, tuple[str, ...]] = {}  # fields whose changes are nothing to tell of
    numbered: tuple[str, ...] = ()  # a number is never used twice in these
    derived: tuple[Derived, ...] = ()
    unlisted: tuple[str, ...] = ()  # caches and cursors, which are undone without a word
    nouns: dict[str, str] = {}  # what a record is called


class Agent(Struct, frozen=True):
    """All that the daemon knows of the agent's programs."""

    conversation: str  # the program that answers a message
    history: str  # the program that is told of a conversation that failed or was interrupted
    model: str  # the config key of the model that a conversation cannot do without
    endpoints: dict[str, Endpoint] = {}  # by how their path ends; a POST to one changes nothing
    logs: tuple[Log, ...] = ()
    undo: Undo = Undo()


class Manifest(Struct, frozen=True):
    name: str
    config: Object = {}
    triggers: dict[str, Standing] = {}
    agent: Agent | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch("[A-Za-z0-9][A-Za-z0-9._-]{0,63}", self.name):
            raise ValueError("name must be 1-64 of A-Z a-z 0-9 . _ -, with a letter or digit first")
        if (self.name == AGENT) != (self.agent is not None):
            raise ValueError(f'the table [agent] and name = "{AGENT}" go together')

    def programs(self) -> dict[str, str]:
        """The spec of each program that it names, by the key that does."""
        named = {f"triggers.{key}": each.program for key, each in self.triggers.items()}
        if agent := self.agent:
            named |= {"agent.conversation": agent.conversation, "agent.history": agent.history}
        return named


@lru_cache(maxsize=16)
def parse_manifest(text: str) -> Manifest:
    """Raises `AnyrtError`, which names the key."""
    if len(text) > MAX_CHARS:
        raise AnyrtError(f"a manifest has at most {MAX_CHARS:,} characters")
    where = ""
    try:
        raw = parse_toml(text)
        for key, value in raw.items():
            refuse_non_json(key, value)
        # One at a time, since msgspec's errors leave out the keys of a dict.
        triggers = raw.get("triggers")
        for key, entry in triggers.items() if isinstance(triggers, dict) else ():
            where = f"triggers.{key}: "
            convert(entry, Standing)
        where = ""
        return convert(raw, Manifest)
    except (TOMLKitError, ValidationError, ValueError) as error:
        raise AnyrtError(f"{where}{error}") from None


@cache
def shipped_manifest() -> Manifest:
    return parse_manifest((SHIPPED / "programs" / FILE_NAME).read_text(encoding="utf-8"))
