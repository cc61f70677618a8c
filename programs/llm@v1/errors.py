"""What can go wrong with a model call, and what a person can do about it."""

# kind: what to tell a person. {key} is the tier's config key.
_ADVICE = {
    "key": "{server} did not accept the API key. Store a working one with "
    "`anyrt secret set {ref}`.",
    "no_key": "{server} wants an API key. Store one with `anyrt secret set NAME`, and give "
    "that name as `api_key_ref` of {key}.",
    "credit": "The account at {server} is out of credit or over its quota. Add credit there, "
    "or choose another model in Settings or with `anyrt init`.",
    "permission": "{server} does not let this account use {model}. Check the key's permissions "
    "there, and any `headers` of {key}.",
    "model": "{server} has no model named {model}. Choose one that it has, in Settings or with "
    "`anyrt init`.",
    "address": "What answered at {server} is not a model API, so `base_url` of {key} may be "
    "wrong. Correct it in Settings, or run `anyrt init`.",
    "unreachable": "I could not reach {server}. Check that it is running and that `base_url` of "
    "{key} is right, then ask again.",
    "timeout": "There was no answer from {model} in time. Ask again, or raise `timeout` of {key}.",
    "rate_limit": "{server} is limiting how fast this account may ask. Ask again in a few "
    "minutes{or_fall_back}.",
    "server": "{server} is down or overloaded. Ask again in a few minutes{or_fall_back}.",
    "overflow": "This is more than {model} can read at once. Ask for less at a time, or use a "
    "larger window and set `traits.context_window` of {key} to it.",
    "incomplete": "{server} did not send a complete answer. Ask again, and run `anyrt doctor` "
    "if it keeps happening.",
    "cut_off": "The answer of {model} was cut off before its end. Ask for less at a time, or "
    "raise `traits.max_output` of {key}.",
    "tools": "{model} cannot call tools at {server}. Choose another model with `anyrt init`, or "
    'set `traits.tool_mode` of {key} to "fenced".',
    "request": "The provider refused the request. Check the model and `options` of {key}; "
    "`anyrt doctor` tests them.",
}
# Of these, the server's own words say more than ours can.
_QUOTED = ("credit", "permission", "model", "tools", "request")
_UNKNOWN = {"server": "The provider", "model": "the model", "key": "the tier", "ref": "NAME"}


class ConfigError(Exception):
    """The tier is malformed."""


class UnsupportedMedia(Exception):
    """The tier's provider does not take this kind of file."""


class LlmError(Exception):
    """The provider refused or failed. `status` is 0 if it never answered.

    `kind` names the cause, and `advice` is a sentence for a person, with a next step.
    """

    def __init__(self, status: int, body: str, kind: str = "request", said: str = "") -> None:
        """`said` is the message inside `body`."""
        cause = f"answered {status}" if status else "could not be reached"
        super().__init__(f"the model provider {cause}: {body[:600]}")
        self.status, self.body, self.kind, self.said = status, body, kind, said
        self.about: dict[str, str] = {}  # the call's server, model, key and ref
        self.headers: dict[str, str] = {}  # of the reply
        self.note = ""  # what became of the fallback

    @property
    def advice(self) -> str:
        about = {**_UNKNOWN, **self.about}
        kind = "no_key" if self.kind == "key" and not about["ref"] else self.kind
        about["or_fall_back"] = "" if self.note else f", or give {about['key']} a `fallback`"
        sentences = [_ADVICE[kind].format(**about)]
        if self.said and self.kind in _QUOTED:
            # As code, so that a chat shows a stranger's text and follows no link in it.
            said = "".join(c if c.isprintable() and c != "`" else " " for c in self.said[:300])
            sentences.append(f"It said: `{' '.join(said.split())}`")
        return " ".join([*sentences, self.note]).strip()


class IncompleteReply(LlmError):
    """The reply was cut short or unreadable."""

    def __init__(self, body: str, kind: str = "incomplete") -> None:
        super().__init__(502, body, kind)
        self.args = (f"the model's reply cannot be used: {body[:600]}",)


class ContextOverflow(LlmError):
    """The prompt does not fit the model's window, which is `window` tokens if that is known."""

    def __init__(self, status: int, body: str, window: int | None = None) -> None:
        super().__init__(status, body, "overflow")
        self.window = window


class CutOff(LlmError):
    """The answer reached the output limit, or a filter stopped it. `body` is what came."""

    def __init__(self, text: str) -> None:
        super().__init__(200, text, "cut_off")
        self.args = ("the model's answer was cut off before its end",)
