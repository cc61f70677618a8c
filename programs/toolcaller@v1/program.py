"""The conversation loop: answer one message by calling a model and running its cells.

Unless `quiet`, a run that returns has posted exactly one `done: true` message, last. A run that
raises has posted one only if it could explain a model's failure; the rest is left to the host.
"""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from . import prompt
from .chat import Chat
from .window import Object, Window

if TYPE_CHECKING:
    from anyrt.guest.api import EffectError, check_keys, effect, now, subcell, use, values

_REQUIRED = ("space", "chatId", "userText")
_DEFAULTS: Object = {
    "agentName": "bao",
    "traceRef": "",
    "userName": "",
    "overlays": {},
    "tier": "codegen",
    "maxTurns": 300,
    "maxTokensTotal": 1_000_000,
    "maxCostUsd": None,
    "bootTokens": 40_000,
    "quiet": False,
    "uiContext": {},
}
RUN_CELL = {
    "name": "run_cell",
    "description": "Run Python. Variables last until you give your final answer. "
    "You get what it prints, the value of its last expression, and any error.",
    "input_schema": {
        "type": "object",
        "properties": {"code": {"type": "string"}},
        "required": ["code"],
    },
}
_WRAP_UP = (
    "[Stop now: {}. Call no more tools. "
    "Tell the user briefly what is finished and what is still open.]"
)
_CUT_OFF = "[Cut off here: the reply reached the model's output limit.]"
# A cell whose value is a function that sets these variables of all cells.
_BINDER = """
def _bind(*given):
    global baoSpaceConfig, currentUserSpace, help
    baoSpaceConfig, currentUserSpace, help = given

_bind
"""
_RECALL_TOKENS = 1500
_FULL_WINDOW = 0.85
_OVERFLOW_RETRIES = 3
# Each prompt is traced twice, as a span and as a request, and the host ends a run at 256 MiB.
_TRACED_TOKENS = 20_000_000

_loops: list["_Loop"] = []  # those in progress. A subagent shares its parent's cell variables.
_prompt_sizes: list[int] = []  # of every loop in this run
_call_ids: set[str] = set()  # likewise, since a cell's values are kept under its id


def main(args: Object) -> Object:
    """Answer {space, chatId, userText}: {stop, turns, tokens, replies, injected, logError?}."""
    loop = _Loop(_options(args))
    _loops.append(loop)
    try:
        stop = loop.run()
    except Exception as error:
        loop.explain(error)
        loop.log("error", f"[The run failed: {type(error).__name__}: {str(error)[:500]}]")
        raise
    finally:
        _loops.pop()
        if _loops:  # the parent's cells go on
            _loops[-1].bind_cell_variables()
    log_error = loop.log(stop)
    return {
        "stop": stop,
        "turns": loop.turns,
        "tokens": loop.tokens(),
        "replies": loop.replies,
        "injected": len(loop.recalled),
        **({"logError": log_error} if log_error else {}),
    }


def enclosing() -> list[Object]:
    """The options of the loops in progress in this run, outermost first."""
    return [loop.options for loop in _loops]


def _options(args: Object) -> Object:
    check_keys(args, (*_REQUIRED, "codeSpace", *_DEFAULTS, "event"), "the arguments")
    options = {**_DEFAULTS, "codeSpace": args.get("space")}
    options.update({name: value for name, value in args.items() if value is not None})
    for name in (*_REQUIRED, "codeSpace", "agentName", "userName", "traceRef"):
        if not isinstance(options.get(name), str):
            raise ValueError(f"{name} must be a string")
    for name in ("overlays", "uiContext"):
        if not isinstance(options[name], dict):
            raise ValueError(f"{name} must be an object")
    for name in ("maxTurns", "maxTokensTotal", "maxCostUsd", "bootTokens"):
        value = options[name]
        if value is not None and (type(value) not in (int, float) or value < 0):
            raise ValueError(f"{name} must be a number, 0 or more")
    return options


class _Loop:
    window: Window  # set by `_open`

    def __init__(self, options: Object) -> None:
        self.options = options
        self.quiet = bool(options["quiet"])
        self.c = use("any@v1")
        self.llm = use("llm@v1")
        self.chat = Chat(self.c, options)
        self.started_at = now()
        self.view: Object | None = None
        self.interrupted = False
        self.profile: Object = {}
        self.fingerprints: Object = {}
        self.asked = [options["userText"]]
        self.replies: list[str] = []
        self.thoughts: list[str] = []
        self.mutations: list[str] = []
        self.recalled: list[Any] = []
        self.usage = {"in": 0, "out": 0, "cacheRead": 0, "cacheWrite": 0}
        self.turns = self.cells = self.malformed = self.prompt_tokens = 0
        self.spent_usd: float | None = None

    def run(self) -> str:
        self._open()
        # In this order: a message that is left in the mailbox gets a run of its own.
        while not (reason := self._limit_reached() or self._read_mailbox()):
            reply = self._ask([RUN_CELL])
            if reply["stop"] == "done":
                self._say(self.llm.text_of(reply) or "(No reply.)", done=True)
                return "done"
            if text := self._text(reply):
                self._say(text, done=False)
            if reply["stop"] == "length":
                reason = "the reply reached the model's output limit"
                break
            self.window.add_results([self._call(call) for call in self.window.unanswered()])
            self._follow_tier()
        self._say(self._wrap_up(reason), done=True)
        return "wrapup"

    def tokens(self) -> int:
        return self.usage["in"] + self.usage["out"]

    def explain(self, error: Exception) -> None:
        """Tell the chat why the model failed, and what to do about it."""
        with suppress(Exception):  # the host still closes the conversation
            if self.quiet or not (sentence := self.llm.explain(error)):
                return
            if getattr(error, "kind", "") == "key" and self._has_key():
                return  # the host asks for another, which says it all
            self.chat.post(sentence, done=True, turn=self.turns + 1, outcome="error")

    def _has_key(self) -> bool:
        tier = self.profile.get("tier", self.options["tier"])
        return bool(effect("config.get", {"key": f"llm.tier.{tier}"})["value"].get("api_key_ref"))

    def log(self, stop: str, *notes: str) -> str | None:
        """Write the turn to history; give the error instead of raising it."""
        if self.quiet:
            return None
        options, usage = self.options, self.usage
        counts = {"inTokens": usage["in"], "outTokens": usage["out"], "cells": self.cells}
        counts.update(cacheRead=usage["cacheRead"], cacheWrite=usage["cacheWrite"])
        try:
            history = use("history@v1")
            turn = history.build_turn(
                user_text="\n\n".join(self.asked),
                outcome={"replies": [*self.replies, *notes], "stop": stop},
                think="\n\n".join(self.thoughts)[-4000:],
                effects=self.mutations[:50],
                message_ids=self.chat.posted,
                trace_ref=options["traceRef"],
                user_name=options["userName"],
                from_agent=options["agentName"],
                llm={**counts, **self.fingerprints, "startedAt": self.started_at},
            )
            history.log_turn(self.c, options["space"], options["chatId"], turn)
            use("origins@v1").ledger(self.c).catch_up()  # before a use hides when an edit was made
            if self.recalled:
                log_roi = use("autorecall@v1").log_roi
                log_roi(self.c, options["space"], self.recalled, self.replies, now())
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        return None

    def _open(self) -> None:
        options = self.options
        space, text = options["space"], options["userText"]
        if not self.quiet:
            # If this fails, answer anyway: the next run tries again.
            with suppress(self.c.AnyError, EffectError):
                self.chat.log_unprompted()
        self.profile = self.llm.profile(options["tier"])
        traits = self.profile["traits"]
        system, self.fingerprints = prompt.build(self.c, options, traits)
        past: Object = {"messages": [], "minSeq": None}
        budget = int(min(options["bootTokens"], traits["context_window"] // 4))
        if budget and not self.quiet:
            past = use("history@v1").window(self.c, space, options["chatId"], budget)
        self.window = Window(self.llm, system, past["messages"], _call_ids)
        self._add_user_message(text, options["uiContext"])
        if not self.quiet:
            policy = {"token_budget": min(_RECALL_TOKENS, traits["context_window"] // 12)}
            here = {"spaceId": space, "chatId": options["chatId"]}
            plan = use("autorecall@v1").plan(self.c, here, text, past["minSeq"], policy)
            self.recalled = plan["injected"]
            if plan["messages"]:
                call, answer = plan["messages"]
                self.window.add(call)
                self.window.add_results([(part["content"], False) for part in answer["parts"]])

    def _add_user_message(self, text: str, context: Object | None) -> None:
        self.view = self.chat.view(context)
        self.bind_cell_variables()
        self.window.add_text(f"{text}{self.chat.file_notes(text)}\n\n{self.chat.suffix(self.view)}")

    def bind_cell_variables(self) -> None:
        config = {"spaceId": self.options["space"], "chatId": self.options["chatId"]}
        subcell(_BINDER, "context")
        values.get("context")(config, self.view and dict(self.view), self.help)

    def help(self, topic: object = None) -> None:
        """Explain a tool, a function or a skill, given itself or its name; or list them all."""
        from . import manual

        manual.show(topic, self.options)

    def _read_mailbox(self) -> str | None:
        """Take in what arrived meanwhile; give a reason to stop if the run was interrupted."""
        outermost = _loops[0]
        if not (outermost.quiet or outermost.interrupted):
            # A subagent obeys an interrupt, but leaves the messages to the conversation.
            for item in effect("mailbox.drain", {"kind": "break"} if self.quiet else {})["items"]:
                if item["kind"] == "break":
                    outermost.interrupted = True
                else:
                    self.asked.append(item["text"])
                    self._add_user_message(item["text"], item.get("context"))
        return "the user asked to stop" if outermost.interrupted else None

    def _limit_reached(self) -> str | None:
        if self.turns >= self.options["maxTurns"]:
            return "the limit on model calls was reached"
        if self._out_of_money():
            return "the cost limit was reached"
        if sum(_prompt_sizes) >= _TRACED_TOKENS:
            return "the run has grown too long to record"
        if not self.turns:
            return None
        if self.tokens() >= self.options["maxTokensTotal"]:
            return "the token limit was reached"
        if self.malformed > self.profile["traits"]["malformed_retries"]:
            return "too many tool calls could not be read"
        full = _FULL_WINDOW * self.profile["traits"]["context_window"]
        if self.prompt_tokens >= full and self.prompt_tokens - self.window.history_tokens() >= full:
            return "the context window is nearly full"
        return None

    def _follow_tier(self) -> None:
        """A cell may have changed the tier's model, and with it the window."""
        profile = self.llm.profile(self.options["tier"])
        if profile != self.profile:
            self.profile = profile
            self.window.forget_thinking()

    def _out_of_money(self) -> bool:
        state = effect("cost.state")
        limits = [n for n in (state["limitUsd"], self.options["maxCostUsd"]) if n is not None]
        spent = state["costUsd"] or 0.0
        step = 0.0 if self.spent_usd is None else spent - self.spent_usd
        self.spent_usd = spent
        # One more step like the last must leave enough to pay for the wrap-up.
        return any(spent + 2 * step >= limit for limit in limits)

    def _ask(self, tools: list[Object] | None) -> Object:
        retries = _OVERFLOW_RETRIES
        while True:
            system, messages, max_tokens = self.window.request(self.profile["traits"])
            try:
                reply: Object = self.llm.chat(
                    messages, system, self.options["tier"], tools, max_tokens
                )
                break
            except self.llm.ContextOverflow as overflow:
                if not retries:
                    raise
                retries -= 1
                self.window.overflowed(self.profile["traits"], overflow.window)
        usage = reply["usage"]
        self.turns += 1
        self.usage = {key: total + usage[key] for key, total in self.usage.items()}
        self.prompt_tokens = usage["in"] + usage["cacheRead"] + usage["cacheWrite"]
        self.thoughts += [
            p["text"] for p in reply["parts"] if p["type"] == "thinking" and p["text"]
        ]
        _prompt_sizes.append(self.window.measured(self.prompt_tokens))
        self.window.add({"role": "assistant", "parts": reply["parts"]})
        return reply

    def _call(self, call: Object) -> tuple[str, bool]:
        """The text of a call's result, and whether it is an error."""
        code = call["args"].get("code")
        if call.get("error") or call["name"] != "run_cell" or not isinstance(code, str):
            self.malformed += 1
            fault = call.get("error") or 'the only tool is run_cell, and it takes {"code": "..."}'
            return f"Not run: {fault}", True
        from . import cell

        self.cells += 1
        ran = cell.run(call["id"], code, self.options, self.window.capacity(self.profile["traits"]))
        self.mutations += ran["mutations"]
        return ran["digest"], not ran["ok"]

    def _wrap_up(self, reason: str) -> str:
        # The tools stay on offer at first, since removing them would miss the prompt cache.
        for tools in ([RUN_CELL], None):
            cost = effect("cost.state")
            if cost["limitUsd"] is not None and (cost["costUsd"] or 0) >= cost["limitUsd"]:
                break  # the host would end the run at the next model call
            self.window.add_results([(f"Not run: {reason}.", True)] * len(self.window.unanswered()))
            self.window.add_text(_WRAP_UP.format(reason))
            if text := self._text(self._ask(tools)):
                return text
        return f"I stopped because {reason}."

    def _text(self, reply: Object) -> str:
        """What the model said, marked if it did not get to finish."""
        text: str = self.llm.text_of(reply)
        return f"{text}\n\n{_CUT_OFF}" if text and reply["stop"] == "length" else text

    def _say(self, text: str, *, done: bool) -> None:
        if not self.quiet:
            self.chat.post(text, done=done, turn=self.turns)
        self.replies.append(text)
