"""The data template loads dateutil before there is a run, and so before there is a date."""

from dateutil import parser, tz


def adapt() -> None:
    """Two-digit years are read as near to this one, and zones come from the host."""
    tz.gettz.cache_clear()
    parser.DEFAULTPARSER.info = parser.parserinfo()
