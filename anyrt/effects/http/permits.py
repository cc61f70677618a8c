"""What a confined run's request needs, and which of its redirects are followed unasked."""

from contextlib import closing
from dataclasses import replace
from functools import partial

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.places import Place
from anyrt.agent_space.space import AgentSpace
from anyrt.effects.base import Scope
from anyrt.effects.http.addresses import Reach
from anyrt.effects.http.links import Links
from anyrt.effects.http.methods import GETS, QUERY_BYTES, SAFE, only_reads
from anyrt.effects.http.model_calls import is_model_call
from anyrt.effects.http.models import endpoints_of
from anyrt.effects.http.preview import preview
from anyrt.effects.http.request import Options, Request, encode_body
from anyrt.effects.http.url import Url
from anyrt.permissions.grants import Grants
from anyrt.permissions.needs import Need
from anyrt.permissions.rules import HostRule
from anyrt.permissions.standing import standing_of
from anyrt.protocol.wire import WireError
from anyrt.traces.blobs import Blobs


def rule_for(method: str, url: Url, headers: dict[str, str], body_start: bytes) -> HostRule:
    reads = only_reads(method, headers, body_start)
    return HostRule.for_request("read" if reads else "write", url.scheme, url.host, url.own_port)


def need_for(rule: HostRule, shown: str = "") -> Need:
    verb = "read from" if rule.action == "read" else "send data to"
    return Need(what=f"{verb} {rule.host}", shown=shown, rules=(rule,))


class WebPermits:
    def __init__(
        self, grants: Grants, reach: Reach, agent: AgentSpace | None, config: AgentConfig
    ) -> None:
        self._grants, self._reach, self._agent, self._config = grants, reach, agent, config
        self._links = Links(agent) if agent else None

    async def is_model_call(self, method: str, url: Url, options: Options) -> bool:
        config = await self._config.all()
        return is_model_call(method, url, options, config, endpoints_of(self._agent))

    async def need(
        self, method: str, url: Url, options: Options, place: Place | None, scope: Scope
    ) -> Need:
        shown = await preview(method, url, options, place, scope.blobs)
        need = need_for(await _first_rule(method, url, options, scope.blobs), shown)
        return replace(need, unless=partial(self._is_persons, method, url, options, scope))

    async def may_follow(
        self, method: str, url: Url, options: Options, scope: Scope, hop: Request
    ) -> bool:
        """Whether the request that was allowed, or a grant, covers this redirect of it."""
        rule = rule_for(hop.method, hop.url, hop.headers, hop.body.read(QUERY_BYTES))
        first = await _first_rule(method, url, options, scope.blobs)
        if self._grants.asks_nothing or first.covers(rule):
            return True
        # A link that leads from the internet to a private address is not what the person sent.
        is_inside = (url.host, url.port) in self._reach.allowed
        goes_inside = self._reach.may_be_private(hop.url.port) and not is_inside
        try:
            if not goes_inside and await self._is_persons(method, url, options, scope):
                return True
            return (await standing_of(self._grants, scope)).meets(need_for(rule))
        except WireError:
            return False

    async def _is_persons(self, method: str, url: Url, options: Options, scope: Scope) -> bool:
        """Whether it fetches a link that the person sent, and adds nothing to it."""
        if method not in GETS or _has_body(options) or options.headers or options.credential:
            return False
        return bool(self._links and await self._links.has(url, scope))


def _has_body(options: Options) -> bool:
    return options.json is not None or bool(options.body)


async def _first_rule(method: str, url: Url, options: Options, blobs: Blobs) -> HostRule:
    headers = {name.lower(): value for name, value in (options.headers or {}).items()}
    given = {name: str(value) for name, value in headers.items() if value is not None}
    if method in GETS or method not in SAFE or options.json is not None:
        return rule_for(method, url, given, b"{" if _has_body(options) else b"")
    body, content_type = await encode_body(options, blobs)
    with closing(body):
        if content_type and "content-type" not in headers:
            given["content-type"] = content_type
        return rule_for(method, url, given, body.read(QUERY_BYTES))
