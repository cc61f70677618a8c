"""What a secret's name and value may look like. No I/O, and no error quotes what it refuses."""

import re
import unicodedata

from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json

MAX_VALUE_CHARS = 16_384
OAUTH = "connector.oauth."
NAMESPACES = ("llm.key.", "connector.key.", OAUTH, "google.key.", "local.key.", "mcp.key.")
TARGET_REFS, CHANNEL_REFS = "notify.target.", "channel."
HOST_REFS = (TARGET_REFS, CHANNEL_REFS)  # only the daemon sends these, never a program
MODEL_ENTRIES = ("llm.tier.", "search.provider.")

_REF = r"[A-Za-z0-9][A-Za-z0-9._:-]{0,127}"
# How well-known issuers begin their keys. Ordinary names share the prefixes of the second line.
_ISSUED = (
    r"(?:sk-|[rs]k_(?:live|test)_|gsk_|tvly-|gh[opsu]_|glpat-|xox[abp]-)[\w-]{8}"
    r"|(?:xai-|pplx-|hf_|github_pat_)[A-Za-z0-9]{16}"
    r"|(?:AIza|AKIA|eyJ)[\w-]{16}"
)
_UUID = r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_KEY_FIELD = r"(?i)(?:api[_-]?)?(?:key|token|secret)|headers\..*(?:authorization|api-?key)"
_QUOTES = "\"'`"


def looks_like_key(text: str) -> bool:
    """Whether `text` begins as issued keys do, or has a run of characters that no name has."""
    if namespace := next((each for each in NAMESPACES if text.startswith(each)), None):
        # What follows may well be a host's name or an account's id.
        rest = text.removeprefix(namespace)
        return "." not in rest and bool(re.match(_ISSUED, rest)) and _has_random_run(rest)
    return bool(re.match(_ISSUED, text) or re.fullmatch(_UUID, text)) or _has_random_run(text)


def refuse_hosts_own(ref: str) -> None:
    """Its own command checks the value, and keeps what goes with it."""
    for start, command in ((TARGET_REFS, "notify"), (CHANNEL_REFS, "channel")):
        if ref.startswith(start):
            raise AnyrtError(f"that is set with `anyrt {command} add`")


def shown_ref(ref: str) -> str:
    """Any client of the store may have named a row after a key."""
    return f"{ref[:6]}…" if looks_like_key(ref) else ref


def _has_random_run(text: str) -> bool:
    """Words change between letters and digits, or to a capital, only now and then."""
    return any(
        len(run) >= 32 or len(re.findall(r"[A-Z]?[a-z]+|[A-Z]+|[0-9]+", run)) > len(run) / 3
        for run in re.findall(r"[A-Za-z0-9]{16,}", text)
    )


def check_ref(ref: str) -> str:
    if looks_like_key(ref):
        raise AnyrtError(
            "this looks like a key itself, where a secret's name belongs: store the key with "
            "`anyrt secret set llm.key.NAME`, which asks for it, and give that name instead"
        )
    if not re.fullmatch(_REF, ref):
        raise AnyrtError(
            "a secret's name is 1 to 128 letters, digits or ._:- as in llm.key.anthropic"
        )
    return ref


def check_value(value: str) -> str:
    """A value travels in a header, where only printable ASCII is sure to arrive as it is."""
    if not 0 < len(value) <= MAX_VALUE_CHARS or "\n" in value or "\r" in value:
        raise AnyrtError(f"a secret's value is one line of 1 to {MAX_VALUE_CHARS} characters")
    if odd := re.search(r"[^ -~]", value):
        raise AnyrtError(
            f"a secret's value is plain ASCII, but character {odd.start() + 1} is "
            f"{_kind(odd[0])}; copy the key again from where it was issued"
        )
    return value


def _kind(char: str) -> str:
    if "QUOTATION MARK" in unicodedata.name(char, ""):
        return "a curly quote"
    if unicodedata.category(char) == "Pd":
        return "a typographic dash"
    if not char.isprintable():
        return "invisible, such as a tab or a no-break space"
    return "an ellipsis" if char == "…" else "not ASCII"


def check_pasted(value: str) -> str:
    """A value that a person gave alone, where no syntax calls for quotes."""
    check_value(value)
    if value[0] in _QUOTES and value[0] == value[-1]:
        raise AnyrtError("a secret's value is given without the quotes around it")
    return value


def check_config_entry(key: str, value: Json) -> None:
    """Refuse a key in agent config, which every program can read and traces record."""
    if re.match(_ISSUED, key):
        check_ref(key)
    if key.endswith(".api_key_ref"):
        value = {"api_key_ref": value}
    fields = dict(value) if isinstance(value, dict) else {}
    if key.startswith(MODEL_ENTRIES) and isinstance(headers := fields.get("headers"), dict):
        fields |= {f"headers.{name}": held for name, held in headers.items()}
    for field, held in fields.items():
        if not (held and isinstance(held, str)):
            continue
        if field == "api_key_ref":
            try:
                check_ref(held)
            except AnyrtError as error:
                raise AnyrtError(f"api_key_ref of {key}: {error}") from None
        elif key.startswith(MODEL_ENTRIES) and (
            re.fullmatch(_KEY_FIELD, field) or re.match(_ISSUED, held.removeprefix("Bearer "))
        ):
            raise AnyrtError(
                f"{field} of {key}: config holds no keys; store the key with "
                "`anyrt secret set llm.key.NAME`, and give that name as api_key_ref"
            )
