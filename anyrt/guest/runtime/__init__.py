"""The globals that a program gets, such as `http`, `span` and `subcell`."""
