"""A client of the `any` wire, to the embedded store or to a server."""
