"""A loopback server that notes each POST, so that a test sees what programs really did."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# Posts its args. With `hold`, it then waits, in a read that a resume may repeat, for `release`.
REPORT = '''"""Report to the test."""
def main(args):
    http.post(args["url"], json=args)
    if args.get("hold"):
        http.get(args["url"] + args["hold"])
    return args
'''
NAP = '"""Sleep for a month."""\nimport time\ndef main(args):\n    time.sleep(30 * 86400)\n'


class Sink:
    def __init__(self):
        self.posts = []
        self.waiting = []
        self._gates = {}
        sink = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                if not (body := self.rfile.read(int(self.headers["content-length"]))):
                    return  # its sender died after the head
                post = json.loads(body)
                sink.posts.append(post)
                self.answer(seen=len(sink.seen(post.get("tag"))))

            def do_GET(self):
                sink.waiting.append(self.path[1:])
                sink._gate(self.path[1:]).wait()
                self.answer()

            def answer(self, seen=0):
                with suppress(OSError):
                    self.send_response(204)
                    self.send_header("seen", str(seen))
                    self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.host = address = f"127.0.0.1:{self._server.server_port}"
        self.url, self.toml = f"http://{address}/", f'http.allow = ["{address}"]\n'

    def trigger(self, kind, spec, tag, *, hold=None, **fields):
        """The record of a trigger that runs `REPORT`, deployed as report@v1."""
        args = {"url": self.url, "tag": tag, "hold": hold}
        return {"kind": kind, "spec": spec, "program": "report@v1", "args": args, **fields}

    def seen(self, tag):
        return [post for post in self.posts if post.get("tag") == tag]

    def release(self, gate):
        self._gate(gate).set()

    def _gate(self, name):
        return self._gates.setdefault(name, threading.Event())

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        for gate in self._gates.values():
            gate.set()
        self._server.shutdown()
        self._server.server_close()
