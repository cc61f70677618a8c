"""Prints the microseconds of one round trip between two processes over a socket pair."""

import os
import socket
import time

ROUNDS = 20_000

if __name__ == "__main__":
    ours, theirs = socket.socketpair()
    if os.fork() == 0:
        ours.close()
        while data := theirs.recv(64):
            theirs.send(data)
        os._exit(0)
    start = time.perf_counter()
    for _ in range(ROUNDS):
        ours.send(b"x")
        ours.recv(64)
    print((time.perf_counter() - start) / ROUNDS * 1e6)
