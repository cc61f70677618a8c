"""Work on a whole store: export, import, a new key, and background jobs."""
