"""Make entries of `[mcp.servers]` from what people have, with the keys taken out. No I/O."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from anyrt.agent_space.keys import check_value, looks_like_key
from anyrt.effects.mcp.keys import LOGIN, written_out
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, Object, encode
from anyrt.settings.load import parse_mcp_server

# Where editors keep their servers, by the path to the table.
_TABLES = (("mcpServers",), ("servers",), ("mcp", "servers"), ("context_servers",))
_URL_KEYS = ("url", "serverUrl", "httpUrl")
_TAKEN = {
    "type",
    "transport",
    "command",
    "args",
    "env",
    "cwd",
    "headers",
    "description",
    *_URL_KEYS,
}
_TAKEN |= {"disabled", "enabled", "source"}
_SECRET_NAME = re.compile(
    r"(?i)(^|[_-])(pat|pass|pwd|auth)($|[_-])"
    r"|((?<!project.)key|token|secret|passw(or)?d|authorization|cookie|credentials|webhook.url)$"
)
# A switch or a path, whose mask would garble what the server says.
_SETTING = re.compile(r"(?i)true|false|yes|no|on|off|[01]|[~.]{0,2}/[\w ./-]*\.[\w/-]*")
_BEARER = re.compile(r"(?i)\bbearer +\S")
_OPTION = re.compile(r"(--?[\w-]+)=|([\w-]+): *(?!//)(?:(?i:bearer|basic|token) +)?")
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token) +")
_VARIABLE = re.compile(r"\$\{(?:env:)?([^}]+?)(?::-([^}]*))?\}")


def key_ref(server_id: str, name: str = "") -> str:
    """The secret that holds a server's key, or the value of one of its variables or headers."""
    return f"mcp.key.{server_id}" + (name and "." + re.sub(r"[^\w-]", "_", name, flags=re.ASCII))


def is_key(name: str, value: str) -> bool:
    if not value or _SETTING.fullmatch(value):
        return False
    is_named = _SECRET_NAME.search(name) or LOGIN.search(value) or _BEARER.search(value)
    return bool(is_named) or ("/" not in value and looks_like_key(value))


@dataclass
class Draft:
    id: str
    entry: Object = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict)  # by ref; empty if it is yet to be given
    notes: list[str] = field(default_factory=list)

    def put(self, table: str, name: str, value: str) -> None:
        """Add to `env` or `headers`. What looks like a key goes to a secret."""
        if is_key(name, value):
            self.put_secret(table, name, value)
        else:
            self.entry.setdefault(table, {})[name] = value

    def put_args(self, args: Sequence[str]) -> None:
        """A key may stand alone, or as in `--token KEY`, `--token=KEY` and `X-Key: KEY`."""
        for number, (before, arg) in enumerate(zip(["", *args], args, strict=False), 1):
            name, prefix = before if re.match(r"-[^=]+\Z", before) else "", ""
            if option := _OPTION.match(arg):
                name, prefix = option[1] or option[2], option[0]
            kept: Json = arg
            if not (value := arg.removeprefix(prefix)).startswith("-") and is_key(name, value):
                ref = key_ref(self.id, f"arg{number}")
                self.secrets[ref] = check_value(value)
                kept = {"ref": ref} | ({"prefix": prefix} if prefix else {})
            self.entry.setdefault("args", []).append(kept)

    def put_secret(self, table: str, name: str, value: str) -> None:
        scheme = found[0] if table == "headers" and (found := _SCHEME.match(value)) else ""
        value = value.removeprefix(scheme).strip()
        if (name.lower(), scheme.strip().lower()) == ("authorization", "bearer"):
            ref = self.entry["api_key_ref"] = key_ref(self.id)
        else:
            ref = key_ref(self.id, name)
            prefix = {"prefix": scheme} if scheme else {}
            self.entry.setdefault(table, {})[name] = {"ref": ref, **prefix}
        try:
            self.secrets[ref] = value and check_value(value)
        except AnyrtError as error:
            raise AnyrtError(f"{name}: {error}") from None

    def check(self) -> None:
        try:
            entry = parse_mcp_server(self.id, self.entry)
        except ValueError as error:
            raise AnyrtError(str(error)) from None
        if written_out(entry):
            self.notes.append("its URL seems to hold a key, so keep anybao.toml to yourself")


def servers_in(document: Json) -> Object:
    for path in _TABLES:
        table = document
        for key in path:
            table = table.get(key) if isinstance(table, dict) else None
        if table and isinstance(table, dict):
            return table
    raise AnyrtError('it names no servers: expected {"mcpServers": {"name": {"command": …}}}')


def id_for(name: str) -> str:
    plain = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-_")
    return (plain if plain[:1].isalpha() else f"server-{plain}".rstrip("-"))[:64]


def imported(name: str, given: Json, variables: Mapping[str, str]) -> Draft:
    """Raises `AnyrtError` for one that cannot be used."""
    if not isinstance(given, dict):
        raise AnyrtError("it is not an object")
    if isinstance(inner := given.get("command"), dict):  # as Zed has it
        given = given | {
            "command": inner.get("path"),
            "args": inner.get("args"),
            "env": inner.get("env"),
        }
    if given.get("disabled") or given.get("enabled") is False:
        raise AnyrtError("it is disabled")
    if "sse" in (given.get("type"), given.get("transport")):
        raise AnyrtError("it uses the old SSE transport; add its streamable HTTP address instead")

    def expanded(value: Json) -> str:
        def lookup(found: re.Match[str]) -> str:
            if (text := variables.get(found[1], found[2])) is None:
                raise _Unset(f"it needs {found[0]}, which is not set here")
            return text

        return _VARIABLE.sub(lookup, value if isinstance(value, str) else encode(value).decode())

    draft = Draft(id_for(name))
    for key in ("command", "cwd", "description", *_URL_KEYS):
        if given.get(key):
            draft.entry["url" if key in _URL_KEYS else key] = expanded(given[key]).strip()
    if args := given.get("args"):
        if not isinstance(args, list):
            raise AnyrtError("its args are not a list")
        draft.put_args(list(map(expanded, args)))
    for table in ("env", "headers"):
        if not isinstance(values := given.get(table) or {}, dict):
            raise AnyrtError(f"its {table} is not an object")
        for key, value in values.items():
            try:
                if value is not None:
                    draft.put(table, key, expanded(value))
            except _Unset:  # the editor asks for it, or finds it in its own environment
                scheme = _SCHEME.match(str(value))
                draft.put_secret(table, key, scheme[0] if scheme and table == "headers" else "")
    if unused := sorted(key for key in given.keys() - _TAKEN if given[key]):
        draft.notes.append(f"left out: {', '.join(unused)}")
    draft.check()
    return draft


class _Unset(AnyrtError):
    pass
