"""Hand a self-contained task to a helper that has its own context.

The helper has your tools and shares your cell variables, but sees neither the
chat nor memory, and posts nothing. Put all it needs into the task, and say
what its report should hold. Use it when the steps would crowd your context."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import check_keys, effect, span, use

__any_tool__ = True

Object = dict[str, Any]

_OPTIONS = ("maxTurns", "maxTokensTotal", "tier", "agentName", "chatId")
_INHERITED = ("codeSpace", "overlays", "tier", "maxCostUsd")
_DEEPEST = 3  # loops in progress, the conversation included


@span(kind="mutator", label="Delegating: {task}")
def delegate(space: Any, task: str, opts: Object | None = None) -> Object:
    """delegate(baoSpaceConfig, task) waits for the end: {report, stop, turns, tokens}.

    `space` becomes the helper's own, whose skills and tools it gets.
    opts: maxTurns (30), maxTokensTotal, tier, agentName ("bao-sub"), chatId.
    stop is "done", "wrapup" (a ceiling cut it short) or "error" (nothing was run).
    """
    opts = {name: value for name, value in (opts or {}).items() if value is not None}
    check_keys(opts, _OPTIONS, "the options")
    loop = use("toolcaller@v1")
    parents = loop.enclosing()
    if not isinstance(task, str) or not task.strip():
        return _refusal("the task is blank")
    if len(parents) >= _DEEPEST:
        return _refusal("helpers are nested too deeply; do this task yourself")

    c = use("any@v1")
    space_id = c.get_space(space)["id"]
    args = {name: parents[-1][name] for name in _INHERITED} if parents else _overlays()
    args.update({"maxTurns": 30, "agentName": "bao-sub", **opts})
    chats = {parent["space"]: parent["chatId"] for parent in parents}
    chat_id = args.get("chatId") or chats.get(space_id) or c.general_chat(space_id)
    result = loop.main(
        {**args, "space": space_id, "chatId": chat_id, "userText": task, "quiet": True}
    )
    return {"report": result["replies"][-1], **{k: result[k] for k in ("stop", "turns", "tokens")}}


def _overlays() -> Object:
    aliases = dict(effect("runtime.get", {"key": "overlays.aliases"})["value"])
    return {"codeSpace": aliases.pop("agent", None), "overlays": aliases}


def _refusal(reason: str) -> Object:
    return {"report": reason, "stop": "error", "turns": 0, "tokens": 0}
