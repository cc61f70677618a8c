"""Removes old traces, blobs and run summaries."""
