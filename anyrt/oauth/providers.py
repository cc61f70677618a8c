"""The providers that are built in, and those of `[oauth.providers]`. No I/O."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from msgspec.structs import asdict, replace

from anyrt.agent_space.hosts import Host, is_loopback
from anyrt.protocol.errors import AnyrtError
from anyrt.settings.model import OAuthProvider

MAX_SCOPES = 50
_NAME = re.compile(r"[a-z][a-z0-9_-]{0,63}")
_SCOPE = re.compile(r"[!#-\[\]-~]{1,200}")  # RFC 6749 §3.3
_OWN_PARAMS = {"client_id", "code_challenge", "code_challenge_method", "code_verifier"}
_OWN_PARAMS |= {"redirect_uri", "response_type", "scope", "state", "url"}

_DEFAULTS = OAuthProvider(
    auth_params={},
    client_auth="post",
    default_scopes=(),
    redirect_uri="http://127.0.0.1/",
    required_scopes=(),
    revoke_style="standard",
)
BUILT_IN = {
    "google": OAuthProvider(
        authorize_url="https://accounts.google.com/o/oauth2/v2/auth",
        token_url="https://oauth2.googleapis.com/token",
        revoke_url="https://oauth2.googleapis.com/revoke",
        account_url="https://openidconnect.googleapis.com/v1/userinfo",
        # Without these, Google gives a refresh token only at the very first consent.
        auth_params={"access_type": "offline", "prompt": "consent"},
        required_scopes=("openid", "email"),
        default_scopes=("https://www.googleapis.com/auth/calendar.readonly",),
        hosts=tuple(
            f"{api}.googleapis.com" for api in ("www", "gmail", "people", "sheets", "docs", "tasks")
        ),
    ),
    "microsoft": OAuthProvider(
        authorize_url="https://login.microsoftonline.com/common/oauth2/v2.0/authorize",
        token_url="https://login.microsoftonline.com/common/oauth2/v2.0/token",
        account_url="https://graph.microsoft.com/oidc/userinfo",
        auth_params={"prompt": "select_account"},
        redirect_uri="http://localhost/",  # its portal takes no other address without TLS
        required_scopes=("openid", "email", "offline_access"),
        default_scopes=("Calendars.Read",),
        hosts=("graph.microsoft.com",),
    ),
    "github": OAuthProvider(
        authorize_url="https://github.com/login/oauth/authorize",
        token_url="https://github.com/login/oauth/access_token",
        revoke_url="https://api.github.com/applications/{client_id}/grant",
        revoke_style="github",
        account_url="https://api.github.com/user",
        default_scopes=("read:user",),
        hosts=("api.github.com", "uploads.github.com"),
    ),
}


def providers_of(configured: Mapping[str, OAuthProvider]) -> dict[str, OAuthProvider]:
    """Each with all its keys. Raises `AnyrtError`, naming the key."""
    found = {}
    for name in {**BUILT_IN, **configured}:
        given = configured.get(name, OAuthProvider())
        try:
            if not _NAME.fullmatch(name):
                raise AnyrtError("a provider's name is lower-case letters, digits, _ and -")
            base = BUILT_IN.get(given.like or name, _DEFAULTS)
            if given.like and given.like not in BUILT_IN:
                raise AnyrtError(f"like is one of {', '.join(BUILT_IN)}")
            found[name] = _checked(_over(_over(_DEFAULTS, base), given))
        except AnyrtError as error:
            raise AnyrtError(f"oauth.providers.{name}: {error}") from None
    return found


def parse_scopes(given: Iterable[str]) -> tuple[str, ...]:
    """Each once. An entry may hold several, with spaces between them."""
    scopes = tuple(dict.fromkeys(scope for entry in given for scope in entry.split()))
    if len(scopes) > MAX_SCOPES or not all(map(_SCOPE.fullmatch, scopes)):
        raise AnyrtError(f"scopes are up to {MAX_SCOPES} names of printable ASCII, without quotes")
    return scopes


def _over(base: OAuthProvider, given: OAuthProvider) -> OAuthProvider:
    fields = {key: value for key, value in asdict(given).items() if value is not None}
    fields["auth_params"] = {**(base.auth_params or {}), **(given.auth_params or {})}
    return replace(base, **fields)


def _checked(provider: OAuthProvider) -> OAuthProvider:
    for key in ("authorize_url", "token_url", "hosts"):
        if not getattr(provider, key):
            raise AnyrtError(f"{key} is required")
    for key in ("authorize_url", "token_url", "revoke_url", "account_url"):
        if url := getattr(provider, key):
            scheme, host = _origin(key, url)
            if scheme != "https" and (scheme != "http" or not is_loopback(host)):
                raise AnyrtError(f"{key} must start with https://")
    scheme, host = _origin("redirect_uri", provider.redirect_uri or "")
    if scheme != "http" or host not in ("127.0.0.1", "localhost"):
        raise AnyrtError("redirect_uri must start with http://127.0.0.1 or http://localhost")
    if own := sorted(_OWN_PARAMS.intersection(provider.auth_params or ())):
        raise AnyrtError(f"auth_params may not hold {own[0]}, which anyrt sets")
    return replace(
        provider,
        hosts=tuple(str(Host.parse(host)) for host in provider.hosts or ()),
        default_scopes=parse_scopes(provider.default_scopes or ()),
        required_scopes=parse_scopes(provider.required_scopes or ()),
    )


def _origin(key: str, url: str) -> tuple[str, str]:
    try:
        parts = urlsplit(url)
        if parts.hostname and parts.port != 0 and url.isprintable() and " " not in url:
            return parts.scheme, parts.hostname
    except ValueError:
        pass
    raise AnyrtError(f"{key} is not a URL")
