"""The trace format: one file of JSON lines per run, its blobs, and the index over them."""
