"""A template whose workers run plain Python with the real builtins: only the jail is left."""

import builtins

from anyrt.guest import api
from anyrt.guest.language import policy
from anyrt.guest.process import interpreter, template


def main():
    policy.Policy.visit = lambda self, tree: tree
    interpreter._guest_builtins = lambda: vars(builtins) | {"effect": api.effect, "span": api.span}
    template.main()
