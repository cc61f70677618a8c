"""Subscriptions and the event bus."""
