"""The messages of one conversation, kept well paired and inside the model's window.

Whatever is cut stays cut, so that later requests share a prefix for the provider to cache.
"""

from typing import Any

Object = dict[str, Any]

_REPLY_SHARE = 0.1  # of the window
_LEAST_REPLY = 800  # tokens, enough for a cell that saves a program
_REFILL_SHARE = 0.75  # of the room: cutting well below it spares a cut on every call
_SYSTEM_SHARE = 0.5
_FIXED_TOKENS = 150  # the tool's definition
_LEAST_CHARS = 400


class Window:
    def __init__(self, llm: Any, system: str, history: list[Object], call_ids: set[str]) -> None:
        """`llm` counts and clips text. `call_ids` are those already taken, and is added to."""
        self._llm = llm
        self._system = system
        self._history = list(history)
        self._current: list[Object] = []
        self._call_ids = call_ids
        self._estimate = 0  # of the last request
        self._excess = 0  # what the provider counted beyond that
        self._cap: int | None = None  # set once the provider has refused a prompt as too long

    def add(self, message: Object) -> None:
        """Append a message, renaming any call whose id is taken: some servers repeat them."""
        for part in message["parts"]:
            if part["type"] == "tool_call":
                number = len(self._call_ids)
                while part["id"] in self._call_ids:
                    part["id"], number = f"c{number:08d}", number + 1
                self._call_ids.add(part["id"])
        self._current.append(message)

    def add_text(self, text: str) -> None:
        self.add({"role": "user", "parts": [{"type": "text", "text": text}]})

    def unanswered(self) -> list[Object]:
        return _calls(self._current[-1])

    def add_results(self, results: list[tuple[str, bool]]) -> None:
        """Answer the unanswered calls, in order, each with (text, is_error)."""
        parts = [
            {"type": "tool_result", "call_id": call["id"], "content": text, "is_error": failed}
            for call, (text, failed) in zip(self.unanswered(), results, strict=True)
        ]
        if parts:
            self.add({"role": "user", "parts": parts})

    def capacity(self, traits: Object) -> int:
        """The window's tokens: as the traits say, unless the provider has shown it to be less."""
        return int(min(traits["context_window"], self._cap or traits["context_window"]))

    def request(self, traits: Object) -> tuple[str, list[Object], int]:
        """The system prompt, the messages and the output limit of the next call."""
        window = self.capacity(traits)
        system = self._llm.clip(self._system, int(window * _SYSTEM_SHARE))
        fixed = self._llm.tokens(system) + _FIXED_TOKENS
        reply = max(int(window * _REPLY_SHARE), min(_LEAST_REPLY, window // 4))
        room = max(window - reply - fixed - self._excess, window // 10)
        size = self._llm.tokens(self._history) + self._llm.tokens(self._current)
        if size > room:
            self._shrink(int(room * _REFILL_SHARE))
            size = self._llm.tokens(self._history) + self._llm.tokens(self._current)
        self._estimate = fixed + size
        free = int(window * 0.98) - self._estimate - self._excess
        max_tokens = min(traits["max_output"], max(free, window // 20))
        return system, self._history + self._current, max_tokens

    def measured(self, prompt_tokens: int) -> int:
        """Learn the provider's count of the last request; give that or ours, whichever is more."""
        self._excess = max(0, prompt_tokens - self._estimate)
        return self._estimate + self._excess

    def history_tokens(self) -> int:
        """What earlier conversations take, which can be given up to make room."""
        return int(self._llm.tokens(self._history))

    def overflowed(self, traits: Object, window: int | None) -> None:
        """The provider refused the last request as too long, and may have told its `window`."""
        sent = self._estimate + self._excess
        # The prompt alone may fit in it, since some servers count the output limit too.
        is_news = window and window < self.capacity(traits)
        self._cap = max(1024, window if window and is_news else sent * 2 // 3)
        self.forget_thinking()

    def forget_thinking(self) -> None:
        """Thinking is signed for one model and one prefix, and is refused once either changes."""
        self._current = [
            {**message, "parts": [part for part in message["parts"] if part["type"] != "thinking"]}
            for message in self._current
        ]

    def _shrink(self, room: int) -> None:
        """Give up, in this order: thinking, old history, the middle of long texts, old steps."""
        self.forget_thinking()
        over = self._llm.tokens(self._history) + self._llm.tokens(self._current) - room
        while self._history and (over > 0 or self._history[0]["role"] != "user"):
            over -= self._llm.tokens([self._history.pop(0)])
        # The opening message and the newest step are what the model must act on.
        self._clip_all(room, 1, _last_step(self._current), _LEAST_CHARS // 4)
        over = self._llm.tokens(self._current) - room
        while over > 0 and (dropped := self._drop_oldest_step()):
            over -= dropped
        self._clip_all(room, 0, len(self._current), _LEAST_CHARS // 16)
        while self._llm.tokens(self._current) > room and self._drop_some():
            pass

    def _clip_all(self, room: int, start: int, end: int, least: int) -> None:
        limit = room
        while self._llm.tokens(self._current) > room and limit > least:
            limit = max(least, limit * 2 // 3)
            self._current[start:end] = [self._clipped(m, limit) for m in self._current[start:end]]

    def _clipped(self, message: Object, limit: int) -> Object:
        parts = []
        for part in message["parts"]:
            if part["type"] == "tool_call":
                code = "\n".join(map(str, part["args"].values()))
                if self._llm.tokens(code) > limit:
                    part = {**part, "args": {"code": self._llm.clip(code, limit)}}
            else:
                key = "text" if part["type"] == "text" else "content"
                part = {**part, key: self._llm.clip(part[key], limit)}
            parts.append(part)
        return {**message, "parts": parts}

    def _drop_oldest_step(self) -> int:
        """Drop an assistant message with its results, but never the last; give the tokens freed."""
        for index in range(_last_step(self._current)):
            if self._current[index]["role"] == "assistant":
                end = _step_end(self._current, index)
                freed: int = self._llm.tokens(self._current[index:end])
                del self._current[index:end]
                return freed + 1
        return 0

    def _drop_some(self) -> bool:
        """The last resort, for a crowd of tiny parts: the last step, then the oldest messages."""
        index = _last_step(self._current)
        if index < len(self._current):
            end = _step_end(self._current, index)
            note = "[Your last step and its results were too large to show. Take smaller steps.]"
            self._current[index:end] = [{"role": "user", "parts": [{"type": "text", "text": note}]}]
            return True
        if len(self._current) > 2:
            del self._current[1 : max(2, len(self._current) // 2)]
            return True
        return False


def _last_step(messages: list[Object]) -> int:
    """The index of the last assistant message, or the length if there is none."""
    steps = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    return steps[-1] if steps else len(messages)


def _step_end(messages: list[Object], index: int) -> int:
    """The index past an assistant message and its results."""
    return index + (2 if _calls(messages[index]) else 1)


def _calls(message: Object) -> list[Object]:
    return [part for part in message["parts"] if part["type"] == "tool_call"]
