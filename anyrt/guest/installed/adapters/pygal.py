"""A pygal chart links to a script on the web unless it is told not to."""

import pygal


def adapt() -> None:
    pygal.Config.js = []
