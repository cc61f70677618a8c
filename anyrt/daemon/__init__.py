"""Boot order, ownership of tasks, and shutdown."""
