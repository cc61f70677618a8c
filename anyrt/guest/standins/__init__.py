"""What a program gets in place of a library module, or beside it.

The host sends one of these when a program first imports the module of that name, with `_` for a
dot, so they cost other runs nothing. `stdlib/catalog.py` lists them. The names in `__all__` go into
the program's view of the module, and a class `View` is that view's type. Importing one may adapt
the real module, but performs no effect, because `anyrt check` imports them too.
"""
