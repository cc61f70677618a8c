"""All that a program can do to the world, one module per family."""
