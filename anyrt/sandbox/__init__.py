"""Runs programs in jailed worker processes, one per run."""

from anyrt.protocol.frames import Checked, Job
from anyrt.sandbox.execution import Answer, NeedsData, OnEffect, Outcome
from anyrt.sandbox.service import Sandbox
from anyrt.sandbox.worker import Worker

__all__ = ["Answer", "Checked", "Job", "NeedsData", "OnEffect", "Outcome", "Sandbox", "Worker"]
