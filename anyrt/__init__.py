"""A daemon that hosts an AI agent and runs its programs jailed, metered and traced."""

__version__ = "0.1.0"
