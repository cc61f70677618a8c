"""Adds a secret to a request, if the request goes where the secret may."""

import shlex
from contextlib import suppress

import msgspec

from anyrt.effects.base import EffectError, Scope
from anyrt.effects.http.mask import Mask
from anyrt.effects.http.request import Credential, Request, header_name, header_value
from anyrt.effects.http.response import Response
from anyrt.effects.http.url import Url
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.spaces.home import Home
from anyrt.spaces.hosts import is_loopback
from anyrt.spaces.programs import PROGRAM, Shelf
from anyrt.spaces.schema import find_type
from anyrt.spaces.secrets import Secret, Secrets

OPEN_REFS = ("local.key.", "llm.key.")  # any program may ask for these without declaring them
MAX_WANTED_SECRETS = 8  # each becomes a chat message
BAD_KEY_SIGNS = (b"API_KEY_INVALID", b"anthropic-workspace-id is required")


def check_destination(secret: Secret, url: Url) -> None:
    """Raise unless `secret` may be sent to `url`."""
    bound = [host for host in secret.hosts if host.matches(url.host, url.port)]
    in_clear = url.scheme == "http" and not is_loopback(url.host)
    if bound and (not in_clear or any(host.clear for host in bound)):
        return
    name = f"http://{url.authority}" if in_clear else url.authority
    command = shlex.join(["anyrt", "secret", "bind", secret.ref, *map(str, secret.hosts), name])
    mend = f"if you trust {name} with it, run `{command}` or list it under [secret_hosts]"
    if not secret.hosts:
        raise EffectError("secret_hosts_required", f'"{secret.ref}" is bound to no host; {mend}')
    hosts = ", ".join(map(str, secret.hosts))
    only = f"{hosts} over https" if bound else hosts
    raise EffectError("secret_host_mismatch", f'"{secret.ref}" goes only to {only}; {mend}')


def is_rejection(response: Response) -> bool:
    return response.status == 401 or (
        response.status == 400 and any(sign in response.body for sign in BAD_KEY_SIGNS)
    )


class Credentials:
    def __init__(self, secrets: Secrets, home: Home | None) -> None:
        self._secrets = secrets
        self._home = home
        self._values: set[str] = set()
        self._loaded = False
        self._mask = Mask(())

    async def mask(self) -> Mask:
        """Covers every secret that can have been sent: a host may echo it to a later request."""
        if not self._loaded:
            with suppress(WireError):
                self._learn({secret.value for secret in await self._secrets.all()})
                self._loaded = True
        return self._mask

    async def attach(
        self, request: Request, credential: Credential, scope: Scope
    ) -> tuple[Request, Secret]:
        header = header_name(credential.header)
        if credential.ref.startswith("connector.oauth."):
            raise EffectError("not_supported", "OAuth credentials are not supported yet")
        try:
            secret = await self._secrets.get(credential.ref)
            if not secret.value:
                await self._ask_for(secret, credential.about or {}, request.url, scope)
                raise EffectError("SecretMissing", f'no secret for credential ref "{secret.ref}"')
        except WireError as error:
            raise EffectError("unavailable", f'cannot read "{credential.ref}": {error}') from None
        check_destination(secret, request.url)
        self._learn({secret.value})
        value = header_value(header, (credential.prefix or "") + secret.value)
        return request.with_header(header, value), secret

    async def observe(self, secret: Secret, response: Response, scope: Scope) -> None:
        """Mark a key that its host refused, and clear the mark once the host accepts it."""
        with suppress(WireError):  # the reply matters more than the mark
            if is_rejection(response) and _want(scope, secret):
                await self._secrets.mark_used(secret, response.status, scope.run_id)
            elif secret.status == "rejected" and response.status < 300:
                await self._secrets.mark_used(secret, None, scope.run_id)

    def _learn(self, values: set[str]) -> None:
        # A header's value is sent trimmed, so that is the form an echo has.
        if not self._values.issuperset(trimmed := {value.strip() for value in values}):
            self._values |= trimmed
            self._mask = Mask(self._values)

    async def _ask_for(self, secret: Secret, about: Object, url: Url, scope: Scope) -> None:
        if self._home and not secret.hosts:
            declaration = await _declaration(self._home, secret.ref)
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


def _want(scope: Scope, secret: Secret) -> bool:
    """False once the run has asked for too many."""
    if len(scope.wanted_secrets) < MAX_WANTED_SECRETS:
        scope.wanted_secrets.add(secret.ref)
    return secret.ref in scope.wanted_secrets


class _Declared(msgspec.Struct):
    ref: str
    about: Object = {}


async def _declaration(home: Home, ref: str) -> Object | None:
    """What a deployed program says about `ref`. Overlays go first: no program wrote those."""
    for space in (*sorted(home.read_only_spaces), home.space):
        with suppress(WireError):  # such as an overlay that is still being joined
            found = await find_type(home.client, space, PROGRAM.xkey)
            if found is None:
                continue
            shelf = Shelf(home.client, space, found)
            for row in await shelf.rows():
                text = shelf.values(row).get("credentials") or "[]"
                with suppress(msgspec.DecodeError, TypeError, RecursionError):
                    for declared in msgspec.json.decode(text, type=list[_Declared]):
                        if declared.ref == ref:
                            return declared.about
    return None
