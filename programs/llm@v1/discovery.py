"""Ask a server which models it has, what software it is, and what window it gives a model."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from . import transport
from .backends import BACKENDS
from .errors import IncompleteReply, LlmError
from .refusals import not_a_reply, refusal_in_reply
from .tiers import Object

_TIMEOUT_S = 20
# What servers call these in their lists. A model's trained length is not its window on a local one.
_WINDOW = (
    *("max_input_tokens", "inputTokenLimit", "context_length", "context_window"),
    *("max_context_length", "max_model_len", "max_prompt_length"),
)
_LOADED_WINDOW = ("context_length", "loaded_context_length")
_OUTPUT = ("max_tokens", "outputTokenLimit", "max_completion_tokens")


def models(settings: Object) -> list[Object]:
    return [{"id": _name(row), "context_window": _window(row)} for row in _listed(settings)]


def discover(settings: Object) -> Object:
    """A server that will not list its models, as with a restricted key, just tells nothing."""
    rows = []
    with suppress(LlmError):
        rows = _listed(settings)
    backend = settings["backend"]
    if backend == "generic" or settings["local"]:
        owners = [row.get("owned_by") for row in rows]
        known = (name for name, row in BACKENDS.items() if row.get("owned_by", "?") in owners)
        backend = next(known, backend)
    row = _row_of(settings["model"], rows)
    window = _window(row)
    if path := BACKENDS[backend].get("window_at"):
        window = loaded_window({**settings, "window_at": path}) or window
    output = _size(row, _OUTPUT) or _size(row.get("top_provider") or {}, _OUTPUT)
    return {"backend": backend, "context_window": window, "max_output": output}


def loaded_window(settings: Object) -> int | None:
    """The window that a local server has given the model, if that is loaded."""
    with suppress(LlmError):
        query = urlencode({"model": settings["model"]})  # for a llama.cpp that serves several
        told = _get(settings, f"{_root(settings)}{settings['window_at']}?{query}")
        if isinstance(told, dict) and (slot := told.get("default_generation_settings")):
            return _size(slot, ("n_ctx",))
        return _size(_row_of(settings["model"], _rows(told)), _LOADED_WINDOW)
    return None


def _listed(settings: Object) -> list[Object]:
    try:
        if "list_at" in settings:
            path, key_header = settings["list_at"]
            with suppress(LlmError):  # a gateway may pass on only the compatible API
                return _rows(_get(settings, _root(settings) + path, key_header))
        path = "/models?limit=1000" if settings["wire"] == "anthropic" else "/models"
        return _rows(_get(settings, transport.api_url(settings, path)))
    except LlmError as error:
        error.about = transport.about(settings)
        raise


def _root(settings: Object) -> str:
    """Where a server's own API starts, beside the compatible one."""
    base = transport.api_url({**settings, "query": ""}, "")
    return base.removesuffix("/v1").removesuffix("/v1beta/openai")


def _get(settings: Object, url: str, key_header: str = "") -> Any:
    response = transport.send(settings, "GET", url, key_header, timeout=_TIMEOUT_S)
    try:
        value = response.json()
    except (ValueError, RecursionError):
        raise not_a_reply(response) from None
    if isinstance(value, dict) and value.get("error"):
        raise refusal_in_reply(value)
    return value


def _rows(value: Any) -> list[Object]:
    if isinstance(value, dict):  # Together's is a bare list, and Ollama's is null when empty
        value = value.get("data", value.get("models", value)) or []
    if not isinstance(value, list):
        raise IncompleteReply("what came is not a list of models", "address")
    return [row for row in value if isinstance(row, dict) and _name(row)]


def _name(row: Object) -> str:
    return str(row.get("id") or str(row.get("name") or "").removeprefix("models/"))


def _row_of(model: str, rows: list[Object]) -> Object:
    spellings = (model, f"{model}:latest", f"models/{model}", model.removeprefix("models/"))
    fitting = (r for r in rows if _name(r) in spellings or model in (r.get("aliases") or ()))
    return next(fitting, {})


def _window(row: Object) -> int | None:
    return _size(row, _WINDOW) or _size(row.get("meta") or {}, ("n_ctx",))


def _size(row: Object, fields: tuple[str, ...]) -> int | None:
    sizes = (row.get(field) for field in fields)
    return next((size for size in sizes if type(size) is int and size > 0), None)
