"""Where notifications go. A target's URL holds a key, so each target is a secret of the host's."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache

from anyrt.agent_space.keys import TARGET_REFS, looks_like_key
from anyrt.agent_space.secrets import Secret, Secrets
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.query.values import seconds_of
from anyrt.wire.dataset import Dataset

NONE_YET = "there is no target; add one with `anyrt notify add NAME`"


class NotSent(AnyrtError):
    def __init__(self, message: str, details: list[str]) -> None:
        super().__init__(message)
        self.details = details  # Apprise's words, which may quote the URL: for the operator only


@dataclass(frozen=True, kw_only=True)
class Target:
    name: str
    url: str = field(repr=False)  # Apprise's
    since: float = 0  # when it was first set
    problem: str = field(default="", compare=False)  # with the last message from the chat
    keep_links: bool = False  # even if the service may open them to show a preview

    @classmethod
    def of(cls, secret: Secret) -> "Target":
        return cls(
            name=secret.ref.removeprefix(TARGET_REFS),
            url=secret.value,
            since=secret.meta.get("since") or seconds_of(secret.row.get("updatedAt")),
            problem=secret.meta.get("problem") or "",
            keep_links=secret.meta.get("keepLinks") is True,
        )


def ref_of(name: str) -> str:
    """The error does not quote `name`, which may be a URL that was typed in its place."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,31}", name) or looks_like_key(name):
        raise AnyrtError(
            "a target's name is 1 to 32 letters, digits, - or _, such as phone; "
            "its URL is asked for, or read from standard input"
        )
    return TARGET_REFS + name.lower()


async def read_targets(secrets: Secrets) -> list[Target]:
    """By name. Raises `WireError`."""
    rows = (each for each in await secrets.all() if each.ref.startswith(TARGET_REFS))
    return [Target.of(secret) for secret in rows if secret.value]


async def note_problem(secrets: Dataset, target: Target, problem: str) -> None:
    def fields_for(row: Object) -> Object:
        meta = {**(row.get("meta") or {}), "problem": problem}
        return {"meta": meta} if row.get("status") == "set" else {}

    await secrets.update([TARGET_REFS + target.name], fields_for)


async def send(target: Target, text: str, title: str = "") -> None:
    """Raises `AnyrtError`, whose text holds nothing of the URL."""

    def work() -> None:
        from anyrt.notify import sending

        sending.send(target, text, title)

    await asyncio.get_running_loop().run_in_executor(_threads(), work)


@cache
def _threads() -> ThreadPoolExecutor:
    """Of their own, so that a service that hangs holds up nothing else."""
    return ThreadPoolExecutor(8, "notify")
