"""The files of a chat on a terminal: those that go with a message, and those that come back."""

import asyncio
import itertools
import re
import shlex
from collections.abc import AsyncIterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from anyrt.agent_space.space import AgentSpace
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.protocol.wire import MAX_FILE_BYTES, WireError
from anyrt.store.routes.chat import MAX_ATTACHMENTS
from anyrt.wire.client import Client
from anyrt.wire.files import Files, OnDisk, attachment_of

_NAME_BYTES = 200


@dataclass
class Draft:
    text: str = ""
    files: list[tuple[str, AsyncIterable[bytes]]] = field(default_factory=list)  # with their names

    def add(self, path: Path) -> None:
        if not path.exists() or path.is_dir():
            raise AnyrtError(f"{path} is not a file")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise AnyrtError(f"{path} is over the limit of {MAX_FILE_BYTES:,} bytes")
        if len(self.files) == MAX_ATTACHMENTS:
            raise AnyrtError(f"a message takes at most {MAX_ATTACHMENTS} files")
        self.files.append((path.name, OnDisk(path)))

    async def upload(self, agent: AgentSpace) -> Object:
        """Store the files on the chat, and give the message to post."""
        store, attached = Files(agent.client, agent.space), {}
        for number, (name, content) in enumerate(self.files):
            try:
                row = await store.attach(agent.chat, name, content)
            except OSError as error:
                raise AnyrtError(f"cannot read {name}: {error.strerror}") from None
            attached[f"f{number:02}"] = attachment_of(agent.space, row)
        return {"text": self.text} | ({"attachments": attached} if attached else {})


def typed_path(text: str) -> Path:
    """As it is typed, or as a terminal quotes a file that is dropped on it."""
    path = Path(text.strip()).expanduser()
    with suppress(ValueError):
        if not path.exists():
            (word,) = shlex.split(text)
            return Path(word).expanduser()
    return path


def safe_name(name: str) -> str:
    """The model chose it, so it may not lead to another folder, hide, or pass for an option."""
    plain = re.sub(r"[^\w .,()+=@-]", "_", name).lstrip(" .-")
    return plain.encode()[-_NAME_BYTES:].decode(errors="ignore").lstrip(" .-") or "file"


async def save(client: Client, space: str, file_id: str, folder: Path) -> str:
    """Never over another file. Returns what to tell the user."""
    store = Files(client, space)
    try:
        name = safe_name((await store.get(file_id)).get("name", ""))
        async with store.open(file_id) as chunks:
            with await asyncio.to_thread(_create, folder / name) as file:
                try:
                    async for chunk in chunks:
                        await asyncio.to_thread(file.write, chunk)
                except BaseException:
                    await asyncio.to_thread(Path(file.name).unlink)
                    raise
    except (WireError, OSError) as error:
        return f"The file any://f/{space}/{file_id} was not saved: {error}"
    return f"Saved {file.name}"


def _create(wanted: Path) -> BinaryIO:
    wanted.parent.mkdir(parents=True, exist_ok=True)
    others = (wanted.with_stem(f"{wanted.stem}-{number}") for number in itertools.count(2))
    path = wanted
    while True:
        with suppress(FileExistsError):
            return path.open("xb")
        path = next(others)
