"""Turning texts into vectors: with a model in a process of its own, or at an endpoint."""
