"""One feed for each dataset that this device follows, of the kind that its store needs."""

import sqlite3
from pathlib import Path
from weakref import WeakValueDictionary

from anyrt.feeds.arrival_feed import ArrivalFeed
from anyrt.feeds.arrival_log import ArrivalLog, open_database
from anyrt.feeds.feed import Feed
from anyrt.protocol.wire import Capabilities
from anyrt.wire.dataset import Dataset


class Feeds:
    def __init__(self, data: Path, can: Capabilities) -> None:
        self._can = can
        self._file = data / "arrivals.db"
        self._database: sqlite3.Connection | None = None
        self._open: WeakValueDictionary[str, Feed] = WeakValueDictionary()

    def of(self, dataset: Dataset) -> Feed:
        """Raises `WireError` if the log of arrivals cannot be opened."""
        if self._can.coordinate:
            return Feed(dataset)
        self._database = self._database or open_database(self._file)
        source = f"{dataset.space}/{dataset.object_id}/{dataset.collection}"
        feed = ArrivalFeed(dataset, ArrivalLog(self._database, source))
        return self._open.setdefault(source, feed)

    def close(self) -> None:
        if self._database:
            self._database.close()
