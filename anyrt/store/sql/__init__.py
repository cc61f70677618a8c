"""Filters, sorts and indexes as SQL, for either engine."""
