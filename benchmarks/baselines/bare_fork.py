"""Prints how many times a second one process can fork a child that locks itself in and exits.

The process has loaded what a template loads, as the cost of a fork grows with its memory.
"""

import gc
import os
import sys
import time

from anyrt.guest.process.jail import Jail
from anyrt.guest.stdlib import library

ROUNDS = 500

if __name__ == "__main__":
    jail = Jail(bytes.fromhex(sys.argv[1]))
    library.install()
    gc.freeze()
    start = time.perf_counter()
    for _ in range(ROUNDS):
        if (pid := os.fork()) == 0:
            jail.enter(1)
            os._exit(0)
        os.waitpid(pid, 0)
    print(ROUNDS / (time.perf_counter() - start))
