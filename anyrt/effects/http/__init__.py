"""`http.get`, `head`, `post`, `put`, `patch` and `delete`: a program's only way to any server."""
