"""Signing in to other services with OAuth, and keeping their tokens where no program sees them."""
