"""The grants: those of `anybao.toml`, those that come with keys, and those that people gave.

The last are kept in one cursor, which all devices share and no program can write. They are read
for each decision, so a revoke holds at once.
"""

import hashlib
import time
from collections.abc import Sequence
from typing import Protocol

import msgspec

from anyrt.agent_space.secrets import Secrets
from anyrt.permissions.needs import Grant, Terms
from anyrt.permissions.rules import parse_rule
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, encode
from anyrt.run_queue import Refused, RunQueue, host_questions, questions
from anyrt.run_queue.questions import Question

_CURSOR = "grants"
_decode = msgspec.json.Decoder(list[Grant]).decode


class Cursors(Protocol):
    async def read(self, name: str) -> str | None: ...
    async def advance(self, name: str, old: str | None, new: str | None) -> bool: ...


def id_of(grant: Grant) -> str:
    named = encode((grant.source, grant.holder, grant.rule, grant.key))
    return "g_" + hashlib.sha256(named).hexdigest()[:12]


def configured(allow: Sequence[str]) -> list[Grant]:
    """Raises `AnyrtError` for a bad entry."""
    try:
        return [Grant(rule=str(parse_rule(text)), source="config") for text in allow]
    except AnyrtError as error:
        raise AnyrtError(f"permissions.allow: {error}") from None


class Grants:
    """Store failures are raised as `WireError`. Without a `queue`, nobody can be asked."""

    def __init__(
        self,
        allow: Sequence[str] = (),
        secrets: Secrets | None = None,
        queue: RunQueue | None = None,
        cursors: Cursors | None = None,
    ) -> None:
        self.configured = configured(allow)
        self.asks_nothing = any(grant.rule == "*" for grant in self.configured)
        self.queue, self.can_keep = queue, cursors is not None
        self._secrets, self._cursors = secrets, cursors

    async def all(self) -> list[Grant]:
        given = await self._cursors.read(_CURSOR) if self._cursors else None
        return [*_decode(given or "[]"), *self.configured, *await self._of_keys()]

    async def add(self, rule: str, holder: str) -> Grant:
        """Runs that wait for it go on. Raises `AnyrtError` for a bad rule."""
        grant = Grant(rule=str(parse_rule(rule)), holder=holder, at=time.time())
        await self._replace([grant], [grant])
        await self._look_again()
        return grant

    async def revoke(self, grant_id: str) -> Grant:
        """Raises `Refused`."""
        grant = next((each for each in await self.all() if id_of(each) == grant_id), None)
        if grant is None:
            raise Refused("unknown_grant", f"no grant has the id {grant_id[:80]!r}")
        if grant.source == "config":
            where = "[permissions] allow in anybao.toml; remove it there, and restart"
            raise Refused("not_revocable", f'"{grant.rule}" is granted by {where}')
        if grant.source == "key":
            where = f"the key {grant.key}; delete the key, or bind it to other hosts"
            raise Refused("not_revocable", f'"{grant.rule}" comes with {where}')
        await self._replace([grant], [])
        return grant

    async def answer(self, question_id: str, given: Json) -> Question:
        """Take a person's answer to a question of any kind. Raises `Refused`.

        The grants of `always` are made first, so that all runs which the answer wakes find them.
        """
        assert self.queue
        question, made = await self.queue.read(questions.get, question_id), []
        is_open = question.kind == "permission" and question.state == "open"
        if is_open and questions.choice_of(given, question.choices) == "always":
            kept = await self.queue.read(host_questions.terms_of, question_id)
            terms = msgspec.json.decode(kept, type=Terms)
            made = [
                Grant(rule=rule, holder=terms.holder, at=question.asked_at, run_id=question.run_id)
                for rule in terms.rules
            ]
        replaced = await self._replace(made, made) if made else []
        try:
            question = await self.queue.write(questions.answer, question_id, given)
        except Refused:
            if made and (await self.queue.read(questions.get, question_id)).answer != "always":
                await self._replace(made, replaced)
            raise
        if made:
            await self._look_again()
        return question

    async def _look_again(self) -> None:
        if self.queue:
            await self.queue.write(host_questions.wake_all, "permission")

    async def _replace(self, old: Sequence[Grant], new: Sequence[Grant]) -> list[Grant]:
        """Remove those with the ids of `old`, and give them. Add `new`."""
        assert self._cursors
        ids = set(map(id_of, old))
        while True:
            stored = await self._cursors.read(_CURSOR)
            held = _decode(stored or "[]")
            kept = [*(grant for grant in held if id_of(grant) not in ids), *new]
            if await self._cursors.advance(_CURSOR, stored, encode(kept).decode()):
                return [grant for grant in held if id_of(grant) in ids]

    async def _of_keys(self) -> list[Grant]:
        """Hosts that a program proposed count once the person has given the key."""
        return [
            Grant(rule=str(parse_rule(f"read {host}")), source="key", key=secret.ref)
            for secret in (await self._secrets.all() if self._secrets else ())
            for host in secret.hosts
            if secret.value
        ]
