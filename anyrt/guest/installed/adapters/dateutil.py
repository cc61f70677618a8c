"""The data template loads dateutil before there is a run, and so before there is a date."""

from dateutil import parser


def adapt() -> None:
    """Two-digit years are read as near to this one."""
    parser.DEFAULTPARSER.info = parser.parserinfo()
