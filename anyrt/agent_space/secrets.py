"""Secrets: values that a program can send to their hosts, but never read or re-aim.

A secret's hosts are, in this order: its `[secret_hosts]` entry, the `hosts` of its row, the
built-in ones. A row gets `hosts` from `bind`, or when a request for the secret is posted. Until
then, what a program says of the hosts is only `meta.proposedHosts`. `meta.place` is where in a
request the secret goes, and only `set` and `bind` write it.
"""

import hashlib
import shlex
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import structlog

from anyrt.agent_space.hosts import Host
from anyrt.agent_space.keys import (
    HOST_REFS,
    NAMESPACES,
    OAUTH,
    check_ref,
    check_value,
    looks_like_key,
    shown_ref,
)
from anyrt.agent_space.places import Place, parse_place
from anyrt.agent_space.space import AgentSpace
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, Object
from anyrt.wire.dataset import Dataset

log = structlog.get_logger()

MAX_ACCEPTED_USES = 64
MAX_PROPOSED_HOSTS = 8
MAX_ABOUT_CHARS = 300
ABOUT_FIELDS = ("label", "help", "note")
_WANTED_FIELDS = ("requestedIn", "rejectedAt", "rejectedWith")

WELL_KNOWN = {
    "llm.key.anthropic": ("Anthropic API key", "api.anthropic.com"),
    "llm.key.deepseek": ("DeepSeek API key", "api.deepseek.com"),
    "llm.key.gemini": ("Gemini API key", "generativelanguage.googleapis.com"),
    "llm.key.groq": ("Groq API key", "api.groq.com"),
    "llm.key.mistral": ("Mistral API key", "api.mistral.ai"),
    "llm.key.openai": ("OpenAI API key", "api.openai.com"),
    "llm.key.openrouter": ("OpenRouter API key", "openrouter.ai"),
    "llm.key.together": ("Together API key", "api.together.xyz"),
    "llm.key.xai": ("xAI API key", "api.x.ai"),
    "google.key.gemini": ("Gemini API key", "generativelanguage.googleapis.com"),
}


@dataclass(frozen=True, kw_only=True)
class Secret:
    ref: str
    value: str = field(repr=False)  # empty while missing
    status: str  # missing, rejected or set
    hosts: tuple[Host, ...]
    # The hosts are those of a request that nobody has answered yet.
    unconfirmed: bool
    declared: bool  # by the operator, by being well known, or by having a row
    row: Object = field(repr=False)  # without the value

    @property
    def label(self) -> str:
        known = WELL_KNOWN.get(self.ref)
        return known[0] if known else self.row.get("label") or ""

    @property
    def meta(self) -> Object:
        return _meta(self.row)

    @property
    def place(self) -> Place | None:
        """None for whichever header the program names."""
        with suppress(AnyrtError):  # any client may have written the row
            return parse_place(str(self.meta.get("place")))
        return None

    @property
    def accepted(self) -> list[str]:
        """Digests of the requests in which a host took this value."""
        uses = _meta(self.row).get("accepted")
        return list(map(str, uses)) if isinstance(uses, list) else []

    def set_command(self) -> str:
        """Names unconfirmed hosts, so that typing it is agreeing to them."""
        hosts = [word for host in self.hosts if self.unconfirmed for word in ("--host", str(host))]
        return shlex.join(["anyrt", "secret", "set", self.ref, *hosts])


class Secrets:
    """The `agent_secrets` rows, read on every call; with no dataset, rows in memory.

    Store failures are raised as `WireError`.
    """

    def __init__(self, dataset: Dataset | None, hosts: Mapping[str, Sequence[str]]) -> None:
        self._dataset = dataset
        self._memory: dict[str, Object] = {}
        try:
            self._configured = {check_ref(ref): _parsed(names) for ref, names in hosts.items()}
        except AnyrtError as error:
            raise AnyrtError(f"secret_hosts: {error}") from None

    async def get(self, ref: str) -> Secret:
        row = await self._dataset.get(ref) if self._dataset else self._memory.get(ref)
        return self._secret(ref, row or {})

    async def all(self) -> list[Secret]:
        """Those with a row or a `[secret_hosts]` entry, by ref."""
        rows = {r["id"]: r for r in await self._dataset.query()} if self._dataset else self._memory
        return [self._secret(ref, rows.get(ref, {})) for ref in sorted({*rows, *self._configured})]

    async def rows(self) -> list[Object]:
        """What may be shown of each secret."""
        return [
            {
                "ref": shown_ref(secret.ref),
                "status": secret.status,
                "hosts": list(map(str, secret.hosts)),
                "label": secret.label,
                "place": str(secret.place or "header"),
            }
            for secret in await self.all()
            if secret.value or not (looks_like_key(secret.ref) or secret.ref.startswith(OAUTH))
            if not secret.ref.startswith(HOST_REFS)
        ]

    async def seed(self, values: Mapping[str, str]) -> None:
        """Store what `read_secrets_file` gave; an empty value removes its secret."""
        for ref, value in values.items():
            secret = await self.get(ref)
            if value and ref.startswith(OAUTH) and ref.endswith(".refresh"):
                # Stored once: the provider may since have replaced it, and ended this one.
                if secret.meta.get("seed") != (seed := hashlib.sha256(value.encode()).hexdigest()):
                    await self.keep(ref, {"value": value, "status": "set", "meta.seed": seed})
            elif value != secret.value:
                await (self.set(ref, value) if value else self.remove(ref))

    async def set(
        self,
        ref: str,
        value: str,
        hosts: Sequence[str] = (),
        place: str | None = None,
        *,
        meta: Object | None = None,
    ) -> None:
        """Without `hosts`, those of an unanswered request lapse: nobody agreed to them."""
        secret = await self.get(check_ref(ref))
        fields: Object = {"value": check_value(value), "status": "set", "updatedAt": _now()}
        fields["meta"], stale = meta or _fresh_meta(secret, place), [*_WANTED_FIELDS]
        if hosts:
            fields["hosts"] = self._binding(ref, hosts)
        elif not secret.value and _meta(secret.row).get("hostsFrozen"):
            stale.append("hosts")
        await self._write(ref, fields, unset=stale)

    async def bind(self, ref: str, hosts: Sequence[str], place: str | None = None) -> None:
        """Replace the hosts that the secret may be sent to, its place in a request, or both."""
        secret = await self.get(check_ref(ref))
        fields: Object = {"status": secret.status, "meta": _fresh_meta(secret, place)}
        if hosts:
            fields["hosts"] = self._binding(ref, hosts)
        elif secret.unconfirmed:
            fields["meta"]["hostsFrozen"] = True
        await self._write(ref, fields)

    async def keep(self, ref: str, fields: Object) -> None:
        """Write the fields of a row that the host itself looks after, such as an OAuth token's."""
        await self._write(ref, fields | {"updatedAt": _now()})

    async def remove(self, ref: str) -> None:
        """Clear the value and the hosts. The row stays, since a deleted id cannot be reused."""
        stale = ["hosts", "meta", *_WANTED_FIELDS, *ABOUT_FIELDS]
        fields = {"value": "", "status": "missing", "updatedAt": _now()}
        await self._write(ref if (await self.get(ref)).row else check_ref(ref), fields, stale)
        if ref.startswith(OAUTH) and (await self.get(f"{ref}.refresh")).value:
            await self.keep(f"{ref}.refresh", fields)  # or it would bring the token back

    async def mark_missing(self, secret: Secret, about: Object, run_id: str) -> None:
        """`about` comes from a program, and is ignored once a request has been posted."""
        fields: Object = {"status": "missing", "requestedBy": run_id}
        if not secret.unconfirmed:
            fields |= {
                name: _one_line(about[name])
                for name in ABOUT_FIELDS
                if isinstance(about.get(name), str)
            }
        if not secret.hosts:
            # A program cannot ask for its secret to travel without TLS.
            proposed = _hosts(about.get("hosts"), MAX_PROPOSED_HOSTS)
            fields["meta.proposedHosts"] = [str(Host(host.name, host.port)) for host in proposed]
        await self._write(secret.ref, fields)

    async def mark_accepted(self, secret: Secret, use: str, run_id: str) -> None:
        """Keep a use that the host accepted, and clear the mark of a rejection."""
        meta, known = _meta(secret.row), secret.accepted
        # A run that asks for many new things would otherwise write for each of them.
        crowded = len(known) >= MAX_ACCEPTED_USES and meta.get("acceptedIn") == run_id
        if secret.status != "rejected" and (use in known or crowded):
            return
        if current := await self._unless_replaced(secret):
            uses = [*(each for each in current.accepted if each != use), use][-MAX_ACCEPTED_USES:]
            fields = {"status": "set", "meta.accepted": uses, "meta.acceptedIn": run_id}
            await self._write(secret.ref, fields, unset=_WANTED_FIELDS)

    async def mark_rejected(self, secret: Secret, status: int, run_id: str) -> None:
        if await self._unless_replaced(secret):
            fields = {"status": "rejected", "rejectedAt": _now(), "rejectedWith": status}
            await self._write(secret.ref, fields | {"requestedBy": run_id})

    async def _unless_replaced(self, secret: Secret) -> Secret | None:
        """The secret as it is now, or None if its value was replaced during the request."""
        current = await self.get(secret.ref)
        return current if current.value == secret.value else None

    async def request(self, agent: AgentSpace, ref: str, *, setup_model: bool, once: str) -> bool:
        """Ask for the secret in the chat, with `done: true`. This freezes its hosts.

        False, with nothing posted, if it is set by now or was already asked for in this chat.
        """
        secret = await self.get(ref)
        if secret.status == "set" or secret.row.get("requestedIn") == agent.chat:
            return False
        if not secret.value:
            hosts = secret.hosts or _hosts(_meta(secret.row).get("proposedHosts"))
            names = list(map(str, hosts))
            if names != secret.row.get("hosts", []):
                await self._write(ref, {"hosts": names, "meta.hostsFrozen": True})
                secret = await self.get(ref)
        message = {
            "text": request_text(secret, setup_model=setup_model),
            "agent": {"name": agent.name, "done": True},
            "attachments": request_card(agent, ref, setup_model=setup_model),
        }
        await agent.post(message, once=once)
        await self._write(ref, {"requestedIn": agent.chat, "requestedAt": _now()})
        return True

    def _secret(self, ref: str, row: Object) -> Secret:
        value = row.get("value") or ""
        built_in = (Host(WELL_KNOWN[ref][1]),) if ref in WELL_KNOWN else ()
        hosts = self._configured.get(ref, _hosts(row.get("hosts")) or built_in)
        frozen = bool(_meta(row).get("hostsFrozen")) and ref not in self._configured
        verdict = "rejected" if row.get("status") == "rejected" else "set"
        return Secret(
            ref=ref,
            value=value,
            status=verdict if value else "missing",
            hosts=hosts,
            unconfirmed=frozen and not value and hosts != built_in,
            declared=bool(row or built_in) or ref in self._configured,
            row={name: held for name, held in row.items() if name != "value"},
        )

    def _binding(self, ref: str, names: Sequence[str]) -> list[str]:
        hosts = _parsed(names)
        if ref.startswith(OAUTH):
            raise AnyrtError(f"{ref} takes no hosts; a provider's are under [oauth.providers]")
        if ref.startswith(HOST_REFS):
            raise AnyrtError(f"{ref} is the daemon's own, and takes no hosts")
        if self._configured.get(ref, hosts) != hosts:
            raise AnyrtError(f"{ref} is bound by [secret_hosts] in anybao.toml; change it there")
        return list(map(str, hosts))

    async def _write(self, ref: str, fields: Object, unset: Iterable[str] = ()) -> None:
        fields = {"key": ref, "secret": True, **fields}
        if self._dataset:
            await self._dataset.set(ref, fields, unset=unset)
        else:
            row = dict(self._memory.get(ref, {}))
            for path, held in fields.items():
                name, _, inner = path.partition(".")
                row[name] = {**row.get(name, {}), inner: held} if inner else held
            self._memory[ref] = {name: held for name, held in row.items() if name not in unset}


def request_card(agent: AgentSpace, ref: str, *, setup_model: bool) -> Object:
    """The attachments for which a client shows a form."""
    link = f"any://o/{agent.secrets.object_id}?key={ref}" + "&setup=model" * setup_model
    return {"credreq": {"type": "credential_request", "link": link}}


def request_text(secret: Secret, *, setup_model: bool) -> str:
    """Markdown. What a program wrote goes in code spans, where it stays text."""

    def code(text: str) -> str:
        return "`" + _one_line(text).replace("`", "'") + "`"

    name = f"{code(secret.label)} ({code(secret.ref)})" if secret.label else code(secret.ref)
    lines = [
        f"The key {name} was refused by its host, so I need a new one."
        if secret.value
        else f"I need a key to go on: {name}."
    ]
    if secret.hosts:
        lines.append(f"It will be sent only to {', '.join(code(str(h)) for h in secret.hosts)}.")
        lines[-1] += " With the key, you also allow me to read from there without asking."
    lines += [
        f"The program that asks says: {code(secret.row[each])}"
        for each in ("help", "note")
        if secret.row.get(each)
    ]
    lines.append(f"Do not paste it here. In a terminal, run:\n\n    {secret.set_command()}")
    if setup_model:
        lines.append("To use another provider or a local model, run `anyrt init`.")
    return "\n\n".join(lines)


def read_secrets_file(path: Path) -> dict[str, str]:
    """Read `ref=value` lines; an empty value is kept. Errors quote no value.

    Not python-dotenv, which cuts a value at " #" and unescapes backslashes.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise AnyrtError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise AnyrtError(f"{path} is not UTF-8; save it as UTF-8") from None
    values = {}
    for number, line in enumerate(text.split("\n"), 1):
        ref, equals, value = (part.strip() for part in line.partition("="))
        if not ref + equals or ref.startswith("#"):
            continue
        if not equals:
            if any(word.startswith(NAMESPACES) or looks_like_key(word) for word in ref.split()):
                raise AnyrtError(f"{path}, line {number}: there is no =; write it as name=value")
            log.warning("secrets.line_without_equals_skipped", file=str(path), line=number)
        else:
            if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
                value = value[1:-1]
            elif " #" in value:
                log.warning("secrets.comment_kept_in_value", file=str(path), line=number)
            try:
                values[check_ref(ref)] = value and check_value(value)
            except AnyrtError as error:
                raise AnyrtError(f"{path}, line {number}: {error}") from None
    return values


def _parsed(names: Iterable[str]) -> tuple[Host, ...]:
    return tuple(dict.fromkeys(map(Host.parse, names)))


def _hosts(names: Json, limit: int | None = None) -> tuple[Host, ...]:
    """Those of `names` that are hosts: any client may have written a row."""
    hosts = []
    for name in names[:limit] if isinstance(names, list) else ():
        with suppress(AnyrtError):
            hosts.append(Host.parse(name if isinstance(name, str) else ""))
    return tuple(hosts)


def _fresh_meta(secret: Secret, place: str | None) -> Object:
    """All that was noted of the secret lapses, but its place stays unless another is given."""
    chosen = secret.place if place is None else parse_place(place)
    if chosen and secret.ref.startswith(OAUTH):
        raise AnyrtError("an OAuth token always goes in the Authorization header")
    return {"place": str(chosen)} if chosen else {}


def _meta(row: Object) -> Object:
    return row.get("meta") or {}


def _one_line(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text[:MAX_ABOUT_CHARS]).strip()


def _now() -> Object:
    return {"$date": round(time.time() * 1000)}
