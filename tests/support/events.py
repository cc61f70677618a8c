"""The `bao.run.*` events of a daemon, read as a client reads them."""

import json
from contextlib import contextmanager


@contextmanager
def run_events(daemon):
    """An iterator of (kind, data), subscribed by the time that it is given."""
    with daemon.control.stream("GET", "/v1/events/subscribe?type=bao.run.*") as response:
        frames = (json.loads(line[5:]) for line in response.iter_lines() if line[:5] == "data:")
        next(frames)  # ready
        yield ((each["type"].removeprefix("bao.run."), each["data"]) for each in frames)
