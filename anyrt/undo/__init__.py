"""Undoing what a confined run did to the embedded store. `anyrt.store.undo` has the SQL."""
