"""Which devices are alive, and which of them is active."""

from anyrt.election.election import Election, read_device_id

__all__ = ["Election", "read_device_id"]
