"""A program's requests to the store, and the rules that they must pass."""
