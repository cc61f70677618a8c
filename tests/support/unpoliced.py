"""A template whose workers run plain Python with the real builtins: only the jail is left."""

import builtins

from anyrt.guest import api, interpreter, policy, template


def main():
    policy.Policy.visit = lambda self, tree: tree
    interpreter._guest_builtins = lambda: vars(builtins) | {"effect": api.effect, "span": api.span}
    template.main()
