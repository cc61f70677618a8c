"""One sign-in: the address that goes to the person, and the one that comes back."""

import asyncio
import hmac
import re
from urllib.parse import parse_qsl, urlsplit

from anyrt.agent_space.notices import code
from anyrt.oauth.errors import OAuthError


class Consent:
    def __init__(self, scopes: tuple[str, ...]) -> None:
        self.scopes = scopes
        self.redirect_uri = ""  # with its port, once the listener is up
        self.returned_to = ""  # the path that the browser came back to
        self.address: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._query: asyncio.Future[dict[str, str]] = asyncio.get_running_loop().create_future()

    def show(self, url: str) -> None:
        """Hand the provider's consent page to the person."""
        if urlsplit(url).scheme not in ("http", "https"):
            raise OAuthError("not_configured", "the provider's consent page is not a web address")
        self.address.set_result(url)

    async def returned(self) -> dict[str, str]:
        """The query that the browser came back with. Raises unless it has a `code`."""
        query = await asyncio.shield(self._query)
        if (error := query.get("error")) == "access_denied":
            raise OAuthError("consent_denied", "the consent was refused")
        if error:
            said = code(f"{error}: {query.get('error_description', '')}".rstrip(": "))
            raise OAuthError("token_exchange_failed", f"the provider answered {said}")
        return query

    def take(self, address: str) -> None:
        """Take the address from the listener or from a paste. A wrong one ends nothing."""
        query = _query_of(address)
        if not query.keys() & {"code", "error"}:
            raise OAuthError(
                "state_mismatch",
                "that address has no code in it; give the whole address that the browser "
                f"ends up at, which starts with {self.redirect_uri}",
            )
        state = _query_of(self.address.result()).get("state") if self.address.done() else None
        is_ours = state and hmac.compare_digest(query.get("state", "").encode(), state.encode())
        # Some providers leave the state out of a refusal.
        if not (is_ours or ("state" not in query and query.get("error") == "access_denied")):
            raise OAuthError("state_mismatch", "that address belongs to another sign-in")
        if not self._query.done():
            self.returned_to = re.sub(r"\A\w+://[^/]*|\?.*", "", _cleaned(address))
            self._query.set_result(query)


def _cleaned(address: str) -> str:
    """A terminal may have broken the line, and a person may have put it in quotes."""
    return "".join(address.split()).strip("\"'<>").partition("#")[0]


def _query_of(address: str) -> dict[str, str]:
    return dict(parse_qsl(_cleaned(address).partition("?")[2]))
