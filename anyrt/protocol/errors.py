"""The root of errors that a person can fix."""


class AnyrtError(Exception):
    """The text names the cause and what to do; the CLI prints it without a traceback."""


def os_problem(error: OSError) -> str:
    """What the system refused, in words for a person."""
    cause = error.strerror or repr(error)
    return f"cannot use {error.filename}: {cause}" if error.filename else cause
