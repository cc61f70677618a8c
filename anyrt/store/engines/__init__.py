"""The two database engines, each with its dialect of SQL."""
