"""What differs between providers, as data. A row holds only what is unlike the strict default.

For `anyrt init`: label, base_url, provider (if not openai-compat) and a model that its SDK names.
To recognise it: its host is in one of `domains`, or its `port` is the usual one. `makes` has
words in the names of its own models, which keep their TURN_RULES behind a gateway.

local                   runs on the user's hardware: it is free, and not streamed
context_window          what it gives a model unless told otherwise
cuts_silently           drops the start of a prompt that is too long, and answers anyway
limit_field             the name of the output limit, if not max_tokens
no_stream_options       has no such field, and sends usage unasked
user_after_tool         takes a user's turn straight after a tool's
call_id                 the pattern of the ids that it takes, if not every id
call_index              wants each call to have its index
reasoning_required      with tools, each assistant turn needs reasoning_content
unsigned_call           what marks a call that it did not make itself
cache_marks             passes Anthropic's cache marks on to Claude
document_url            takes a PDF as a part of that type
responses_only          models that have no chat completions
responses_for_tools     models that take no tools on chat completions
owned_by                what its list of models says, by which it is known on any port
list_at                 the path and key header of a list of models that tells their windows
window_at               the path that tells the window of the loaded models
"""

from typing import Any

Object = dict[str, Any]

STRICTEST_ID = r"[A-Za-z0-9]{9}"
TURN_RULES = ("call_id", "reasoning_required", "unsigned_call")

_OPENAI = {
    "limit_field": "max_completion_tokens",
    "user_after_tool": True,
    "call_id": ".{1,40}",
    "responses_only": r"^(gpt|o\d).*-(pro|codex|cyber|deep-research)\b",
    "responses_for_tools": r"gpt-(5\.([6-9]|\d\d)|[6-9]|[12]\d)",
}
BACKENDS: dict[str, Object] = {
    "anthropic": {
        "label": "Anthropic",
        "base_url": "https://api.anthropic.com",
        "provider": "anthropic",
        "model": "claude-sonnet-5",
        "domains": ("api.anthropic.com",),
    },
    "openai": {
        "label": "OpenAI",
        "base_url": "https://api.openai.com/v1",
        "model": "gpt-6.2-sol",
        "domains": ("api.openai.com",),
        **_OPENAI,
    },
    "azure": {
        "label": "Azure OpenAI",
        "domains": ("openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com"),
        **_OPENAI,
    },
    "gemini": {
        "label": "Gemini",
        "base_url": "https://generativelanguage.googleapis.com/v1beta/openai",
        "model": "gemini-3.8-flash",
        "domains": ("generativelanguage.googleapis.com",),
        "makes": ("gemini",),
        "user_after_tool": True,
        "unsigned_call": {"google": {"thought_signature": "skip_thought_signature_validator"}},
        "list_at": ("/v1beta/models?pageSize=1000", "x-goog-api-key"),
    },
    "deepseek": {
        "label": "DeepSeek",
        "base_url": "https://api.deepseek.com",
        "domains": ("api.deepseek.com",),
        "makes": ("deepseek",),
        "user_after_tool": True,
        "reasoning_required": True,
    },
    "mistral": {
        "label": "Mistral",
        "base_url": "https://api.mistral.ai/v1",
        "model": "mistral-large-latest",
        "domains": ("mistral.ai",),
        "makes": ("stral", "xtral"),
        "no_stream_options": True,
        "call_id": STRICTEST_ID,
        "document_url": True,
    },
    "xai": {
        "label": "xAI",
        "base_url": "https://api.x.ai/v1",
        "model": "grok-4.6",
        "domains": ("api.x.ai",),
        "user_after_tool": True,
    },
    "groq": {
        "label": "Groq",
        "base_url": "https://api.groq.com/openai/v1",
        "model": "openai/gpt-oss-120b",
        "domains": ("api.groq.com",),
        "limit_field": "max_completion_tokens",
        "no_stream_options": True,
    },
    "together": {
        "label": "Together",
        "base_url": "https://api.together.xyz/v1",
        "domains": ("api.together.ai", "api.together.xyz"),
        "call_index": True,
        "no_stream_options": True,
    },
    "openrouter": {
        "label": "OpenRouter",
        "base_url": "https://openrouter.ai/api/v1",
        "domains": ("openrouter.ai",),
        "cache_marks": True,
    },
    "ollama": {
        "label": "Ollama",
        "base_url": "http://127.0.0.1:11434/v1",
        "port": 11434,
        "local": True,
        "context_window": 4096,
        "cuts_silently": True,
        "owned_by": "library",
        "window_at": "/api/ps",
    },
    "lmstudio": {
        "label": "LM Studio",
        "base_url": "http://127.0.0.1:1234/v1",
        "port": 1234,
        "local": True,
        "context_window": 4096,
        "owned_by": "organization_owner",
        "window_at": "/api/v0/models",
    },
    "llamacpp": {
        "label": "llama.cpp",
        "base_url": "http://127.0.0.1:8080/v1",
        "local": True,
        "owned_by": "llamacpp",
        "window_at": "/props",
    },
    "vllm": {
        "label": "vLLM",
        "base_url": "http://127.0.0.1:8000/v1",
        "local": True,
        "owned_by": "vllm",
    },
    "generic": {},
}


def backend_at(host: str, port: int | None) -> str:
    for name, row in BACKENDS.items():
        is_its_host = any(f".{host}".endswith(f".{domain}") for domain in row.get("domains", ()))
        if is_its_host or (port and port == row.get("port")):
            return name
    return "generic"


def quirks(backend: str, model: str) -> Object:
    """The backend's row, with the rules that a model brings along from its maker."""
    row = BACKENDS[backend]
    for maker in BACKENDS.values():
        if any(word in model.lower() for word in maker.get("makes", ())):
            # A gateway passes on any field, while a known provider may refuse one it lacks.
            rules = TURN_RULES if backend == "generic" else ("call_id",)
            return {**{rule: maker[rule] for rule in rules if rule in maker}, **row}
    return row
