"""`platform`: what is the same on every machine with this version of Python."""

import sys

__all__ = ["python_implementation", "python_version", "python_version_tuple", "system"]


def python_implementation() -> str:
    return "CPython"


def python_version() -> str:
    return ".".join(python_version_tuple())


def python_version_tuple() -> tuple[str, ...]:
    return tuple(map(str, sys.version_info[:3]))


def system() -> str:
    return "Linux"
