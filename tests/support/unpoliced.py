"""A template whose workers run plain Python with the real builtins: only the jail is left."""

import builtins

from anyrt.guest import api
from anyrt.guest.language import policy
from anyrt.guest.process import interpreter, template


def main():
    policy.Policy.visit = lambda self, tree: tree
    extra = {name: getattr(api, name) for name in api.__all__}
    interpreter._guest_builtins = lambda: extra | vars(builtins)
    template.main()
