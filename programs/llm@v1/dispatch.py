"""Get a reply from a tier: mend a refused request, try again, or turn to the fallback."""

from typing import TYPE_CHECKING

from . import exchange, tiers, transport
from .errors import ConfigError, ContextOverflow, IncompleteReply, LlmError
from .tiers import Object

if TYPE_CHECKING:
    from anyrt.guest.api import EffectError, now

_DOWN = ("unreachable", "timeout", "server", "rate_limit")
_PASSED_OVER_S = 300  # for how long a run asks the fallback first
_LONG_SILENCE_S = 600

_learnt: dict[tuple[str, str], Object] = {}  # by base_url and model: what its refusals taught
_down_since: dict[str, float] = {}  # by tier


def send(settings: Object, request: Object) -> Object:
    tier = settings["tier"]
    if tier in _down_since and settings["fallback"] and now() < _down_since[tier] + _PASSED_OVER_S:
        try:
            return _fall_back(settings, request, [tier])
        except (LlmError, ConfigError, EffectError):
            del _down_since[tier]
    return _send(settings, request, [])


def _send(settings: Object, request: Object, tried: list[str]) -> Object:
    tried = [*tried, settings["tier"]]
    has_fallback = settings["fallback"] not in (None, *tried)
    try:
        return _persist(settings, request, has_fallback)
    except LlmError as error:
        error.about = transport.about(settings)
        if not has_fallback or not _is_down(error):
            raise
        try:
            reply = _fall_back(settings, request, tried)
        except ContextOverflow:
            _down_since[settings["tier"]] = now()
            raise  # the caller can try again with less
        except (LlmError, ConfigError, EffectError) as second:
            why = second.advice if isinstance(second, LlmError) else str(second)
            error.note = f"The fallback, {settings['fallback']}, failed too: {why}"
            error.args = (f"{error}; the fallback {settings['fallback']} failed too: {second}",)
            raise error from None
        _down_since[settings["tier"]] = now()
        return reply


def _is_down(error: LlmError) -> bool:
    """A wrong key or model is for a person to mend, which a fallback would hide."""
    return error.kind in _DOWN or isinstance(error, IncompleteReply)


def _fall_back(settings: Object, request: Object, tried: list[str]) -> Object:
    other = tiers.settings(settings["fallback"], must_be_set=True)
    if other["tier"] in tried:
        raise ConfigError(f"llm.tier.{settings['fallback']} has no model of its own")
    try:
        return _send({**other, "standing_in": True}, request, tried)
    except ContextOverflow as error:  # the caller knows only the first tier's window
        error.window = error.window or other["traits"]["context_window"]
        raise


def _persist(settings: Object, request: Object, has_fallback: bool) -> Object:
    """Make attempts until there is a reply, or a failure that another will not fix."""
    server = settings["base_url"], settings["model"]
    waited: list[float] = []
    while True:
        current, began = {**settings, **_learnt.get(server, {})}, now()
        try:
            return exchange.attempt(current, request)
        except LlmError as error:
            from . import refusals, retries

            longest = min(settings["timeout"]["total"], _LONG_SILENCE_S)
            if error.status == 0 and now() - began >= longest:
                error.kind = "timeout"
            if remedy := refusals.remedy(error, current):
                _learnt[server] = {**_learnt.get(server, {}), **remedy}
            elif not retries.wait(error, settings["backoff"], waited, has_fallback):
                raise
