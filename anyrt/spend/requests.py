"""What a POST says about the model call that it may be. No I/O."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import unquote

from anyrt.effects.http.url import Url
from anyrt.protocol.values import Json, Object

CHARS_PER_TOKEN = 4
MODEL_CHARS = 200
UNLIMITED_OUTPUT = 32_768  # tokens; taken as the limit of a request that sets none

_MEDIA_CHARS_PER_TOKEN = 100  # of base64
_MEDIA_FIELDS = ("data", "url", "file_data", "image_url", "document_url")
_ENDPOINT = re.compile(
    r"(/completions|/responses|/messages|/embeddings|[:a-z]generatecontent|embedcontents?)/*$"
)
_FREE_ENDPOINT = re.compile(r"([/:]count_?tokens|/input_tokens|/tokenize|/moderations)/*$")
_MODEL_IN_PATH = re.compile(r"/models/([^/:]+):|/deployments/([^/]+)/|/model/([^/]+)/")
_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens")
_SEARCHES = re.compile(r"web_?search|google_?search|x_search", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True, slots=True)
class ModelRequest:
    url: Url
    model: str  # empty if it names none
    has_key: bool  # it is sent with a stored secret
    is_private: bool  # its server has no public address
    tokens_in: int  # a guess from its size
    max_tokens_out: int
    may_search: bool


def is_endpoint(url: Url) -> bool:
    """Whether the path ends as those of the providers' paid endpoints do."""
    return bool(_ENDPOINT.search(unquote(url.path).lower()))


def is_free_endpoint(url: Url) -> bool:
    return bool(_FREE_ENDPOINT.search(unquote(url.path).lower()))


def model_of(url: Url, body: Object) -> str:
    """Where both name one, providers go by the path."""
    in_path = _MODEL_IN_PATH.search(unquote(url.path))
    named = in_path[in_path.lastindex or 0] if in_path else body.get("model")
    return named[:MODEL_CHARS] if isinstance(named, str) else ""


def describe(url: Url, body: Object, *, has_key: bool, is_private: bool) -> ModelRequest:
    nested = body.get("generationConfig")
    options = body | nested if isinstance(nested, dict) else body
    limit = max(_count(options.get(name)) for name in _OUTPUT_LIMITS) or UNLIMITED_OUTPUT
    replies = _count(options.get("n") or options.get("candidateCount")) or 1
    return ModelRequest(
        url=url,
        model=model_of(url, body),
        has_key=has_key,
        is_private=is_private,
        tokens_in=int(sum(_sizes(body))) + 1,
        max_tokens_out=0 if "embed" in url.path.rpartition("/")[2].lower() else limit * replies,
        may_search=bool(_SEARCHES.search(f"{list(body)} {_tool_kinds(body.get('tools'))}")),
    )


def _count(value: Json) -> int:
    return int(min(value, 1_000_000)) if isinstance(value, int | float) and value > 0 else 0


def _tool_kinds(tools: Json) -> list[Json]:
    """Gemini names a tool's kind by a key, and the others by `type`."""
    listed = tools if isinstance(tools, list) else []
    return [tool.get("type") or list(tool) for tool in listed if isinstance(tool, dict)]


def _sizes(body: Object) -> Iterator[float]:
    """In tokens, of each value in the body."""
    left: list[tuple[str, Json]] = [("", body)]
    while left:
        field, value = left.pop()
        if isinstance(value, dict) and "__blob" in value:
            yield _count(value.get("bytes")) * 4 / 3 / _MEDIA_CHARS_PER_TOKEN
        elif isinstance(value, dict):
            left += value.items()
        elif isinstance(value, list):
            left += ((field, item) for item in value)
        elif isinstance(value, str):
            is_media = field in _MEDIA_FIELDS and " " not in value
            yield len(value.encode()) / (_MEDIA_CHARS_PER_TOKEN if is_media else CHARS_PER_TOKEN)
        else:
            yield 1
