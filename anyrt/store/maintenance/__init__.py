"""Work on a whole store: export, import, a new key, purging, and background jobs."""
