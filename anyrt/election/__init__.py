"""Which device is active, and the claims and cursors that devices share."""

from anyrt.election.coordinator import Coordinator
from anyrt.election.election import Election
from anyrt.election.registry import read_device_id

__all__ = ["Coordinator", "Election", "read_device_id"]
