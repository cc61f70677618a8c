"""Running a query or a text search, and shaping its reply."""
