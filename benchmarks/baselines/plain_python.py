"""Runs `main({})` of each source on standard input, one JSON line in and one out.

It is a process of its own because the collector is slower in one that has imported much.
"""

import json
import sys

if __name__ == "__main__":
    for line in sys.stdin:
        namespace = {}
        exec(json.loads(line), namespace)
        print(json.dumps(namespace["main"]({})), flush=True)
