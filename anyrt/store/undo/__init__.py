"""Undoing the writes of runs, from what `data.keeping` has kept."""
