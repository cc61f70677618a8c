"""The template process and the life of a worker."""
