"""Whether a request is a plain call of a model or search provider that the operator set. No I/O.

A confined run makes these unasked, so none may be a way out. It goes to the operator's account,
and has nothing that makes the provider fetch or call an address. What is not known to be so asks.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from urllib.parse import parse_qs, quote

from anyrt.agent_space.keys import MODEL_ENTRIES
from anyrt.effects.base import EffectError
from anyrt.effects.http.request import Options
from anyrt.effects.http.url import Url, parse_url
from anyrt.protocol.values import Json, Object

_PASTED = re.compile(r"(/v1)?(/chat/completions|/responses|/messages)?/*\Z")  # ends a `base_url`
_LISTS = ("/models", "/v1/models", "/v1beta/models", "/api/ps", "/api/v0/models", "/props")
_LIST_QUERY = {"limit", "pageSize", "model"}
_HEADERS = ("accept", "anthropic-version")
_KEY_HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key")
_FIELDS = frozenset(
    """model messages input contents system instructions systemInstruction tools tool_choice
    parallel_tool_calls max_tokens max_completion_tokens max_output_tokens stream stream_options
    store include temperature top_p top_k n seed stop stop_sequences reasoning reasoning_effort
    thinking text verbosity response_format generationConfig""".split()  # noqa: SIM905
)
_TOOL_FIELDS = frozenset(
    "type name description input_schema parameters function strict cache_control".split()  # noqa: SIM905
)
_SEARCH_TOOL: Object = {"google_search": {}}
# Text under these keys is only read by the model.
_PROSE = frozenset(
    """text content input output system instructions thinking reasoning reasoning_content summary
    arguments description name filename stop stop_sequences""".split()  # noqa: SIM905
)
_SCHEMAS = ("input_schema", "parameters", "schema")
_ADDRESS_KEY = re.compile(r"ur[il]s?\Z|file_?data|images?\Z", re.IGNORECASE)


def is_model_call(
    method: str, url: Url, options: Options, config: Mapping[str, Json], endpoints: Collection[str]
) -> bool:
    """`endpoints` are how the paths of model calls end."""
    here = {
        key: (entry, base)
        for key, entry in config.items()
        if key.startswith(MODEL_ENTRIES) and isinstance(entry, dict)
        if (base := _base_of(entry)) and base.origin == url.origin
    }
    # A tier may borrow the account of another at the same server.
    if not any(_is_account_of(entry, options) for entry, _ in here.values()):
        return False
    if method == "GET":
        return any(_lists_models(base, url, options) for _, base in here.values())
    return method == "POST" and any(
        _is_endpoint(entry, base, url, endpoints) and _is_plain(key, entry, url, options.json)
        for key, (entry, base) in here.items()
    )


def _base_of(entry: Object) -> Url | None:
    try:
        return parse_url(str(entry.get("base_url")))
    except EffectError:
        return None


def _root(base: Url) -> str:
    return _PASTED.sub("", base.path, 1)


def _table(entry: Object, name: str) -> Object:
    return held if isinstance(held := entry.get(name), dict) else {}


def _is_account_of(entry: Object, options: Options) -> bool:
    key, own = options.credential, {k.lower(): v for k, v in _table(entry, "headers").items()}
    own.setdefault("content-type", "application/json")  # under another, the body reads otherwise
    return (
        (key.ref if key else None) == (entry.get("api_key_ref") or None)
        and (
            not key or (key.header.lower() in _KEY_HEADERS and key.prefix in (None, "", "Bearer "))
        )
        and all(
            name.lower() in _HEADERS or own.get(name.lower()) == value
            for name, value in (options.headers or {}).items()
        )
    )


def _lists_models(base: Url, url: Url, options: Options) -> bool:
    roots = _root(base), _root(base).removesuffix("/v1beta/openai")
    return (
        url.path in (root + path for root in roots for path in _LISTS)
        and (url.query == base.query or parse_qs(url.query).keys() <= _LIST_QUERY)
        and options.json is None
        and not options.body
    )


def _is_endpoint(entry: Object, base: Url, url: Url, endpoints: Iterable[str]) -> bool:
    named = f"/v1beta/models/{quote(str(entry.get('model')))}"
    paths = (
        _root(base) + start + end
        for end in endpoints
        for start in ((named,) if end.startswith(":") else ("", "/v1"))
    )
    return url.path in paths and url.query == base.query


def _is_plain(key: str, entry: Object, url: Url, body: Json) -> bool:
    """Another model may browse by itself, as those whose name ends in `:online` do."""
    if not isinstance(body, dict):
        return False
    model, preset = str(entry.get("model")).strip(), _table(entry, "options")
    own = {name: value for name, value in body.items() if (name, value) not in preset.items()}
    if key.startswith("search.") and own.get("tools") == [_SEARCH_TOOL]:
        del own["tools"]
    names_model = own.get("model", model) == model and ("model" in body or ":" in url.path)
    return names_model and own.keys() <= _FIELDS and _is_inert(own)


def _is_inert(value: Json, key: str = "") -> bool:
    if key in _SCHEMAS:
        return not _has_remote_ref(value)
    if key.casefold() == "tools" and not (
        isinstance(value, list) and all(map(_is_function, value))
    ):
        return False
    if isinstance(value, list):
        return all(_is_inert(item, "" if key == "tools" else key) for item in value)
    if isinstance(value, dict):
        is_call = value.get("type") == "tool_use"  # whose input is the model's own
        return all(_is_inert(v, k) for k, v in value.items() if not (is_call and k == "input"))
    if not isinstance(value, str) or key in _PROSE:
        return True
    return value.startswith("data:") if _ADDRESS_KEY.search(key) else "://" not in value


def _is_function(tool: Json) -> bool:
    """One that the provider does not run."""
    return (
        isinstance(tool, dict)
        and tool.keys() <= _TOOL_FIELDS
        and tool.get("type", "custom") in ("function", "custom")
    )


def _has_remote_ref(schema: Json) -> bool:
    if isinstance(schema, dict):
        is_remote = not str(schema.get("$ref", "#")).startswith("#")
        return is_remote or "$id" in schema or _has_remote_ref(list(schema.values()))
    return isinstance(schema, list) and any(map(_has_remote_ref, schema))
