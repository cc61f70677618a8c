"""A loopback HTTP proxy that takes every request to one local port, whatever host it names."""

import socket
import threading
from contextlib import suppress
from itertools import takewhile
from socketserver import StreamRequestHandler, ThreadingTCPServer


class Proxy(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_address[1]}"
        self.seen = []  # the head of each connection's first request
        self.to_port = None
        self.refusal = None  # a status to answer with, quoting the request

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(StreamRequestHandler):
    def handle(self):
        head = b"".join(takewhile(bytes.strip, self.rfile))
        self.server.seen.append(head.decode())
        if status := self.server.refusal:
            self.wfile.write(b"HTTP/1.1 %d No\r\nconnection: close\r\n\r\n%b" % (status, head))
            return
        with socket.create_connection(("127.0.0.1", self.server.to_port)) as server:
            if head.startswith(b"CONNECT"):
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                server.sendall(head + b"connection: close\r\n\r\n")
            threading.Thread(target=_copy, args=(self.rfile.read1, server), daemon=True).start()
            _copy(server.recv, self.connection)


def _copy(read, to):
    with suppress(OSError, ValueError):
        while data := read(65536):
            to.sendall(data)
        to.shutdown(socket.SHUT_RDWR)
