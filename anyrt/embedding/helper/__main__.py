"""Answer the daemon's requests until it closes the pipe."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec

from anyrt.embedding.messages import LENGTH_BYTES, Reply, Request, framed

if TYPE_CHECKING:
    from anyrt.embedding.helper.matrix import Matrix
    from anyrt.embedding.helper.model import Model

_replies = os.fdopen(os.dup(1), "wb")
_sending = threading.Lock()


class Methods:
    """Their modules are slow to import, and a download may fail before they are needed."""

    def __init__(self) -> None:
        self._model: Model
        self._matrices: dict[int, Matrix] = {}

    def load(self, request: Request, name: str, cache: str) -> None:
        from anyrt.embedding.helper.files import fetch

        folder = fetch(name, cache, lambda *sizes: _send(Reply(request.id, downloaded=sizes)))
        from anyrt.embedding.helper.model import Model

        self._model = Model(folder)

    def embed(self, request: Request, texts: list[str]) -> list[list[float]]:
        return [self._model.embed(text) for text in texts]

    def change(self, request: Request, name: int, added: list[Any], dropped: list[int]) -> None:
        from anyrt.embedding.helper.matrix import Matrix

        if added and (name not in self._matrices or self._matrices[name].width != len(added[0][1])):
            self._matrices[name] = Matrix(len(added[0][1]))
        if name in self._matrices:
            self._matrices[name].change(added, dropped)

    def search(self, request: Request, name: int, *asked: Any) -> dict[int, float]:
        return self._matrices[name].search(*asked) if name in self._matrices else {}


def _send(reply: Reply) -> None:
    with _sending:
        _replies.write(framed(reply))
        _replies.flush()


def _answer(methods: Methods, request: Request) -> None:
    try:
        reply = Reply(request.id, getattr(methods, request.method)(request, *request.args))
    except Exception as error:
        reply = Reply(request.id, error=" ".join(str(error).split())[:500] or repr(error))
    _send(reply)


def main() -> None:
    os.dup2(2, 1)  # what a library prints must not get between the replies
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the daemon
    # On Linux, `nice` is for the calling thread alone.
    lanes = ThreadPoolExecutor(1, initializer=partial(os.nice, 19)), ThreadPoolExecutor(1)
    methods, read = Methods(), sys.stdin.buffer.read
    try:
        while length := read(LENGTH_BYTES):
            request = msgspec.msgpack.decode(read(int.from_bytes(length)), type=Request)
            lanes[request.urgent].submit(_answer, methods, request)
    finally:
        os._exit(0)  # without waiting for a download


if __name__ == "__main__":
    main()
