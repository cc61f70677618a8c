"""Adds a secret to a request, if the request goes where the secret may."""

import asyncio
import shlex
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.hosts import Host, is_loopback
from anyrt.agent_space.keys import HOST_REFS, OAUTH, check_value
from anyrt.agent_space.places import Place
from anyrt.agent_space.secrets import Secret, Secrets
from anyrt.agent_space.space import AgentSpace
from anyrt.deploy.stored import PROGRAM, Objects
from anyrt.effects.base import EffectError, Scope
from anyrt.effects.http.mask import KnownSecret
from anyrt.effects.http.models import endpoint_at
from anyrt.effects.http.placing import check_room, known_forms
from anyrt.effects.http.rejection import KeyUse, blames_key, is_refusal
from anyrt.effects.http.request import Credential, Request
from anyrt.effects.http.response import Response
from anyrt.effects.http.url import Url
from anyrt.effects.oauth import oauth_errors
from anyrt.oauth.service import OAuth
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError

OPEN_REFS = ("local.key.", "llm.key.", "mcp.key.")  # any program may ask for these undeclared
KEPT_TOKENS = 16
MAX_WANTED_SECRETS = 8  # each becomes a chat message
BEARER = Place("header", "authorization", "Bearer ")
REFUSAL_BYTES = 2**16  # how much of a refusal is read for its reason


def _is_in_clear(url: Url) -> bool:
    return url.scheme == "http" and not is_loopback(url.host)


def _may_go(hosts: Sequence[Host], url: Url) -> bool:
    bound = (host for host in hosts if host.matches(url.host, url.port))
    return any(host.clear or not _is_in_clear(url) for host in bound)


def check_destination(secret: Secret, url: Url) -> None:
    """Raise unless `secret` may be sent to `url`."""
    if _may_go(secret.hosts, url):
        return
    bound = any(host.matches(url.host, url.port) for host in secret.hosts)
    name = f"http://{url.authority}" if _is_in_clear(url) else url.authority
    command = shlex.join(["anyrt", "secret", "bind", secret.ref, *map(str, secret.hosts), name])
    mend = f"if you trust {name} with it, run `{command}` or list it under [secret_hosts]"
    if not secret.hosts:
        raise EffectError("secret_hosts_required", f'"{secret.ref}" is bound to no host; {mend}')
    hosts = ", ".join(map(str, secret.hosts))
    only = f"{hosts} over https" if bound else hosts
    raise EffectError("secret_host_mismatch", f'"{secret.ref}" goes only to {only}; {mend}')


class Credentials:
    def __init__(
        self, secrets: Secrets, agent: AgentSpace | None, config: AgentConfig, oauth: OAuth
    ) -> None:
        self._oauth = oauth
        self._secrets = secrets
        self._agent = agent
        self._config = config
        self._bound: list[tuple[Host, KnownSecret]] = []
        # A host still knows a value that has since been replaced, or bound elsewhere.
        self._sent: dict[tuple[Host, str], set[KnownSecret]] = {}
        self._tokens: deque[str] = deque()  # the OAuth tokens among those, oldest first
        self._loaded_for: deque[str] = deque(maxlen=256)
        self._loading = asyncio.Lock()

    async def load(self, scope: Scope) -> None:
        """Read the bindings once a run: a host may echo a key that this process never sent."""
        if scope.run_id in self._loaded_for:
            return
        async with self._loading:
            if scope.run_id not in self._loaded_for:
                with suppress(WireError):
                    self._bound = [
                        (host, known)
                        for secret in await self._secrets.all()
                        for host in secret.hosts
                        if (value := secret.value.strip())
                        for known in known_forms(secret.place, value)
                    ]
                self._loaded_for.appendleft(scope.run_id)

    def known_at(self, url: Url, use: KeyUse | None) -> set[KnownSecret]:
        """What the host of `url` can echo."""
        sent = ((host, known) for (host, _), forms in self._sent.items() for known in forms)
        pairs = [*self._bound, *sent]
        found = {known for host, known in pairs if host.matches(url.host, url.port)}
        # Another request may meanwhile have put the key of `use` in another header.
        return found | known_forms(use.place, use.value) if use else found

    async def secret_for(self, url: Url, credential: Credential, scope: Scope) -> Secret:
        """Raises unless the secret is set, and may go there."""
        if credential.ref.startswith(HOST_REFS):
            raise EffectError("forbidden", f'only the daemon itself uses "{credential.ref}"')
        if credential.ref.startswith(OAUTH):
            return await self._token_for(url, credential.ref.removeprefix(OAUTH), scope)
        try:
            secret = await self._secrets.get(credential.ref)
            # A header's value is sent trimmed, so that is the form an echo has.
            if not (value := secret.value.strip()):
                about = msgspec.to_builtins(credential.about) or {}
                await self._ask_for(secret, about, url, scope)
                raise EffectError("SecretMissing", f'no secret for credential ref "{secret.ref}"')
        except WireError as error:
            raise EffectError("unavailable", f'cannot read "{credential.ref}": {error}') from None
        try:
            check_value(value)  # any client of the store may have written the row
        except AnyrtError as error:
            mend = f"store it with `{secret.set_command()}`"
            raise EffectError("secret_invalid", f'"{secret.ref}": {error}, and {mend}') from None
        check_destination(secret, url)
        return secret

    async def attach(self, request: Request, credential: Credential, scope: Scope) -> KeyUse:
        secret = await self.secret_for(request.url, credential, scope)
        use = KeyUse(secret, place_of(secret, credential), request)
        check_room(request, use.place)
        if secret.ref.startswith(OAUTH):
            self._forget_old_tokens(use.value)
        for host in secret.hosts:
            if host.matches(request.url.host, request.url.port):
                self._sent[host, use.value] = known_forms(use.place, use.value)
        return use

    async def observe(self, use: KeyUse, response: Response, scope: Scope) -> bool:
        """Note a use that the host accepted, and mark a key that it no longer takes.

        True if the host refused an OAuth token, and there is now another to try.
        """
        with suppress(WireError):  # the reply matters more than the mark
            if (name := use.secret.ref.removeprefix(OAUTH)) != use.secret.ref:
                return await self._oauth.answered(name, use.secret, response.status, scope.run_id)
            if response.status < 300:
                await self._secrets.mark_accepted(use.secret, use.digest(), scope.run_id)
            elif await self._is_rejected(use, response) and _want(scope, use.secret):
                await self._secrets.mark_rejected(use.secret, response.status, scope.run_id)
        return False

    async def _token_for(self, url: Url, name: str, scope: Scope) -> Secret:
        with oauth_errors():
            hosts = tuple(map(Host.parse, self._oauth.hosts(name)))
            if not _may_go(hosts, url):
                raise EffectError(
                    "secret_host_mismatch",
                    f"the token of {name} goes only to {', '.join(map(str, hosts))}; those are "
                    f"the hosts of [oauth.providers.{name}] in anybao.toml",
                )
            secret = await self._oauth.access(name, scope.run_id, in_chat=scope.origin == "chat")
        return replace(secret, hosts=hosts)

    def _forget_old_tokens(self, token: str) -> None:
        """They come every hour, and each that is kept slows the masking of every reply."""
        if token not in self._tokens:
            self._tokens.append(token)
        if len(self._tokens) > KEPT_TOKENS:
            old = self._tokens.popleft()
            self._sent = {key: forms for key, forms in self._sent.items() if key[1] != old}

    async def _is_rejected(self, use: KeyUse, response: Response) -> bool:
        body = response.body.read(REFUSAL_BYTES)
        if not is_refusal(response.status, body):
            return False
        endpoint = endpoint_at(use.request.url, self._agent)
        challenge = response.headers.get("www-authenticate", "")
        return blames_key(use, await self._config.all(), endpoint, challenge, body)

    async def _ask_for(self, secret: Secret, about: Object, url: Url, scope: Scope) -> None:
        if self._agent and not secret.hosts:
            declaration = await _declaration(self._agent, secret.ref)
            if not (declaration or secret.declared or secret.ref.startswith(OPEN_REFS)):
                raise EffectError(
                    "secret_ref_undeclared",
                    f'"{secret.ref}" is not declared: name it local.key.<name>, or list it in a '
                    "deployed program's __any_credentials__ or under [secret_hosts]",
                )
            about = declaration or about
        if _want(scope, secret):
            hosts = about.get("hosts") or [url.authority]
            await self._secrets.mark_missing(secret, {**about, "hosts": hosts}, scope.run_id)


def place_of(secret: Secret, credential: Credential) -> Place:
    """The program's header counts only where nobody else has chosen a place."""
    if secret.ref.startswith(OAUTH):
        return BEARER
    return secret.place or Place("header", credential.header.lower(), credential.prefix or "")


def _want(scope: Scope, secret: Secret) -> bool:
    """False once the run has asked for too many."""
    if len(scope.wanted_secrets) < MAX_WANTED_SECRETS:
        scope.wanted_secrets.add(secret.ref)
    return secret.ref in scope.wanted_secrets


class _Declared(msgspec.Struct):
    ref: str
    about: Object = {}


async def _declaration(agent: AgentSpace, ref: str) -> Object | None:
    """What a deployed program says about `ref`. Overlays go first: no program wrote those."""
    for space in (*sorted(agent.read_only_spaces), agent.space):
        with suppress(WireError):  # such as an overlay that is still being joined
            if (programs := await Objects.find(agent.client, space, PROGRAM.xkey)) is None:
                continue
            for row in await programs.rows():
                text = programs.values(row).get("credentials") or "[]"
                with suppress(msgspec.DecodeError, TypeError, RecursionError):
                    for declared in msgspec.json.decode(text, type=list[_Declared]):
                        if declared.ref == ref:
                            return declared.about
    return None
