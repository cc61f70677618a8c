"""One attempt: write the request in a tier's wire format, post it, and read the reply."""

import json
import re
from typing import TYPE_CHECKING, Any, Protocol

from . import messages as turns
from . import transport
from .errors import ContextOverflow, IncompleteReply
from .sizes import tokens
from .tiers import Object, resolve

if TYPE_CHECKING:
    from anyrt.guest.api import Response

    class Wire(Protocol):
        """What the module of a wire format has."""

        PATH: str

        def request(
            self, settings: Object, messages: list[Object], system: str, tools: list[Object]
        ) -> Object: ...

        def reply(self, events: list[Object], ended: bool) -> Object:
            """{parts, cut, withheld, usage, model}, or {error}. `args` may still be JSON text.

            Raises EOFError if the reply is not all there, and ValueError if the model failed.
            """


WITHHELD = "[The model's provider stopped this answer.]"  # ends a reply that a filter stopped


def attempt(settings: Object, request: Object) -> Object:
    """The reply to {messages, system, tools, max_tokens}, in the form that `chat` gives."""
    settings = {**settings, "max_tokens": _output_limit(settings, request["max_tokens"])}
    settings["wire"] = _wire_for(settings, request["tools"])
    messages, system, tools = _fitted(settings, request)
    if settings.get("cuts_silently"):
        _check_fit(settings, tokens(system) + tokens(messages) + tokens(json.dumps(tools)))
    wire, limits = _wire(settings["wire"]), settings["timeout"]
    how = (
        {"stream": True, "timeout": limits} if settings["stream"] else {"timeout": limits["total"]}
    )
    body = wire.request(settings, messages, system, tools)
    url = transport.api_url(settings, wire.PATH)
    reply = _read(wire, transport.send(settings, "POST", url, json=body, **how))
    counted = reply["usage"]["in"] + reply["usage"]["cacheRead"]
    if settings.get("cuts_silently"):
        _check_fit(settings, counted)
    elif reply.get("fingerprint") == "fp_ollama" and settings["backend"] == "generic":
        _check_fit(resolve(settings["tier"], {**settings["row"], "backend": "ollama"}), counted)
    # Ollama calls a response completed that its limit has cut.
    cut = reply["cut"] or reply["usage"]["out"] == body.get("max_output_tokens")
    parts = _parts(settings, request, reply)
    calls = [part for part in parts if part["type"] == "tool_call"]
    turns.complete_calls(calls, turns.calls_in(request["messages"]))
    return {
        "parts": parts,
        "stop": "length" if cut else "tool" if calls else "done",
        "usage": reply["usage"],
        "model": reply["model"] or settings["model"],
        "backend": settings["backend"],
        **({"local": True} if settings["local"] else {}),
    }


def _output_limit(settings: Object, asked: int | None) -> int:
    """A caller may exceed a profile's guess at the limit, but not a limit that is known."""
    usual: int = settings["traits"]["max_output"]
    sizes = {*settings["own_traits"], *settings} & {"context_window", "max_output"}
    limit = min(asked or usual, usual) if sizes or settings.get("standing_in") else asked or usual
    return min(limit, int(settings.get("most_output", limit)))


def _wire_for(settings: Object, tools: list[Object]) -> str:
    def is_among(models: str) -> bool:
        return models in settings and bool(re.search(settings[models], settings["model"].lower()))

    reasons = settings["options"].get("reasoning_effort") != "none"
    needed = settings["wire"] == "chat" and (
        is_among("responses_only") or (tools and reasons and is_among("responses_for_tools"))
    )
    return "responses" if needed else str(settings["wire"])


def _wire(name: str) -> "Wire":
    """A run seldom needs two, so only that one is imported."""
    if name == "anthropic":
        from . import anthropic

        return anthropic
    if name == "responses":
        from . import responses

        return responses
    from . import openai

    return openai


def _origin(settings: Object) -> str:
    return f"{settings['model']} at {settings['base_url']}"


def _fitted(settings: Object, request: Object) -> tuple[list[Object], str, list[Object]]:
    """The messages, system prompt and tools, as this tier's server takes them."""
    system, tools, traits = request["system"], request["tools"], settings["traits"]
    # State of no known origin is the caller's own, and meant for the tier that it named.
    origins = (_origin(settings),) if settings.get("standing_in") else (_origin(settings), None)
    kept = () if settings.get("refuses_state") else origins
    messages = turns.without_foreign_state(request["messages"], kept)
    # Providers refuse tool traffic in a request that offers no tools, so it goes as text too.
    in_text = tools if traits["tool_mode"] != "native" else []
    if in_text or (not tools and turns.calls_in(messages)):
        from . import text_tools

        messages, system = text_tools.flatten(messages, system, in_text, traits["tool_mode"])
        tools = []
    if system and traits["instructions_at"] == "last_user":
        messages, system = turns.instructed(messages, system), ""
    if "call_id" in settings:
        messages = turns.with_ids_like(messages, settings["call_id"])
    return messages, system, tools


def _check_fit(settings: Object, size: int) -> None:
    """Refuse a prompt of `size` tokens if the server cuts it without a word.

    It counts a prompt that it has cut as exactly its window, which may not be the tier's.
    """
    window = settings["traits"]["context_window"]
    if size >= window or (size and size % 1024 == 0):
        from . import discovery

        window = discovery.loaded_window(settings) or window
    if size >= window:
        error = ContextOverflow(400, f"{size} tokens or more do not fit in {window}", window)
        error.args = (f"the server would cut the prompt: {error.body}",)
        raise error


def _read(wire: "Wire", response: "Response") -> Object:
    text = response.text
    try:
        events, ended = transport.events(text)
        if not events and text.strip() and not text.lstrip().startswith((":", "event:", "data:")):
            from .refusals import not_a_reply

            raise not_a_reply(response)
        failed = next((event for event in events if _is_error(event)), None)
        reply = {"error": failed} if failed else wire.reply(events, ended)
    except EOFError:
        raise IncompleteReply(f"it ends too soon, with: {text[-200:].strip()}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise IncompleteReply(f"{error!r} in {text[:200]}") from None
    if "error" in reply:
        from .refusals import refusal_in_reply

        raise refusal_in_reply(reply["error"])
    return reply


def _is_error(event: Any) -> bool:
    event = event[0] if isinstance(event, list) else event  # Gemini puts its error in a list
    # MiniMax has `base_resp` and Z.ai has `success` for this.
    failed = (event.get("base_resp") or {}).get("status_code") or event.get("success") is False
    return bool(failed or event.get("error")) or "error" in (event.get("type"), event.get("object"))


def _parts(settings: Object, request: Object, reply: Object) -> list[Object]:
    parts: list[Object] = reply["parts"]
    if reply["withheld"]:  # its calls may be half written
        said = [{"type": "text", "text": part["text"]} for part in parts if part["type"] == "text"]
        return [*said, {"type": "text", "text": WITHHELD}]
    for part in parts:
        if "provider_state" in part:
            part["provider_state"]["from"] = _origin(settings)
    tools, mode = request["tools"], settings["traits"]["tool_mode"]
    if tools and mode != "native":
        from . import text_tools

        parts = text_tools.extract(parts, tools, mode)
    names = {tool["name"] for tool in tools or turns.calls_in(request["messages"])}
    for call in turns.calls_in([{"parts": parts}]):  # a server may leave its markup in a name
        bare = call["name"].partition("<|")[0].strip().removeprefix("functions.")
        if call["name"] not in names and bare in names:
            call["name"] = bare
    # A model that says nothing may have written its call before it closed its thinking.
    is_silent = all(part["type"] == "thinking" for part in parts) and not reply["cut"]
    kind = "thinking" if is_silent else "text"
    text = "".join(part["text"] for part in parts if part["type"] == kind)
    suspect = names and any(sign in text for sign in (*names, "<tool_call>"))
    if suspect and not turns.calls_in([{"parts": parts}]):
        from .stray_calls import recover

        if is_silent:
            parts += turns.calls_in([{"parts": recover([{"type": "text", "text": text}], names)}])
        else:
            parts = recover(parts, names)
        if not tools:  # it imitated the earlier calls, which it was shown as text
            parts = [part for part in parts if part["type"] != "tool_call"]
    return parts
