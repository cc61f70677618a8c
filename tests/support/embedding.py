"""The model and the server that `scripts/install-search` fetches, and stand-ins on loopback."""

import hashlib
import json
import os
import threading
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

MODEL = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "anyrt" / "model"
PGVECTOR = Path("/var/tmp/anyrt-pgvector/bin")
FILES = ("tokenizer.json", "onnx/model_quantized.onnx")
TOML = f'\n[search]\nmodel = "{MODEL}"\n'

needs_model = pytest.mark.skipif(
    not (MODEL / FILES[1]).exists(), reason="run scripts/install-search"
)


@cache
def _model():
    from anyrt.embedding.helper.model import Model

    return Model(MODEL)


class Service:
    """The model hub, which has MODEL under any name, and `POST /v1/embeddings` with that model."""

    def __init__(self):
        self.asked = []  # (path, headers, texts)
        self.status = 200
        self.reversed = False  # answer as another model would
        self.flowing = threading.Event()  # while it is clear, the weights stop halfway
        self.flowing.set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.service = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.hub = {"HF_ENDPOINT": self.url, "HF_HUB_OFFLINE": "0"}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.flowing.set()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        service, commit = self.server.service, "0" * 40
        service.asked.append((self.path, self.headers, None))
        name = self.path.partition("/resolve/")[2].partition("/")[2]
        listing = {"id": "a/b", "sha": commit, "siblings": [{"rfilename": f} for f in FILES]}
        data = (MODEL / name).read_bytes() if name else json.dumps(listing).encode()
        self._begin(service.status, data, etag=hashlib.sha256(data).hexdigest(), commit=commit)
        if self.command == "GET":
            with suppress(OSError):
                self.wfile.write(data[: len(data) // 2])
                if name == FILES[1]:
                    service.flowing.wait()
                self.wfile.write(data[len(data) // 2 :])

    do_HEAD = do_GET

    def do_POST(self):
        service = self.server.service
        texts = json.loads(self.rfile.read(int(self.headers["content-length"])))["input"]
        service.asked.append((self.path, self.headers, texts))
        vectors = [_model().embed(text)[:: -1 if service.reversed else 1] for text in texts]
        items = [{"index": index, "embedding": each} for index, each in enumerate(vectors)]
        data = json.dumps({"data": items[::-1]}).encode()
        self._begin(400 if any("unspeakable" in text for text in texts) else service.status, data)
        self.wfile.write(data)

    def _begin(self, status, data, etag="", commit=""):
        self.send_response(status)
        for name, value in {
            "content-length": len(data),
            "etag": etag,
            "x-repo-commit": commit,
        }.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
