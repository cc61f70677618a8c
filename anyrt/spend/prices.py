"""What a model call costs, by the table bundled with genai-prices. No I/O. Slow to import."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import NamedTuple

from genai_prices import Usage, calc_price, extract_usage
from genai_prices.types import ModelPrice

from anyrt.settings.model import Price
from anyrt.spend.replies import ModelReply
from anyrt.spend.requests import ModelRequest
from anyrt.traces.records import Charge, Tokens

UNKNOWN_PRICE = Price(input=10, output=50, cache_read=1, cache_write=12.5)
UNKNOWN_TOOL_USD = 0.035  # for each search or other call of a provider's own tool
UNSEEN_OUTPUT = 4096  # tokens; what a call is taken to have written if none of it was seen
MOST_SEARCHES = 10  # that a call is expected to make

_FREE = Price(input=0, output=0, search=0)
_LARGEST_COUNT = 10**8  # a reply that reports more is not believed
# These run only at their makers, so a private server that has one is a gateway to a paid API.
_HOSTED_ONLY = re.compile(r"claude|gemini|grok|gpt-\d|(^|/)o\d", re.IGNORECASE)
_PRICED_BY_PROMPT = re.compile(r"gemini-[12]")  # however many searches the prompt leads to
# By a field that only its usage has: the provider that a wire format comes from, and its name.
_FORMATS = {
    "promptTokenCount": ("google", "default"),
    "completion_tokens": ("openai", "chat"),
    "prompt_tokens": ("openai", "embeddings"),
    "input_tokens_details": ("openai", "responses"),
    "input_tokens": ("anthropic", "default"),
    "inputTokens": ("aws", "default"),
}


class Quote(NamedTuple):
    """What is known of a call's cost before it is made."""

    unanswered: Charge  # if no reply is read
    most_usd: float


class _Rate(NamedTuple):
    price: ModelPrice
    is_known: bool = True
    tool_usd: float | None = None  # for a call of a tool that `price` lacks


class Prices:
    """`stated` are the operator's own, by a model's name or a pattern of names."""

    def __init__(self, stated: Mapping[str, Price]) -> None:
        self._stated = {name.lower(): price for name, price in stated.items()}

    def quote(self, request: ModelRequest) -> Quote:
        rate = self._rate(request, ModelReply())
        searches = Counter(web_searches=int(request.may_search))
        likely = _usage(request.tokens_in, min(request.max_tokens_out, UNSEEN_OUTPUT))
        most = _usage(2 * request.tokens_in, request.max_tokens_out)
        many = Counter(web_searches=MOST_SEARCHES * request.may_search)
        unanswered = _charge(request.model, rate, likely, searches, is_guess=True)
        return Quote(unanswered, _charge(request.model, rate, most, many, is_guess=True).usd)

    def charge(self, request: ModelRequest, reply: ModelReply) -> Charge:
        model, tool_calls = reply.model or request.model, reply.tool_calls.copy()
        usage = _reported(request, reply)
        if is_guess := usage is None or not reply.is_final:
            usage = usage or _usage(request.tokens_in, 0)
            usage.output_tokens = reply.tokens_out or min(request.max_tokens_out, UNSEEN_OUTPUT)
        assert usage
        if "web_searches" in tool_calls and _PRICED_BY_PROMPT.search(model):
            tool_calls["web_searches"] = 1
        if request.may_search and "completion_tokens" in reply.usage:  # this wire does not say
            tool_calls["web_searches"] = 1
        tool_calls["web_searches"] += int(usage.web_searches)
        charge = _charge(model, self._rate(request, reply), usage, tool_calls, is_guess=is_guess)
        billed = reply.usage.get("cost")
        if request.url.host == "openrouter.ai" and isinstance(billed, float) and billed > 0:
            return Charge(model=model, tokens=charge.tokens, usd=billed)
        return charge

    def _rate(self, request: ModelRequest, reply: ModelReply) -> _Rate:
        models = [name.lower() for name in (reply.model, request.model) if name]
        for model in models or [""]:
            patterns = (pattern for pattern in self._stated if fnmatchcase(model, pattern))
            if (name := model if model in self._stated else next(patterns, None)) is not None:
                return _stated(self._stated[name])
        for model in models:
            may_be_paid = not request.is_private or request.has_key or _HOSTED_ONLY.search(model)
            if may_be_paid and (price := _listed(model, request, reply.service_tier)):
                return _Rate(price)
        return _stated(_FREE if request.is_private else UNKNOWN_PRICE, is_known=request.is_private)


def _listed(model: str, request: ModelRequest, service_tier: str) -> ModelPrice | None:
    """The price at the request's server if the table has that, and else at the model's maker."""
    context = {"service_tier": service_tier} if service_tier else None
    for name, url in ((model, _api_url(request)), (model.rpartition("/")[2], None)):
        with suppress(LookupError, ValueError):
            return calc_price(
                Usage(), name, provider_api_url=url, price_context=context
            ).model_price
    return None


def _api_url(request: ModelRequest) -> str:
    return f"{request.url.scheme}://{request.url.authority}{request.url.path[:200]}"


def _stated(price: Price, *, is_known: bool = True) -> _Rate:
    per_million = {
        "input_mtok": price.input,
        "output_mtok": price.output,
        "cache_read_mtok": price.cache_read,
        "cache_write_mtok": price.cache_write,
    }
    given = {unit: Decimal(str(usd)) for unit, usd in per_million.items() if usd is not None}
    return _Rate(ModelPrice(**given), is_known, price.search)


def _reported(request: ModelRequest, reply: ModelReply) -> Usage | None:
    """As the price table reads the usage of this server, or else that of the wire format."""
    if (known_by := next((name for name in _FORMATS if name in reply.usage), None)) is None:
        return None
    maker, flavor = _FORMATS[known_by]
    # With no model in it, since the library refuses the reply of one that it does not know.
    data = {"usage": reply.usage, "usageMetadata": reply.usage}
    usage = None
    if flavor != "default":  # whose meaning differs from one provider to the next
        with suppress(LookupError, ValueError):
            usage = extract_usage(data, provider_api_url=_api_url(request), api_flavor=flavor).usage
    try:
        usage = usage or extract_usage(data, provider_id=maker, api_flavor=flavor).usage
        # Some servers count the model's thinking only in the total.
        if isinstance(total := reply.usage.get("total_tokens"), int):
            usage.output_tokens = max(usage.output_tokens, total - int(usage.input_tokens))
        largest = max(usage.input_tokens, usage.output_tokens, usage.web_searches)
        return usage if largest <= _LARGEST_COUNT else None
    except (LookupError, ValueError):
        return None


def _usage(tokens_in: int, tokens_out: int) -> Usage:
    return Usage(input_tokens=tokens_in, output_tokens=tokens_out)


def _charge(
    model: str, rate: _Rate, usage: Usage, tool_calls: Counter[str], *, is_guess: bool
) -> Charge:
    unpriced = 0
    for unit, count in tool_calls.items():
        if getattr(rate.price, f"{unit}_kcount", None) is None:
            unpriced += count
        else:
            setattr(usage, unit, count)
    tokens_in, tokens_out = int(usage.input_tokens), int(usage.output_tokens)
    try:
        read, written = int(usage.cache_read_tokens), int(usage.cache_write_tokens)
        tokens = Tokens(max(0, tokens_in - read - written), tokens_out, read, written)
        usd = float(rate.price.calc_price(usage)["total_price"])
    except ValueError:  # its parts add up to more than its totals
        tokens, is_guess = Tokens(tokens_in, tokens_out), True
        usd = float(rate.price.calc_price(_usage(tokens_in, tokens_out))["total_price"])
    usd += unpriced * (UNKNOWN_TOOL_USD if rate.tool_usd is None else rate.tool_usd)
    is_guess = is_guess or not rate.is_known or (unpriced > 0 and rate.tool_usd is None)
    return Charge(
        model=model or None, tokens=tokens, usd=round(usd, 10), estimated=is_guess and usd > 0
    )
