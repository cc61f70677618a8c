"""`http.get`, `head`, `post`, `put`, `patch` and `delete`: a program's only way to any server."""

from anyrt.effects.http.effects import open_http

__all__ = ["open_http"]
