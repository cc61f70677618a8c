"""A model whose answers the test writes. It stands where the provider would, behind llm@v1."""

import itertools
import json
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

from anyrt.protocol.values import Json, Object

URL = "https://model.test/"  # a reserved name, and no request for it leaves the process
_BYTES_PER_TOKEN = 4


@dataclass(frozen=True)
class Reply:
    text: str = ""
    _: KW_ONLY
    calls: Sequence[tuple[str, Object]] = ()  # each tool's name and arguments
    cut_off: bool = False  # by the limit on its length


@dataclass(frozen=True)
class Failure:
    """The provider answers with this HTTP status."""

    status: int
    message: str = "the test scripted a failure"


@dataclass(frozen=True)
class Request:
    tier: str
    body: Object  # in the format of OpenAI's Chat Completions

    @property
    def system(self) -> str:
        return "\n".join(self._texts("system"))

    @property
    def text(self) -> str:
        """All that the user and the assistant have said."""
        return "\n".join(self._texts("user", "assistant"))

    @property
    def results(self) -> list[str]:
        """Of the tool calls so far."""
        return self._texts("tool")

    def _texts(self, *roles: str) -> list[str]:
        contents = (m.get("content") or "" for m in self.body["messages"] if m["role"] in roles)
        return [
            each if isinstance(each, str) else "\n".join(part.get("text", "") for part in each)
            for each in contents
        ]


Answer: TypeAlias = str | Object | list[Json] | Reply | Failure
Step: TypeAlias = Answer | Callable[[Request], Answer]


class ScriptedModel:
    """Serves every tier from one script. When that has run out, `default` answers."""

    def __init__(self) -> None:
        self.requests: list[Request] = []
        self.default: Step | None = None
        self.context_window = 128_000
        self._steps: deque[Step] = deque()
        self._call_numbers = itertools.count(1)

    def script(self, *steps: Step) -> None:
        """Add an answer for each of the next calls. A dict or a list is answered as JSON text."""
        self._steps.extend(steps)

    def tier(self, name: str) -> Object:
        """The config value that sends a tier here. A failure is not retried."""
        row = {"provider": "openai-compat", "model": "scripted", "base_url": URL + name}
        traits = {"context_window": self.context_window}
        return row | {"stream": False, "backoff": [], "traits": traits}

    def respond(self, payload: Object) -> Object:
        """The output of the `http.post` that llm@v1 made."""
        request = Request(payload["url"].removeprefix(URL).partition("/")[0], payload["json"])
        self.requests.append(request)
        asked = _tokens("".join([request.system, request.text, *request.results]))
        if asked + request.body.get("max_tokens", 0) > self.context_window:
            answer: Answer = Failure(400, f"the maximum context length is {self.context_window}")
        else:
            answer = self._next(request)
        if isinstance(answer, Failure):
            status, body = answer.status, {"error": {"message": answer.message}}
        else:
            status, body = 200, self._completion(_as_reply(answer), asked)
        return {"status": status, "headers": {}, "url": payload["url"], "body": json.dumps(body)}

    def _next(self, request: Request) -> Answer:
        step = self._steps.popleft() if self._steps else self.default
        if step is None:
            raise AssertionError(
                f"the script has no answer for model call {len(self.requests)}; add one with "
                f"`anyrt.model.script`. The call ends: {request.text[-200:]!r}"
            )
        return step(request) if callable(step) else step

    def _completion(self, reply: Reply, tokens_in: int) -> Object:
        calls = [
            {
                "id": f"call_{next(self._call_numbers)}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(args)},
            }
            for name, args in reply.calls
        ]
        message = {"role": "assistant", "content": reply.text, "tool_calls": calls}
        finish = "length" if reply.cut_off else "tool_calls" if calls else "stop"
        return {
            "choices": [{"message": message, "finish_reason": finish}],
            "usage": {"prompt_tokens": tokens_in, "completion_tokens": _tokens(reply.text)},
        }


def _as_reply(answer: object) -> Reply:
    if isinstance(answer, dict | list):
        return Reply(json.dumps(answer, ensure_ascii=False))
    if isinstance(answer, str):
        return Reply(answer)
    if isinstance(answer, Reply):
        return answer
    raise TypeError(f"an answer is text, a dict, a list, a Reply or a Failure, not {answer!r}")


def _tokens(text: str) -> int:
    return -(-len(text.encode(errors="replace")) // _BYTES_PER_TOKEN)
