"""Durable runs: claimed in the store before they start, and seen to their end across any crash."""

from anyrt.durable.claims import Claim
from anyrt.durable.cursors import Coordinator, Cursor
from anyrt.durable.dispatcher import Device, Dispatcher
from anyrt.durable.ending import Ending

__all__ = ["Claim", "Coordinator", "Cursor", "Device", "Dispatcher", "Ending"]
