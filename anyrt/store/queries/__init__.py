"""Filters, sorts and text search, from a request to SQL."""
