"""The web console: static files that call the public routes, and markdown for them to show."""

from anyrt.console.files import routes

__all__ = ["routes"]
