"""Whether a host's refusal is the key's fault or the program's. No I/O.

A host answers 401 to a dead key, but also to a good one in the wrong header or at an endpoint
that it does not open. So the uses that a key's host has accepted are kept, as short digests.
"""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass

from anyrt.agent_space.manifest import Endpoint
from anyrt.agent_space.places import Place
from anyrt.agent_space.secrets import Secret
from anyrt.effects.http.models import model_entries, serves
from anyrt.effects.http.placing import header_of
from anyrt.effects.http.request import Request
from anyrt.protocol.values import Json

BAD_KEY_SIGNS = (b"API_KEY_INVALID", b"anthropic-workspace-id is required")
DEAD_KEY = re.compile(
    rb"\b(?:revoked|expired)\b|\b(?:invalid|bad|incorrect)[\w -]{1,24}(?:key|token|credential)"
    rb"|(?:key|token)[ _](?:is )?(?:invalid|not valid)",
    re.IGNORECASE,
)
ID_SEGMENT = re.compile(r"/(?!v\d)[^/]*\d[^/]*")


@dataclass(frozen=True, slots=True)
class KeyUse:
    """One request with a key."""

    secret: Secret
    place: Place
    request: Request  # without the key

    @property
    def value(self) -> str:
        return self.secret.value.strip()

    @property
    def header(self) -> str:
        return header_of(self.place) or f"{self.place.kind}:{self.place.name}"

    @property
    def prefix(self) -> str:
        return "Basic " if self.place.kind == "basic" else self.place.before

    def digest(self) -> str:
        """`<how the key is put>/<what is asked with it>`; ids and the query make no difference."""
        url, prefix = self.request.url, self.prefix
        path = ID_SEGMENT.sub("/*", url.path[:200]).split("/")[:5]
        asked = " ".join(
            [self.request.method, *path, *sorted({*self.request.headers, self.header})]
        )
        return f"{_digest(f'{url.authority} {self.header} {prefix[:100]}')}/{_digest(asked[:999])}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def is_refusal(status: int, body: bytes) -> bool:
    return status == 401 or (status == 400 and any(sign in body for sign in BAD_KEY_SIGNS))


def blames_key(
    use: KeyUse, config: Mapping[str, Json], endpoint: Endpoint | None, challenge: str, body: bytes
) -> bool:
    """`challenge` and `body` are the refusal's `WWW-Authenticate` and the start of its text."""
    secret, digest = use.secret, use.digest()
    if secret.status == "rejected" or digest in secret.accepted:
        return True
    # Providers call a good key invalid at their admin endpoints, so a model's key is judged only
    # by a call of that model, with the key put in the way that it takes it.
    if models := [each for each in model_entries(config) if each.get("api_key_ref") == secret.ref]:
        put_right = endpoint == Endpoint(use.header, use.prefix)
        return put_right and any(serves(model, use.request.url) for model in models)
    if accepted := secret.accepted:
        put_right = any(each.startswith(digest.partition("/")[0]) for each in accepted)
        return put_right and bool(DEAD_KEY.search(challenge.encode() + b" " + body))
    # A key that has never worked is the likelier culprit, unless the request is plainly amiss.
    if secret.place:
        return True
    scheme, space, _ = (use.prefix + use.value).lower().partition(" ")
    wanted = re.findall(r"\b(?:basic|bearer)\b", challenge.lower())
    if use.header != "authorization":
        return not wanted
    return bool(space) and (not wanted or scheme in wanted)
