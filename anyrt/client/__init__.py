"""A small typed client of the control API."""

from anyrt.client.client import Client, ClientError, RunFailed

__all__ = ["Client", "ClientError", "RunFailed"]
