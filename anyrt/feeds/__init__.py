"""The new records of a dataset, each once and in order."""
