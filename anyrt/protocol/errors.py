"""The root of errors that a person can mend."""


class AnyrtError(Exception):
    """The text names the cause and what to do; the CLI prints it without a traceback."""
