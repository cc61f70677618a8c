"""A template whose workers run plain Python with the real builtins: only the jail is left."""

import builtins

from anyrt.guest.language import policy
from anyrt.guest.process import interpreter, template
from anyrt.guest.stdlib.imports import guest_import


def _import(name, scope=None, local_scope=None, fromlist=(), level=0):
    """The real one, except for the warm-up's relative import."""
    return (guest_import if level else __import__)(name, scope, local_scope, fromlist, level)


def main():
    policy.Policy.visit = lambda self, tree: tree
    guest = interpreter._guest_builtins
    interpreter._guest_builtins = lambda: guest() | vars(builtins) | {"__import__": _import}
    template.main()
