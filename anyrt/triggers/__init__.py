"""Start runs by the clock and on new records."""
