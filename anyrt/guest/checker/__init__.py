"""Find what is wrong with a source without running it, for `anyrt check` and for a deploy."""
