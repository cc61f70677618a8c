"""What `anyrt init` and `anyrt doctor` ask about the codegen tier and its server.

Args: step, which is backends, models, discover or call. Gives {value}, or {problem, kind}.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import use

Record = dict[str, Any]

llm = use("llm@v1")

_SYSTEM = "You are an assistant who works by running Python with the tool run_cell."
_TASK = "Use run_cell to work out 6 * 7. Then tell me the result in one word."
_ROOMY_WINDOW = 16_384
_HOW_TO_RAISE = {
    "ollama": "move the slider in the Ollama app's settings, or start the server with "
    "`OLLAMA_CONTEXT_LENGTH=32768 ollama serve`",
    "lmstudio": "load the model in LM Studio with a larger context length",
    "llamacpp": "start llama-server with `--ctx-size 32768`",
    "vllm": "start vLLM with `--max-model-len 32768`",
}


def main(args: Record) -> Record:
    steps = {"backends": llm.backends, "models": llm.models, "discover": _discover, "call": _call}
    try:
        return {"value": steps[args["step"]]()}
    except Exception as error:
        if not (problem := llm.explain(error)):
            raise
        return {"problem": problem, "kind": getattr(error, "kind", "config")}


def _discover() -> Record:
    """What the server tells, beside the `profile` that the tier has without it."""
    told = llm.discover()
    is_small = 0 < (told["context_window"] or 0) < _ROOMY_WINDOW
    how = _HOW_TO_RAISE.get(told["backend"]) if is_small else None
    return {**told, "profile": llm.profile(), "how_to_raise": how}


def _call() -> bool:
    """Whether the model calls the agent's tool. Some servers refuse only the turn after a call."""
    tools = [use("toolcaller@v1").RUN_CELL]
    asked = {"role": "user", "parts": [{"type": "text", "text": _TASK}]}
    reply = llm.chat([asked], _SYSTEM, tools=tools)
    calls = [part for part in reply["parts"] if part["type"] == "tool_call"]
    if not any(c["name"] == tools[0]["name"] and c["args"].get("code") for c in calls):
        return False
    results = [{"type": "tool_result", "call_id": c["id"], "content": "42"} for c in calls]
    answered = [{"role": "assistant", "parts": reply["parts"]}, {"role": "user", "parts": results}]
    llm.chat([asked, *answered], _SYSTEM, tools=tools)
    return True
