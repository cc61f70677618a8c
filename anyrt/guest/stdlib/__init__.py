"""The standard library as a program sees it."""
