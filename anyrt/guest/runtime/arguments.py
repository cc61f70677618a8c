"""`check_keys`: refuse a misspelt key, which would otherwise be ignored."""

from collections.abc import Collection, Mapping


def check_keys(given: object, known: Collection[str], what: str, hint: str = "") -> None:
    """Raise ValueError if the dict `given` has a key that is not `known`.

    The message calls it `what`, such as "the arguments", names the keys and ends with `hint`.
    """
    if not isinstance(given, dict | Mapping):
        raise TypeError(f"{what} must be a dict, not {type(given).__name__}")
    for key in given:
        if key not in known:
            problem = f"unknown key {key!r:.60} in {what}; there are {', '.join(known)}"
            raise ValueError(f"{problem}. {hint}" if hint else problem)
