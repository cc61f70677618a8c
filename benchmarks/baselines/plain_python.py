"""Runs `main({})` of each source on standard input, one JSON line in and one out.

It is a process of its own because the collector is slower in one that has imported much.
Arguments, if any, are the collector's thresholds.
"""

import gc
import json
import sys

if __name__ == "__main__":
    if thresholds := sys.argv[1:]:
        gc.freeze()
        gc.set_threshold(*map(int, thresholds))
    for line in sys.stdin:
        namespace = {}
        exec(json.loads(line), namespace)
        print(json.dumps(namespace["main"]({})), flush=True)
