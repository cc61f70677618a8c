"""The database's record of durable runs: their states, traces, signals and questions.

Most modules here are functions of one transaction. `RunQueue.read` and `RunQueue.write` run them.
"""

from anyrt.run_queue.entries import Entry, Refused, Submission, TakenOver
from anyrt.run_queue.journal import Journal
from anyrt.run_queue.queue import RunQueue, open_queue

__all__ = ["Entry", "Journal", "Refused", "RunQueue", "Submission", "TakenOver", "open_queue"]
